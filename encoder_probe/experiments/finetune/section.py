"""The report's section on fine-tuning."""

from typing import Any

import xarray as xr

from encoder_probe.experiments.plates.analysis import before_and_after
from encoder_probe.experiments.plates.figures import plot_losses
from encoder_probe.experiments.plates.section import plate_scores
from encoder_probe.report.commands import asking_commands
from encoder_probe.report.exports import Exports
from encoder_probe.stats import answered
from encoder_probe.store.atomic import read_json
from encoder_probe.store.study import Study

TITLE = "Fine-tuning"


def context(study: Study, cube: xr.Dataset, exports: Exports) -> dict[str, Any]:
    answers = answered(cube)
    adapters = zip(cube.tuned_from.values, cube.adapter.values, strict=True)
    notes = {model: read_json(study.out / folder / "training.json") for model, folder in adapters if folder}
    losses = {model: training["losses"] for model, training in notes.items() if training}
    return plate_scores(study, answers, exports, change=before_and_after(answers)) | {
        "protocol": cube.attrs["protocol"],
        "synonyms": cube.attrs["meteor_synonyms"],
        "losses": exports.figure("finetune_loss", plot_losses(losses)) if losses else None,
        "commands": asking_commands(study, cube.attrs["protocol"]),
    }
