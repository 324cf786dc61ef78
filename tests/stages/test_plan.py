from dataclasses import replace

import numpy as np
import pytest

from encoder_probe.errors import ModelChanged
from encoder_probe.experiments.thresholds import ThresholdSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.stages import job
from encoder_probe.stages.plan import Step, StoredRow, confirm, plan, request_text
from encoder_probe.store.results import Provenance, RedoMark, Result

MODEL, SETTINGS = ModelSpec.parse("timm:net"), ThresholdSettings(solver="exact")
REDO = SETTINGS.model_copy(update={"redo": True})
THEN = Provenance(encoder_name="timm:net", weights_sha256="a", device="cpu", more={"solver": "exact"})
OTHER_WEIGHTS = replace(THEN, weights_sha256="b")
WORK = Result({"distance": np.zeros(1)}, THEN)
ADAPTIVE = Result(WORK.arrays, THEN.updated({"solver": "adaptive"}))
MARK = RedoMark(request_text(MODEL, SETTINGS))


@pytest.mark.parametrize(
    ("row", "settings", "loaded", "step"),
    [
        (StoredRow(), SETTINGS, None, Step.START),
        (StoredRow(WORK, is_pinned=True), SETTINGS, None, Step.SKIP),
        (StoredRow(WORK), SETTINGS, None, Step.VERIFY),
        (StoredRow(WORK), SETTINGS, THEN, Step.SKIP),
        (StoredRow(WORK), SETTINGS, OTHER_WEIGHTS, Step.REFUSE),
        (StoredRow(WORK), REDO, OTHER_WEIGHTS, Step.START),
        (StoredRow(ADAPTIVE), SETTINGS, None, Step.REFUSE),
        (StoredRow(ADAPTIVE), ThresholdSettings(), None, Step.VERIFY),
        (StoredRow(ADAPTIVE), REDO, None, Step.START),
        (StoredRow(checkpoint=WORK), SETTINGS, THEN, Step.RESUME),
        (StoredRow(checkpoint=WORK), SETTINGS, replace(THEN, device="cuda (A100)"), Step.START),
        (StoredRow(checkpoint=Result({}, THEN)), SETTINGS, THEN, Step.START),
        (StoredRow(WORK, WORK, MARK, is_pinned=True), SETTINGS, None, Step.RESUME),
        (StoredRow(WORK, None, MARK), SETTINGS, OTHER_WEIGHTS, Step.REFUSE),
        (StoredRow(WORK, None, replace(MARK, loaded=OTHER_WEIGHTS)), SETTINGS, OTHER_WEIGHTS, Step.START),
        (StoredRow(WORK, None, RedoMark("other settings"), is_pinned=True), SETTINGS, None, Step.SKIP),
    ],
)
def test_what_happens_to_a_row(row, settings, loaded, step):
    decided = confirm(row, MODEL, settings, loaded) if loaded else plan(row, MODEL, settings)
    assert decided.step is step


def test_a_changed_model_outdates_its_row():
    with pytest.raises(ModelChanged):
        confirm(StoredRow(WORK), MODEL, SETTINGS, OTHER_WEIGHTS).checked()


def test_the_sweep_and_the_task_each_plan_a_row_once(command, no_workers, tmp_path, monkeypatch):
    planned = []
    monkeypatch.setattr(job, "plan", lambda *arguments: planned.append(arguments) or plan(*arguments))
    arguments = ("encoder=baseline:srgb", "protocol.hues=[0]", "protocol.samples=20", f"out={tmp_path}")
    assert command(*arguments).code == 0
    assert len([model for _, model, _ in planned if model.label == "baseline:srgb"]) == 2
