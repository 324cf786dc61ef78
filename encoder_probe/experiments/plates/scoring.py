"""The scores of stage=plates and stage=finetune: the accuracy in each task. The control plates are in neither."""

import xarray as xr

from encoder_probe.scores.accuracy import accuracy_score
from encoder_probe.scores.score import Score

_TASKS = {"CVTE": "with a hint", "CVTH": "without a hint"}


def scores(cube: xr.Dataset) -> list[Score]:
    is_plate = cube.axis.values != "control"
    declared = []
    for task, words in _TASKS.items():
        asked = cube.isel(question=is_plate & (cube.task.values == task))
        declared.append(accuracy_score(f"accuracy {words}", asked))
    return declared
