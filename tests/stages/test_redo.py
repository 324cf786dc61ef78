"""`redo=true`, and refusals. Tasks run in this process, so that their passes can be counted."""

import pytest
import toy_encoders
from toy_encoders import SMALL, Toy

from encoder_probe.store.cubes import open_cube

SMOOTH, OTHER = "python:toy_encoders:smooth", "python:toy_encoders:other"
WHOLE = 4 + 4 * 60  # passes, under the exact solver


@pytest.fixture
def sweep(command, no_workers, tmp_path, monkeypatch):
    """Gives the exit code, and the passes of each of the two encoders. `stop` interrupts the second."""

    def run(*settings, stop=None, seed=0):
        def interrupt(toy, colors):
            if stop and toy.passes >= 100:
                raise stop
            return colors

        toys = Toy(seed), Toy(seed + 1, before=interrupt)
        for name, toy in zip(("smooth", "other"), toys, strict=True):
            monkeypatch.setattr(toy_encoders, name, lambda toy=toy: toy)
        arguments = (f"encoder={SMOOTH},{OTHER}", *SMALL, "solver=exact", "batch_size=8", *settings, f"out={tmp_path}")
        return command(*arguments).code, *(toy.passes for toy in toys)

    assert run() == (0, WHOLE, WHOLE)
    return run


@pytest.mark.parametrize("again", [("redo=true",), ()], ids=["the same command", "without redo"])
def test_an_interrupted_redo_goes_on_where_it_was(sweep, again):
    assert sweep("redo=true", stop=KeyboardInterrupt) == (130, WHOLE, 100)
    assert sweep(*again) == (0, 0, WHOLE - 100 + 4)  # the references are embedded again
    assert sweep("redo=true") == (0, WHOLE, WHOLE)


def test_a_redo_with_other_settings_or_weights_starts_afresh(sweep, tmp_path):
    sweep("redo=true", stop=KeyboardInterrupt)
    code, *passes = sweep("redo=true", "solver=adaptive")
    assert (code, min(passes) > 0) == (0, True)
    assert open_cube(tmp_path / "thresholds.zarr").solver.values.tolist() == ["adaptive"] * 2
    sweep("redo=true", stop=KeyboardInterrupt)
    assert sweep("redo=true", seed=5)[::2] == (0, WHOLE)


def test_an_encoder_that_always_fails_does_not_end_redo_for_the_others(sweep):
    for _ in range(2):
        assert sweep("redo=true", stop=ValueError)[:2] == (1, WHOLE)


@pytest.mark.parametrize("stop", [ValueError, KeyboardInterrupt])
def test_after_a_failed_redo_another_model_cannot_take_the_row(sweep, tmp_path, stop):
    before = open_cube(tmp_path / "thresholds.zarr").distance
    sweep("redo=true", stop=stop)
    assert sweep(seed=5) == (1, 0, 0)
    assert open_cube(tmp_path / "thresholds.zarr").distance.equals(before)


def test_an_array_task_redoes_its_encoder_and_resumes_when_requeued(sweep):
    assert sweep("redo=true", "array_task=1", stop=KeyboardInterrupt) == (130, 0, 100)
    assert sweep("redo=true", "array_task=0") == (0, WHOLE, 0)
    assert sweep("redo=true", "array_task=1") == (0, 0, WHOLE - 100 + 4)
    assert sweep() == (0, 0, 0)


@pytest.mark.parametrize("route", [(), ("array_task=0",)])
@pytest.mark.parametrize("setting", ["solver=adaptive", "precision=bf16", "input_size=8", "protocol.seed=1"])
def test_a_refused_setting_leaves_a_finished_encoder_done(sweep, command, tmp_path, route, setting):
    assert sweep(setting, *route) == (2, 0, 0)
    assert "2 done, 0 running, 0 failed" in command("stage=status", f"out={tmp_path}").text


def test_only_a_changed_model_voids_a_finished_result(sweep, command, tmp_path, monkeypatch):
    monkeypatch.setattr("encoder_probe.models.cuda.usable_gpu", lambda: None)
    assert sweep("device=cuda") == (1, 0, 0)
    assert "2 done, 0 running, 0 failed" in command("stage=status", f"out={tmp_path}").text
    assert sweep(seed=5) == (1, 0, 0)
    assert sweep("device=cuda", "--plan")[0] == 0
    assert sweep("device=cuda") == (1, 0, 0)
    assert "0 done, 0 running, 2 failed" in command("stage=status", f"out={tmp_path}").text
    assert sweep() == (0, 0, 0)  # the first model is back
    assert "2 done, 0 running, 0 failed" in command("stage=status", f"out={tmp_path}").text
