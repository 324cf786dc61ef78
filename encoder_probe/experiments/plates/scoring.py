"""The scores of stage=plates and stage=finetune: the accuracy in each task. The control plates are in neither."""

import xarray as xr

from encoder_probe.scores.accuracy import accuracy_score
from encoder_probe.scores.score import Score

_TASKS = {"CVTE": "with a hint", "CVTH": "without a hint"}


def scores(cube: xr.Dataset) -> list[Score]:
    is_plate = cube.axis.values != "control"
    by_task = {words: is_plate & (cube.task.values == task) for task, words in _TASKS.items()}
    return [accuracy_score(f"accuracy {words}", cube.isel(question=chosen)) for words, chosen in by_task.items()]
