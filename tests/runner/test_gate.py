"""gate=true exits 3 for a broken model, 0 for a sound one, and never passes what it has not checked."""

import math

import numpy as np
import pytest
import xarray as xr
from pipelines import bgr, good

from encoder_probe import ProbeError, probe
from encoder_probe.scores.losses import loss_beyond
from encoder_probe.scores.score import POSITIVE, Score
from encoder_probe.scores.verdict import judge_all

pytestmark = pytest.mark.usefixtures("no_workers")
GOOD = "python:pipelines:good"
CELLS = ("protocol.hues=[0,60,120,180,240,300]", "protocol.chromas=[20]", "protocol.samples=100")


@pytest.fixture
def against_good(command, tmp_path):
    def run(name, *more):
        models = (f"encoder={GOOD},python:pipelines:{name}", f"control={GOOD}", "input_size=32", "device=cpu")
        return command("stage=compare", *models, f"out={tmp_path}", *more)

    return run


def test_a_fault_fails_the_run_and_the_study_but_not_a_later_sound_row(against_good, command, tmp_path):
    assert against_good("bgr").code == 0
    failed = against_good("bgr", "gate=true")
    assert failed.code == 3
    assert "The gate fails:\n  python:pipelines:bgr has a fault (channels)" in failed.text
    passed = against_good("noisy", "gate=true")
    assert (passed.code, "The gate passes 2 checks" in passed.text) == (0, True)
    for stage in ("report", "collect"):
        assert command(f"stage={stage}", "gate=true", f"out={tmp_path}").code == 3


def test_a_student_that_lost_colour_fails_by_its_score(against_good):
    failed = against_good("blind_student", "gate=true")
    assert failed.code == 3
    assert "In colour weight, python:pipelines:blind_student is worse than its control" in failed.text
    assert against_good("blind_student", "gate=true", "gate_margin=0.99").code == 0


def test_a_model_that_gives_one_embedding_for_everything_fails(against_good):
    failed = against_good("constant", "gate=true")
    assert (failed.code, "python:pipelines:constant has no colour weight" in failed.text) == (3, True)


def test_any_stage_can_be_gated_and_only_a_loss_fails(command, tmp_path):
    seeing, blind = "python:toy_encoders:cielab", "python:toy_encoders:red_green_blind"
    settings = (f"encoder={seeing},{blind}", *CELLS, "input_size=4", "gate=true")
    assert command(*settings, f"control={seeing}", f"out={tmp_path / 'a'}").code == 3
    assert command(*settings, f"control={blind}", f"out={tmp_path / 'b'}").code == 0


def test_a_gate_with_nothing_to_check_is_refused_before_anything_is_measured(command, tmp_path):
    settings = ("stage=compare", f"encoder={GOOD}", "weights=pretrained,untrained", "input_size=32", f"out={tmp_path}")
    for done in (False, True):
        outcome = command(*settings, "gate=true")
        assert (outcome.code, "nothing to check" in outcome.text, any(tmp_path.iterdir())) == (2, True, done)
        assert command(*settings).code == 0
    assert command("stage=collect", "gate=true", f"out={tmp_path}").code == 2


def test_the_gate_does_not_pass_a_study_with_a_failed_row_or_a_lost_control(against_good, command, tmp_path):
    assert against_good("noisy", "gate=true").code == 0
    broken = ("stage=compare", "encoder=python:toy_encoders:broken", f"control={GOOD}", f"out={tmp_path}")
    assert command(*broken, "gate=true").code == 1
    outcome = command("stage=collect", "gate=true", f"out={tmp_path}")
    assert (outcome.code, "python:toy_encoders:broken is not finished" in outcome.text) == (2, True)
    assert command("stage=remove", f"encoder={GOOD},python:toy_encoders:broken", f"out={tmp_path}").code == 0
    outcome = command("stage=collect", "gate=true", f"out={tmp_path}")
    assert (outcome.code, "cannot be compared with its control" in outcome.text) == (2, True)


def test_probe_raises():
    models = [{"encoder": good(), "label": "good"}, {"encoder": bgr(), "label": "bgr", "control": "good"}]
    with pytest.raises(ProbeError, match="bgr has a fault"):
        probe(models, "compare", input_size=32, gate=True)


@pytest.mark.parametrize(
    ("row", "control", "fails"),
    [
        ((12, 11.5, 12.5), (10, 9.9, 10.1), True),  # a loss of 1.49 to 2.51, where 1 is allowed
        ((11.2, 10.7, 11.7), (10, 9.9, 10.1), False),  # reliably worse, but perhaps by only 0.69
        ((20, 5, 40), (10, 9, 11), False),
        ((5, 4.9, 5.1), (10, 9.9, 10.1), False),
        ((math.inf, np.nan, np.nan), (10, 9, 11), True),
        ((math.inf, np.nan, np.nan), (30, 20, math.inf), False),
    ],
)
def test_the_whole_interval_of_a_loss_must_lie_beyond_the_margin(row, control, fails):
    cube = xr.Dataset({"control": ("encoder", ["old", ""])}, {"encoder": ["new", "old"]})
    (verdict,) = judge_all([Score("threshold", "lower", POSITIVE, ends=np.transpose([row, control]))], cube)
    assert bool(loss_beyond(verdict, "new", 0.1)) == fails
