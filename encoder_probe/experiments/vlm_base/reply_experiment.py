"""What every experiment on VLMs shares: a row is a file of replies, which is kept, renamed and merged whole."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.vlm_base.config import VlmSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm.asker import Asker, Baselines, precision_setting
from encoder_probe.models.vlm.options import OPENAI_KEY, OPENAI_URL
from encoder_probe.models.vlm.reading import mode_of
from encoder_probe.models.vlm.served import check_no_twin, first_served
from encoder_probe.stage.experiment import Experiment
from encoder_probe.store.atomic import read_json, write_json
from encoder_probe.store.changes import copy_new
from encoder_probe.store.records import Record
from encoder_probe.store.replies import (
    Line,
    all_replies,
    append_reply,
    read_lines,
    read_replies,
    replies_file,
    replies_folder,
    source_of,
)
from encoder_probe.store.study import slug
from encoder_probe.wording import count

if TYPE_CHECKING:
    import xarray as xr

WANTED = ".wanted.json"  # the questions that the latest command asked of a model, and the settings that chose them


def account_settings(group: str, lines: Sequence[Line]) -> dict[str, Any]:
    """List the key's variable, the prices and the cap of the last reply. The variable is never left to its default."""
    account = lines[-1].get("account") if lines else None
    if account is None:  # not recorded
        is_openai = bool(lines) and lines[-1]["settings"].get("api.base_url") == OPENAI_URL
        account = {"key_env": OPENAI_KEY if is_openai else "YOUR_KEY_VARIABLE"}
    return {f"{group}.{key}": value for key, value in ({"key_env": None} | account).items()}


def _as_asked(lines: Sequence[Line]) -> dict[str, Any]:
    """List the settings of a row's replies, with all that a default might now fill in otherwise."""
    first = min(lines, key=lambda line: line.get("filtered", False))
    settings = dict(first["settings"])
    if first["identity"]:
        settings |= {"generation.mode": mode_of(first), "precision": precision_setting(first["identity"])}
    if "api.base_url" in settings:
        settings = {"api.detail": "auto"} | settings | account_settings("api", lines)
        settings |= (
            {} if first.get("schema_sent") or settings["api.schema"] == "always" else {"generation.mode": "text"}
        )
    return settings


class ReplyExperiment(Experiment):
    settings: VlmSettings
    model_key, row = "vlm", "model"
    needs_model = True
    reply_folders: ClassVar[tuple[str, ...]] = ("replies", "judgements")  # each after the stage's name
    baselines: ClassVar[Baselines]

    def check(self) -> None:
        if not self.models and self.needs_model:
            raise ProbeError("Name a model: vlm=hf:HuggingFaceTB/SmolVLM-256M-Instruct, or vlm=baselines.")
        if self.settings.redo:
            raise ProbeError("redo is for encoders. Replies are never thrown away: choose another out.")
        if self.settings.api.input_price is not None and sum(model.backend == "openai" for model in self.models) > 1:
            raise ProbeError("One price cannot stand for several hosted models. Run each with its own, into one out.")
        for model in self.models:
            self.settings.check_for(model)
            if not self.replies(model.label) and model.label in self._rows_in_cube():
                raise ProbeError(
                    f"{self.study.cube} has scores of {model.label}, whose replies are gone. Copy "
                    f"{replies_folder(self.study).name} in to go on with it, or choose another label or out."
                )

    def _rows_in_cube(self) -> list[str]:
        if not self.study.cube.exists():
            return []
        from encoder_probe.store.cubes import previous_cube

        cube = previous_cube(self.study.cube, [self.row])
        return [] if cube is None else cube[self.row].values.tolist()

    def asker(self, model: ModelSpec) -> Asker:
        """Refuses all that can be refused without loading the model."""
        return Asker(model, self.settings, replies_file(self.study, model.label), self.baselines, self.study.hashes)

    def _wanted(self, label: str) -> dict[str, Any]:
        return read_json(self.study.file(label, WANTED)) or {"ids": [], "selection": {}}

    def _want(self, label: str, wanted: dict[str, Any]) -> None:
        """The earlier commands' selections are kept, since the row has their replies too."""
        before = self._wanted(label)
        selections = [*before.get("earlier", ()), before["selection"]] if self.replies(label) else []
        earlier = {json.dumps(each): each for each in selections if json.dumps(each) != json.dumps(wanted["selection"])}
        write_json(self.study.file(label, WANTED), wanted | {"earlier": list(earlier.values())})

    def _selections(self, label: str) -> list[dict[str, Any]]:
        """Where nothing tells how some replies were selected, all the questions cover them."""
        wanted = self._wanted(label)
        if "ids" not in wanted or self.replies(label).keys() <= set(wanted["ids"]):
            return [wanted["selection"]]
        return [*wanted["earlier"], wanted["selection"]] if wanted.get("earlier") else [{}]

    def report_files(self) -> list[Path]:
        return [*self.study.parts.glob(f"*{WANTED}"), *replies_folder(self.study).glob("*.jsonl")]

    def replies(self, label: str) -> dict[str, Line]:
        return read_replies(replies_file(self.study, label))

    def warnings(self, cube: "xr.Dataset") -> list[str]:
        from encoder_probe.experiments.vlm_base.unscored import serving_warnings, unscored_warnings

        return [*unscored_warnings(cube), *serving_warnings(cube)]

    def model_of(self, label: str) -> ModelSpec | None:
        if not (first := next(iter(self.replies(label).values()), None)):
            return None
        return replace(ModelSpec.parse(source_of(first)), weights=first["settings"].get("weights", ""))

    def describe_row(self, label: str) -> str:
        return count(sum(len(self.replies(row)) for row in self.rows_of(label)), "reply", "replies")

    def own_files(self) -> list[str]:
        return [*super().own_files(), *(f"{self.study.stage}-{name}" for name in self.reply_folders)]

    def files(self, label: str) -> list[Path]:
        folders = (self.study.out / f"{self.study.stage}-{name}" for name in self.reply_folders)
        lines = [path for folder in folders for row in self.rows_of(label) for path in folder.glob(f"{slug(row)}.*")]
        return super().files(label) + lines

    def take_row(self, source: Self, label: str, new_label: str) -> None:
        super().take_row(source, label, new_label)
        for row in self.rows_of(new_label):
            if lines := read_lines(replies_file(self.study, row)):
                renamed = (line | {"model": row, "source": source_of(line)} for line in lines)
                replies_file(self.study, row).write_text("".join(f"{json.dumps(line)}\n" for line in renamed))

    def _check_same_model(self, source: Self, label: str) -> None:
        for row in self.rows_of(label):
            lines = [*self.replies(row).values(), *source.replies(row).values()]
            kinds = ([x["identity"] or source_of(x), x["settings"], mode_of(x)] for x in lines if not x.get("filtered"))
            names = {line["served_model"] for line in lines if line.get("served_model")}
            if len({json.dumps(kind, sort_keys=True) for kind in kinds}) > 1 or len(names) > 1:
                raise ProbeError(
                    f"{row} has other weights or settings there. Change one of the labels with stage=rename."
                )

    def merge_row(self, source: Self, label: str) -> None:
        if self.has_work(label):
            self._check_same_model(source, label)
            self._add_replies(source, label)
        else:
            self.drop_row(label)
            self.take_row(source, label, label)
        check_no_twin(first_served(self.replies(label).values()), replies_file(self.study, label))

    def _add_replies(self, source: Self, label: str) -> None:
        """A question that both have answered keeps this study's reply."""
        for path in source.files(label):
            own = self.study.out / path.relative_to(source.study.out)
            if path.suffix not in (".jsonl", ".failures", ".requests"):
                copy_new(path, own)
                continue
            key = itemgetter("question") if path.suffix == ".jsonl" else json.dumps
            known = set(map(key, read_lines(own)))
            for line in (line for line in read_lines(path) if key(line) not in known):
                append_reply(own, line)

    def judge_settings(self, label: str, selection: Mapping[str, Any]) -> dict[str, Any]:
        """List those that a selection with a judge needs besides."""
        return {}

    def commands(self, shared: Mapping[str, object]) -> list[dict[str, object]]:
        """List the settings that reproduce each model's replies."""
        commands = []
        for label, lines in all_replies(self.study).items():
            if Record(self.study, label).state:  # an adapter has none, since its base model's command makes it
                source, asked = source_of(next(iter(lines.values()))), _as_asked(list(lines.values()))
                names = {"vlm": source} | ({"label": label} if label != source else {})
                for selection in self._selections(label):
                    commands.append({**names, **shared, **selection, **self.judge_settings(label, selection), **asked})
        return commands
