"""`stage=remove`, `stage=rename` and `stage=merge`. Each is called as those of cli.maintenance are."""

from typing import TYPE_CHECKING, Annotated, Any

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.experiments import experiments_in
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.vlm.options import BASELINE_NAMES
from encoder_probe.settings import Many, UserPath
from encoder_probe.stage.config import StageSettings, labelled
from encoder_probe.store.changes import complete_change

if TYPE_CHECKING:
    from encoder_probe.runner.row_names import Name

COMMANDS = ("remove", "rename", "merge")


class RowSettings(EncoderOptions, StageSettings):
    """A row is named by its label, or by the settings that measured it. Its model need not exist any more."""

    encoder: Many[str] | None = None
    vlm: Many[str] | None = None
    models: Any = None
    sources: Annotated[Many[UserPath] | None, "for stage=merge: the studies to copy into `out`"] = None

    def _members(self, key: str, text: str) -> list[ModelSpec]:
        from encoder_probe.models.encoders import registry

        groups = {
            ("encoder", "roster"): registry.roster(),
            ("encoder", "baselines"): registry.BASELINE_LABELS,
            ("vlm", "baselines"): [f"baseline:{name}" for name in BASELINE_NAMES],
        }
        return [ModelSpec.parse(each) for each in groups.get((key, text), [text])]

    def names(self, label: str | None = None) -> "list[Name]":
        """List what must each match a row. A study need not have every member of a group."""
        from encoder_probe.runner.row_names import Name, labels_in

        if self.models:
            raise ProbeError(f"stage={self.stage} takes encoder=LABEL, and no models file.")
        complete_change(self.out)
        if not experiments_in(self.out):
            raise ProbeError(f"{self.out} holds no study. Give the out that the sweep was run with.")
        if label and not (self.encoder or self.vlm):
            keys = {each.model_key for each in experiments_in(self.out) if label in labels_in(each)} or {"encoder"}
            if len(keys) > 1:
                raise ProbeError(f"An encoder and a VLM have the label {label}. Write encoder={label} or vlm={label}.")
            return [Name(keys.pop(), [ModelSpec(label, "", "", given_label=label)])]
        found = [
            (key, variants)
            for key, texts in (("encoder", self.encoder), ("vlm", self.vlm))
            for text in texts or ()
            for variants in zip(*map(self.variants_of, self._members(key, text)), strict=True)
        ]
        models = [model for _, variants in found for model in variants]
        with_labels = dict(zip(models, labelled(models, label), strict=True))
        return [Name(key, [with_labels[model] for model in variants]) for key, variants in found]


def _update_report(settings: RowSettings) -> int:
    from encoder_probe.report.page import build_report, remove_report

    if settings.report and any(each.study.cube.exists() for each in experiments_in(settings.out)):
        say(f"Report: {build_report(settings.out)}")
    else:  # an old page would still show the rows as they were
        remove_report(settings.out)
    return 0


def remove(settings: RowSettings, _: object) -> int:
    from encoder_probe.report.commands import command_line
    from encoder_probe.runner.housekeeping import remove_rows

    if not (names := settings.names(settings.label)):
        raise ProbeError("Name the rows to remove: encoder=LABEL, or vlm=LABEL. stage=status lists them.")
    lines, kept = remove_rows(settings.out, names)
    for line in lines:
        say(f"Removed {line}.")
    undo = command_line({"stage": "merge", "sources": [kept], "out": settings.out})
    say(f"What was removed is kept in {kept}, until you delete that folder. To put it back:\n  {undo}")
    return _update_report(settings)


def rename(settings: RowSettings, _: object) -> int:
    from encoder_probe.runner.housekeeping import rename_row

    if not settings.label or len(names := settings.names()) != 1:
        raise ProbeError("stage=rename takes one row and its new name: encoder=OLD label=NEW.")
    label = rename_row(settings.out, names[0], settings.label)
    say(f"Renamed {label} to {settings.label}. To resume or check it, add that label to its command.")
    return _update_report(settings)


def merge(settings: RowSettings, _: object) -> int:
    from encoder_probe.runner.housekeeping import merge_studies

    if not (sources := [each for each in settings.sources or () if each.resolve() != settings.out.resolve()]):
        raise ProbeError("Name the other studies to copy into out: 'sources=[outputs/a,outputs/b]'.")
    merge_studies(sources, settings.out)
    say(f"Merged {', '.join(map(str, sources))} into {settings.out}.")
    return _update_report(settings)
