"""The arithmetic that a model runs in, and batches that run out of memory."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from toy_encoders import Fragile, Toy, being_vetted

from encoder_probe import ProbeError, probe
from encoder_probe.models.devices import computing_in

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


@pytest.mark.gpu
def test_the_guard_catches_a_real_loss_of_precision():
    cube = probe(Fragile(lambda colors: colors[:, 0] > 0), device="cuda", precision="fp16", **CELLS)
    assert cube.precision.item() == "fp32"
