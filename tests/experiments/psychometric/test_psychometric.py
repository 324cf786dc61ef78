import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import xarray as xr

from encoder_probe.store.cubes import open_cube
from encoder_probe.store.replies import read_replies
from jobs.support.loopback_api import serving
from jobs.support.observers import respond

GREY = ("stage=psychometric", "psychometric.chromas=[0]", "psychometric.hues=[0]", "api.key_env=NO_KEY")


@pytest.fixture
def api():
    with serving(respond) as served:
        yield served


@pytest.fixture
def measure(command, api, tmp_path, no_workers):
    def run(*settings, out=tmp_path, **more):
        outcome = command(*GREY, f"api.base_url={api.url}", f"out={out}", *settings, **more)
        assert outcome.code == 0, outcome.text
        return open_cube(out / "psychometric.zarr").squeeze(("chroma", "hue")), outcome.text

    return run


def test_observers_are_measured_over_http_and_reported(measure, api, tmp_path, browse):
    cube, said = measure("vlm=openai:normal-8,openai:left,baseline:oracle", "psychometric.directions=2", report=True)
    assert ("openai:left: 120 requests to make" in said, len(api.requests)) == (True, 240)
    observer, left, oracle = (cube.sel(model=name) for name in ("openai:normal-8", "openai:left", "baseline:oracle"))
    assert ((observer.threshold_low < 8) & (observer.threshold_high > 8)).all()
    assert np.exp(np.log(observer.threshold).mean()) == pytest.approx(8, rel=0.2)
    assert (left.reached.any(), left.threshold.notnull().any(), left.says_left) == (False, False, 1)
    assert (oracle.at_limit & (oracle.threshold == cube.min_level)).all()
    assert (cube.on_left.mean("trial") == 0.5).all()
    assert "openai:left says “left” in 100%" in browse(tmp_path).inner_text("#overview")


@pytest.mark.slow
def test_dots_show_a_deuteranopes_axis_and_nothing_to_luminance(measure):
    observers = "vlm=openai:deuteranope-5,openai:luminance"
    cube, _ = measure(observers, "psychometric.task=dots", "psychometric.directions=4", "psychometric.trials=40")
    deuteranope, luminance = cube.sel(model="openai:deuteranope-5"), cube.sel(model="openai:luminance")
    assert deuteranope.line_reached.sel(line=["deutan", "tritan"]).values.tolist() == [False, True]
    thresholds = deuteranope.threshold.fillna(np.inf)
    assert thresholds.sel(direction=[0, 180]).min() > 2 * thresholds.sel(direction=[90, 270]).max()
    assert 0.005 < deuteranope.line_threshold.sel(line="tritan") < 0.03
    assert not (luminance.reached.any() or luminance.line_reached.any())


def test_a_killed_or_capped_run_asks_nothing_twice_and_ends_with_the_same_trials(measure, command, api, tmp_path):
    settings = ("vlm=openai:weibull-4", "psychometric.directions=3", "psychometric.trials=15", "report=false")
    settings += ("api.input_price=1", "api.output_price=0")
    calm, _ = measure(*settings, out=tmp_path / "calm")
    arguments, reached = (*GREY, *settings, f"api.base_url={api.url}", f"out={tmp_path}"), threading.Event()
    api.requests.clear()
    assert "spending cap" in command(*arguments, "api.max_cost=0.0075").text
    assert len(api.requests) == 7
    api.respond = lambda request: (request.number == 21 and reached.set()) or respond(request)
    process = subprocess.Popen([sys.executable, "-m", "encoder_probe", *arguments], start_new_session=True)
    assert reached.wait(200)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    saved = len(read_replies(next(tmp_path.glob("psychometric-replies/*.jsonl"))))
    with serving(respond):  # the killed run's last requests arrive meanwhile
        before = len(api.requests)
    resumed, _ = measure(*settings)
    assert (saved < 45, len(api.requests) - before) == (True, 45 - saved)
    xr.testing.assert_allclose(resumed.drop_vars("seconds"), calm.drop_vars("seconds"))


def test_a_local_model_gets_a_mirror_threshold_and_a_trace_which_move_with_its_row(
    measure, command, tiny_vlm, tmp_path
):
    settings = (f"vlm=hf:{tiny_vlm},baseline:random", "device=cpu", "generation.max_tokens=2", "psychometric.task=dots")
    settings += ("psychometric.directions=1", "psychometric.lines=false", "psychometric.trials=30")
    assert "trace_threshold" not in measure(*settings)[0]
    cube, said = measure(*settings, "psychometric.trace=true", report=True)
    local, baseline = cube.sel(model=f"hf:{tiny_vlm}"), cube.sel(model="baseline:random")
    assert "0 requests to make" in said
    assert (local.reached, local.truncated + local.invalid, local.mirror_correct.count()) == (False, 30, 30)
    assert local.trace_reached.sel(site=["vision tower", "projector"]).all()
    assert local.trace_shuffled.mean() == pytest.approx(0.5, abs=0.06)
    assert baseline[["mirror_reached", "trace_reached"]].count().to_dataarray().sum() == 0
    assert command("stage=rename", f"vlm=hf:{tiny_vlm}", "label=mine", f"out={tmp_path}").code == 0
    assert command("stage=merge", f"sources={tmp_path}", f"out={tmp_path / 'copy'}").code == 0
    copied = open_cube(tmp_path / "copy" / "psychometric.zarr").sel(model="mine")
    np.testing.assert_equal(copied.trace_accuracy.values.ravel(), local.trace_accuracy.values.ravel())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("psychometric.chromas=[90]", "outside sRGB"),
        ("psychometric.trace=true", "needs psychometric.task=dots"),
        ("psychometric.hues=[0,0]", "value twice"),
        ("psychometric.hues=[0,360]", "value twice"),
        ("limit=5", "psychometric.trials"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(command, tmp_path, setting, message):
    outcome = command(*GREY, "vlm=baseline:oracle", setting, f"out={tmp_path}")
    assert (outcome.code, message in outcome.text, list(tmp_path.iterdir())) == (2, True, [])
