"""The CUDA path, as far as a CPU can check it, and then on a real GPU."""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from toy_encoders import Toy

from encoder_probe import ProbeError, probe
from encoder_probe.encoders import python_backend
from encoder_probe.encoders.runner import Runner
from encoder_probe.thresholds import exact, measure, surrogate

CELLS = {"hues": [40, 320], "chromas": [20, 40, 60], "input_size": 2, "solver": "exact"}


def in_half():
    return torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")


class Sensitive(torch.nn.Module):
    """Elementwise, so autocast leaves it alone; `harm` is what half precision does to it."""

    def __init__(self, harm):
        super().__init__()
        self.harm = harm

    def forward(self, images):
        colors = images[:, :, 0, 0]
        return torch.nn.functional.pad(self.harm(colors) if in_half() else colors, (0, 1), value=1)


def unsupported(_):
    raise RuntimeError("not implemented for 'Half'")


@pytest.mark.parametrize(
    ("harm", "precision", "why"),
    [
        (lambda x: x * (1 + 1e-7), "fp16", "moved IoU by up to 0.00"),
        (lambda x: x.bfloat16().float(), "fp32", "moved IoU by up to"),
        (lambda x: (x * 1e6).half(), "fp32", "non-finite"),
        (unsupported, "fp32", "not implemented for 'Half'"),
    ],
)
def test_the_guard_keeps_fp16_only_where_it_is_harmless(monkeypatch, harm, precision, why):
    plain = probe(Sensitive(harm), device="cpu", **CELLS)
    assert (plain.precision.item(), plain.precision_guard.item()) == ("fp32", "")
    monkeypatch.setattr(measure, "_may_use_half", lambda device: True)
    guarded = probe(Sensitive(harm), device="cpu", **CELLS)
    assert guarded.precision.item() == precision
    assert why in guarded.precision_guard.item()
    np.testing.assert_allclose(guarded.iou, plain.iou, atol=0.01 if precision == "fp16" else 0)


def test_an_overflow_that_the_guard_missed_restarts_in_fp32(monkeypatch):
    def trusting_guard(solver, runner, stimuli):
        runner.precision = "fp16"
        return "fine"

    monkeypatch.setattr(measure, "_may_use_half", lambda device: True)
    monkeypatch.setattr(measure, "guard_precision", trusting_guard)
    overflowing = Sensitive(lambda x: (x * 90_000).half())
    cube = probe(overflowing, device="cpu", **CELLS)
    assert (cube.precision.item(), cube.precision_guard.item()) == ("fp32", "fp16 gave non-finite embeddings")
    assert (cube.distance == probe(overflowing, device="cpu", precision="fp32", **CELLS).distance).all()
    with pytest.raises(ProbeError, match="NaN"):  # asked for by name, fp16 is never swapped out
        probe(overflowing, device="cpu", precision="fp16", **CELLS)


@pytest.mark.parametrize(
    ("name", "dtype"), [("fp32", torch.float32), ("fp16", torch.float16), ("bf16", torch.bfloat16)]
)
def test_layers_run_at_the_precision_named_and_without_tf32(name, dtype):
    seen, before = set(), torch.backends.cudnn.conv.fp32_precision
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 2), torch.nn.Flatten())
    module.register_forward_hook(lambda _, __, out: seen.add((out.dtype, torch.backends.cudnn.conv.fp32_precision)))
    assert probe(module, precision=name, samples=20, **CELLS).precision == name
    assert seen == {(dtype, "ieee")}
    assert torch.backends.cudnn.conv.fp32_precision == before


def cramped(limit):
    def check(_, colors):
        if len(colors) > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return colors

    return Toy(before=check).double()


def test_the_batch_halves_on_out_of_memory():
    toy = cramped(20)
    cube = probe(toy, batch_size=64, **CELLS)
    assert max(map(len, toy.batches)) == 16
    np.testing.assert_allclose(cube.distance, probe(cramped(1e9), **CELLS).distance, rtol=1e-6)
    with pytest.raises(ProbeError, match="batch of one"):
        probe(cramped(0), **CELLS)


def test_cuda_without_a_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ProbeError, match="no CUDA GPU"):
        probe("baseline:srgb", device="cuda")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(ProbeError, match="SLURM gave this job a GPU"):
        probe("baseline:srgb")


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_rendering_distances_and_ranking_stay_on_a_fake_cuda_device():
    # Fake tensors refuse to mix devices, and cannot be read back to the host.
    cuda = torch.device("cuda", 0)
    with FakeTensorMode():
        encoder = python_backend.adapt(torch.nn.Flatten(), 4)
        runner = Runner(encoder, cuda, "fp32", 5)
        points = runner.points(runner.embed(torch.rand(12, 3, device=cuda)))
        colors, counts = torch.rand(50, 3, dtype=torch.float64, device=cuda), torch.ones(50, device=cuda)
        known = torch.arange(12, device=cuda)
        chords, roughness = surrogate.predict_chords(colors, known, points)
        doubt = surrogate.side_doubt(chords, surrogate.cut_between(chords, counts, 25), roughness)
        picks = surrogate.spread_out(colors, known, doubt, 4)
        distance = runner.distance(exact.chords(points, known, points, known))
    assert {tensor.device for tensor in (points, chords, doubt, picks, distance)} == {cuda}


@pytest.mark.gpu
@pytest.mark.hub
@pytest.mark.parametrize("solver", ["exact", "adaptive"])
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_a_gpu_scores_as_the_cpu_does(solver, precision):
    settings = {"hues": [80], "chromas": [5, 60], "solver": solver}
    gpu = probe("timm:resnet18.a1_in1k", device="cuda", precision=precision, **settings)
    assert gpu.device.item().startswith("cuda")
    assert bool(gpu.precision_guard.item()) == (precision == "auto")
    assert abs(gpu.iou - probe("timm:resnet18.a1_in1k", device="cpu", **settings).iou).max() <= 0.011


@pytest.mark.gpu
def test_the_guard_catches_a_real_fp16_overflow():
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 2), torch.nn.Flatten())
    torch.nn.init.uniform_(module[0].weight, 3e4, 6e4)
    assert probe(module, device="cuda", **CELLS).precision.item() == "fp32"
