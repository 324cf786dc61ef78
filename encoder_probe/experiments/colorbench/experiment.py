"""`stage=colorbench`."""

import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoder_probe import checks
from encoder_probe.console import print_table, say
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.colorbench.baselines import BASELINES
from encoder_probe.experiments.colorbench.grading import BANDS, grade
from encoder_probe.experiments.vlm_base.experiment import AskingStage
from encoder_probe.models.vlm.replies import Line
from encoder_probe.stimuli.colorbench import manifest
from encoder_probe.stimuli.colorbench.families import BLOCK, CHOICES, COMPONENTS, FAMILIES
from encoder_probe.stimuli.question import Question
from encoder_probe.store.atomic import write_json
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import xarray as xr

_MAX_BLOCKS = 100


class ColorBenchStage(AskingStage):
    name = "colorbench"
    baselines = BASELINES

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        own = settings["colorbench"]
        self._seed = checks.integer("colorbench.seed", own["seed"], 0, 2**32 - 1)
        self._size = checks.integer("colorbench.size", own["size"], 1, BLOCK * _MAX_BLOCKS)
        if self._size % BLOCK:
            raise ProbeError(
                f"colorbench.size must be a multiple of {BLOCK} to stay balanced. To ask fewer, set limit."
            )
        self._families = checks.some_of("colorbench.families", own["families"], FAMILIES)
        if own["families"] is not None:
            self.selection["colorbench.families"] = sorted(self._families)
        self._shared: dict[str, Any] = {"seed": self._seed, "size": self._size, "manifest": None}
        self._manifest: Path | None = None
        if own["manifest"] is not None:
            if (self._seed, self._size) != (0, BLOCK):
                raise ProbeError("colorbench.manifest fixes the questions; leave out colorbench.seed and .size.")
            path = Path(str(own["manifest"])).expanduser()
            self._manifest = path / "manifest.json" if path.is_dir() else path
            entries = manifest.read_entries(self._manifest)
            if not self._families & {entry["family"] for entry in entries}:
                raise ProbeError(f"{self._manifest} has no question in colorbench.families.")
            self._shared = {"seed": None, "size": len(entries), "manifest": manifest.fingerprint(entries)}

    def shared_settings(self) -> dict[str, Any]:
        return self._shared

    def write_questions(self, folder: Path) -> None:
        if self._manifest is None:
            from encoder_probe.stimuli.colorbench.generate import write_question_set

            write_question_set(folder, self._seed, self._size)
            return
        entries = manifest.read_entries(self._manifest)
        for name in {entry["imageFilename"] for entry in entries}:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._manifest.parent / name, folder / name)
        write_json(folder / "manifest.json", entries)

    @classmethod
    def read_questions(cls, study: Study) -> list[Question]:
        folder = cls.questions_folder(study)
        return [manifest.to_question(entry, folder) for entry in manifest.read_entries(folder / "manifest.json")]

    def select(self, questions: list[Question]) -> list[Question]:
        return [question for question in questions if question.stratum in self._families]

    @classmethod
    def describe(cls, question: Question) -> dict[str, Any]:
        entry, family = question.entry, question.stratum
        design, truth = entry["design"], entry["groundTruth"]
        condition = str(design.get("condition", ""))
        if family == "smallmatch" and design.get("sizePx"):
            condition = f"outline-{design['strokePx']}" if design.get("strokePx") else f"filled-{design['sizePx']}"
        separation = design.get("intendedSeparation")
        return {
            "family": family,
            "group": question.group,
            "image": entry["imageFilename"],
            "truth": truth["choice"] if family in CHOICES else " ".join(map(str, truth["rgb"])),
            "chance": 1 / len(CHOICES[family]) if family in CHOICES else math.nan,
            "axis": str(design.get("axis", "")),
            "separation": math.nan if separation is None else float(separation),
            "condition": condition,
            "direction": str(design.get("direction", "")),
        }

    @classmethod
    def grade(
        cls, study: Study, model: str, asked: list[Question], replies: dict[str, Line]
    ) -> dict[str, dict[str, Any]]:
        graded = {}
        for question in asked:
            family, truth, line = question.stratum, question.entry["groundTruth"], replies[question.id]
            strict = grade(family, truth, None if line["truncated"] else line["text"])
            lenient = grade(family, truth, line["text"], lenient=True)
            errors = [strict.component_errors.get(key) for key in COMPONENTS.get(family, "---")]
            graded[question.id] = {
                **{key: getattr(strict, key) for key in ("correct", "valid", "score", "tight_score", "delta_e_ok")},
                "exact": strict.exact,
                "out_of_srgb": strict.out_of_srgb,
                **{f"within_{band}".replace(".", "_"): strict.within_bands.get(band) for band in BANDS},
                **{f"error_{place}": error for place, error in enumerate(errors, 1)},
                "correct_lenient": lenient.correct,
                "valid_lenient": lenient.valid,
                "delta_e_ok_lenient": lenient.delta_e_ok,
            }
        return graded

    @classmethod
    def print_summary(cls, cube: "xr.Dataset") -> None:
        from encoder_probe.experiments.colorbench.analysis import by_family
        from encoder_probe.stats import answered

        for model, table in by_family(answered(cube)).groupby("model", sort=False):
            say(f"\n{model}")
            columns = ["accuracy", "lenient", "valid", "chance"]
            rows = [
                (row.family, str(row.answered), *(f"{row[c]:.1%}" if row[c] == row[c] else "–" for c in columns))
                for _, row in table.iterrows()
            ]
            print_table(("family", "answered", "strict", *columns[1:]), rows)
