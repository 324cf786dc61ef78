"""The guard and the rules of `auto`, through whole measurements."""

import time

import numpy as np
import pytest
import timm
import torch
import toy_encoders
import xarray as xr
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from toy_encoders import SMALL, Fragile, Toy

from encoder_probe import ProbeError, probe
from encoder_probe.experiments.thresholds import choose_precision, choose_solver
from encoder_probe.models.encoders.backends import python_backend, timm_backend
from encoder_probe.models.encoders.usage import usage
from encoder_probe.store.cubes import open_cube
from jobs.support.half_kernels import HalfKernels

CELLS = {"hues": [40, 140, 240, 320], "chromas": [10, 30], "samples": 100, "input_size": 2, "device": "cpu"}


def chord_errors(cube, true):
    """Give chroma × hue."""
    return np.sqrt(((np.sqrt(cube.distance / true.distance) - 1) ** 2).mean("sample")).values[0]


def red(colors):
    """Of the cells here, only chroma 30 at hue 40°."""
    return colors[:, 0] - colors[:, 2] > 0.24


def test_a_sound_model_runs_in_half_and_every_cell_is_checked():
    with HalfKernels() as kernels:
        cube = probe(Fragile(), precision="fp16", batch_size=50, **CELLS)
    assert (cube.solver.item(), cube.precision.item()) == ("exact", "fp16")
    assert cube.precision_guard.item() == "8 of 8 cells passed their check in fp16"
    assert cube.centred.all() and (cube.chord_error > 0).all()
    assert cube.precision_error.item() == cube.chord_error.max() < 1e-3
    assert chord_errors(cube, probe(Fragile(), precision="fp32", **CELLS)).max() < 1e-3
    assert kernels.in_half / kernels.multiply_adds.total() > 0.8


def test_one_bad_cell_is_found_and_redone():
    cube, true = (probe(Fragile(red), precision=name, **CELLS) for name in ("fp16", "fp32"))
    assert cube.centred.values[0].tolist() == [[True] * 4, [False, True, True, True]]
    assert cube.chord_error[0, 1, 0] > 0.005 > cube.precision_error.item()
    assert "redid 1 in fp32" in cube.precision_guard.item()
    assert chord_errors(cube, true).max() < 1e-3


class Scaled(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.toy, self.scale = Fragile(), scale

    def forward(self, images):
        return nn.functional.linear(self.toy(images) * self.scale, self.toy.last.weight.T + 0.1)


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (lambda: Fragile(lambda colors: colors[:, 0] > 0), "most cells failed"),
        (lambda: Scaled(1e9), "most cells failed"),
        (lambda: Scaled(1e-6), "most cells failed"),
        (lambda: Fragile().double(), "no fp32 linear map"),
        (lambda: torch.jit.trace(Fragile(), torch.rand(2, 3, 2, 2)), "no fp32 linear map"),
    ],
    ids=["cancelling", "too large for fp16", "too small for fp16", "float64", "TorchScript"],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_model_unfit_for_half_gets_fp32_and_says_so(build, why):
    cube, true = (probe(build(), precision=name, batch_size=8, **CELLS) for name in ("fp16", "fp32"))
    assert (cube.precision.item(), cube.precision_setting.item(), cube.precision_error.item()) == ("fp32", "fp16", 0)
    assert why in cube.precision_guard.item()
    np.testing.assert_array_equal(cube.distance, true.distance)


def test_a_fault_of_the_models_own_is_still_reported():
    model = Fragile()
    model.last.weight.data[0, 0] = torch.nan
    with pytest.raises(ProbeError, match="NaN"):
        probe(model, precision="fp16", **CELLS)


def test_the_adaptive_solver_runs_in_fp32_and_says_so():
    half, true = (probe(Fragile(), precision=name, solver="adaptive", **CELLS) for name in ("bf16", "fp32"))
    assert (half.precision.item(), half.precision_setting.item()) == ("fp32", "bf16")
    assert "bf16 is for the exact solver" in half.precision_guard.item()
    np.testing.assert_array_equal(half.distance, true.distance)


def test_the_rules_of_auto():
    assert choose_solver("auto", 0.99e12, on_gpu=False) == choose_solver("auto", 1e18, on_gpu=True) == "exact"
    assert choose_solver("auto", 1.01e12, on_gpu=False) == choose_solver("adaptive", 1, on_gpu=True) == "adaptive"
    assert choose_precision("auto", "exact", on_gpu=True) == choose_precision("fp16", "exact", on_gpu=False) == "fp16"
    assert (
        choose_precision("auto", "exact", on_gpu=False) == choose_precision("auto", "adaptive", on_gpu=True) == "fp32"
    )
    assert choose_precision("fp16_plain", "adaptive", on_gpu=True) == "fp16_plain"


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
def test_multiply_adds_are_those_that_torch_counts(name):
    encoder = timm_backend.adapt(timm.create_model(name, num_classes=0).eval())
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        encoder.model(torch.rand(1, 3, *encoder.size))
    assert usage(encoder).multiply_adds == counter.get_total_flops() / 2


def test_auto_interpolates_for_a_large_run_but_not_for_a_model_whose_work_is_hidden():
    class OutsideTorch(nn.Module):
        def forward(self, images):
            return torch.from_numpy(1 + images.numpy()[:, :, 0, 0])

    def wide():
        return nn.Sequential(nn.Conv2d(3, 64, 9), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    assert usage(python_backend.adapt(wide(), 72)).multiply_adds == 64 * 64 * 64 * 243  # 6.4e7, so 15,700 passes
    settings = {"input_size": 72, "device": "cpu", "hues": [40], "chromas": [20]}
    assert [probe(wide(), samples=count, **settings).solver.item() for count in (50, 16_000)] == ["exact", "adaptive"]
    assert probe(OutsideTorch(), **CELLS).solver.item() == "exact"


@pytest.mark.parametrize("solver", ["exact", "adaptive"])
def test_auto_takes_a_stored_row_of_either_solver(tmp_path, solver):
    first, toy = probe(Toy(), solver=solver, out=tmp_path, **CELLS), Toy()
    xr.testing.assert_identical(probe(toy, out=tmp_path, **CELLS), first)
    assert not toy.passes


@pytest.mark.parametrize("settings", [{}, {"precision": "fp16"}, {"solver": "adaptive"}], ids=str)
def test_the_load_of_the_machine_changes_no_bit(settings):
    slow, pauses = Fragile(red), np.random.default_rng(0)
    slow.register_forward_pre_hook(lambda *_: time.sleep(pauses.exponential(0.003)))
    xr.testing.assert_identical(*(probe(model, **CELLS | settings) for model in (Fragile(red), slow)))


STAGES = {"thresholds": ("distance", ()), "layers": ("iou", ("layers.names=[first,last]",))}


@pytest.mark.parametrize("stage", STAGES)
def test_half_precision_resumes_to_the_same_cube(command, tmp_path, monkeypatch, stage):
    variable, extra = STAGES[stage]
    ends = []

    def run(out, precision, stop_after=np.inf):
        def watch(model, _):
            if sum(map(len, model.batches)) >= stop_after:
                raise KeyboardInterrupt

        model = Fragile(red, 40)
        model.register_forward_pre_hook(watch)
        monkeypatch.setattr(toy_encoders, "smooth", lambda: model)
        settings = (f"stage={stage}", "encoder=python:toy_encoders:smooth", *SMALL, *extra, "batch_size=16")
        outcome = command(*settings, f"precision={precision}", "array_task=0", f"out={tmp_path / out}")
        ends.append(sum(map(len, model.batches)))
        if outcome.code:
            return outcome.code
        command("stage=collect", "report=false", f"out={tmp_path / out}")
        return open_cube(tmp_path / out / f"{stage}.zarr")

    true, half = run("true", "fp32"), run("half", "fp16")
    assert (half.precision.item(), "redid" in half.precision_guard.item()) == ("fp16", True)
    assert 0 < half.precision_error.item() <= 0.005
    assert np.sqrt(np.nanmean((half[variable] / true[variable] - 1).values ** 2)) < 0.005
    passes = ends[1]
    for name, stop_after in (("early", passes // 3), ("in the redo", passes - 17)):
        assert run(name, "fp16", stop_after) == 130
        xr.testing.assert_identical(run(name, "fp16"), half)
    assert ends[-1] < passes / 2
