"""The CUDA path, as far as a CPU can check it, and then on a real GPU."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import timm
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from toy_encoders import Fragile, Toy, being_vetted

from encoder_probe import ProbeError, probe
from encoder_probe.models.devices import computing_in
from encoder_probe.models.encoders.backends import python_backend
from encoder_probe.models.encoders.base import Normalisation
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import Scene

CELLS = {"hues": [40, 320], "chromas": [20, 40, 60], "input_size": 2, "solver": "exact"}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("fp32", torch.float32), ("fp16", torch.float32), ("fp16_plain", torch.float16), ("bf16_plain", torch.bfloat16)],
)
def test_only_plain_half_precision_rounds_a_layers_output_and_tf32_is_off(name, dtype):
    seen = set()
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 2), torch.nn.Flatten())

    def note(_, __, output):
        if not being_vetted():
            seen.add((output.dtype, torch.backends.cudnn.conv.fp32_precision))

    module.register_forward_hook(note)
    assert probe(module, precision=name, samples=20, **CELLS).precision == name
    assert seen == {(dtype, "ieee")}


def test_plain_half_precision_is_never_swapped_out():
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 2), torch.nn.Flatten())
    torch.nn.init.uniform_(module[0].weight, 3e4, 6e4)
    with pytest.raises(ProbeError, match="NaN"):
        probe(module, precision="fp16_plain", samples=20, **CELLS)


SWITCHES = """
import sys, torch
from encoder_probe.models.devices import computing_in
b = torch.backends
def read(path):
    try:
        return eval(path)
    except RuntimeError:
        return "mixed"
NEW = [f"b{x}.fp32_precision" for x in ("", ".cudnn", ".cudnn.conv", ".cudnn.rnn", ".cuda.matmul", ".mkldnn.matmul")]
OLD = ["b.cudnn.allow_tf32", "b.cuda.matmul.allow_tf32", "torch.get_float32_matmul_precision()"]
for setting in sys.argv[1:]:
    exec(setting)
    before = list(map(read, NEW + OLD))
    with computing_in("fp32", torch.device("cpu")):
        with b.cudnn.flags(enabled=False):
            pass
        assert list(map(read, NEW + OLD)) == ["ieee"] * 6 + [False, False, "highest"], setting
    assert list(map(read, NEW + OLD)) == before, setting
"""


def test_a_model_may_use_either_kind_of_tf32_switch_and_the_users_settings_come_back():
    settings = [
        "pass",
        "torch.set_float32_matmul_precision('medium')",
        "b.cudnn.allow_tf32 = False",
        "b.fp32_precision = 'tf32'",
        "b.cudnn.conv.fp32_precision = 'ieee'",
    ]
    subprocess.run([sys.executable, "-c", SWITCHES, *settings], check=True)


def test_no_kernel_is_chosen_by_a_clock_or_sums_in_half_and_the_users_settings_come_back(request):
    matmul = torch.backends.cuda.matmul
    switches = [(torch.backends.cudnn, "benchmark"), (matmul, "allow_fp16_accumulation")]
    switches += [(matmul, f"allow_{name}_reduced_precision_reduction") for name in ("fp16", "bf16")]
    for owner, name in switches:
        request.addfinalizer(partial(setattr, owner, name, getattr(owner, name)))
        setattr(owner, name, True)
    with computing_in("fp32", torch.device("cpu")):
        assert not any(getattr(*each) for each in switches)
    assert all(getattr(*each) for each in switches)


def cramped(limit):
    def check(_, colors):
        if len(colors) > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return colors

    return Toy(before=check).double()


def test_the_batch_halves_on_out_of_memory():
    toy = cramped(20)
    cube = probe(toy, batch_size=64, **CELLS)
    assert 16 <= max(map(len, toy.batches)) <= 20
    np.testing.assert_allclose(cube.distance, probe(cramped(1e9), **CELLS).distance, rtol=1e-6)
    with pytest.raises(ProbeError, match="batch of one"):
        probe(cramped(0), **CELLS)


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_rendering_and_distances_stay_on_a_fake_cuda_device():
    # Fake tensors refuse to mix devices, and cannot be read back to the host.
    cuda = torch.device("cuda", 0)
    with FakeTensorMode():
        encoder = python_backend.adapt(torch.nn.Flatten(), 4)
        embedder = Embedder(encoder, cuda, "fp32", 5)
        points = embedder.points(embedder.embed(torch.rand(12, 3, device=cuda)))
        distance = embedder.distance((points - points[:1]).norm(dim=1))
    assert points.device == distance.device == cuda


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize("scene", ["disc", "texture", "mondrian"])
def test_a_scene_is_drawn_on_a_fake_cuda_device(scene):
    cuda, draw = torch.device("cuda", 0), Scene(SceneSettings(scene=scene))
    with FakeTensorMode():
        images = Normalisation.of((8, 8)).to(cuda)(draw(torch.rand(5, 3, device=cuda), (8, 8)))
    assert (images.device, images.shape) == (cuda, (5, 3, 8, 8))


@pytest.mark.gpu
@pytest.mark.parametrize(("solver", "scene"), [("exact", "flat"), ("adaptive", "flat"), ("adaptive", "disc")])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "auto"])
def test_a_gpu_scores_as_the_cpu_does(solver, scene, precision):
    settings = {"hues": [80, 280], "chromas": [5, 20, 60, 80], "solver": solver, "scene": scene}
    torch.manual_seed(0)  # seeded weights, since a compute node may have no network
    model = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
    gpu = probe(model, device="cuda", precision=precision, **settings)
    cpu = probe(model, device="cpu", precision="fp32", **settings)
    assert gpu.device.item().startswith("cuda")
    assert gpu.precision.item() == ("fp16" if solver == "exact" and precision != "fp32" else "fp32")
    assert abs(gpu.iou - cpu.iou).max() <= 0.011


@pytest.mark.gpu
def test_the_guard_catches_a_real_loss_of_precision():
    cube = probe(Fragile(lambda colors: colors[:, 0] > 0), device="cuda", precision="fp16", **CELLS)
    assert cube.precision.item() == "fp32"
