"""The default solver interpolates only where nothing can make the embedding jump."""

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

from encoder_probe import probe, report
from encoder_probe.experiments import thresholds
from encoder_probe.models.encoders.backends import timm_backend
from encoder_probe.models.encoders.continuity import traced
from encoder_probe.models.encoders.usage import usage

CELLS = {"hues": [40, 160, 280], "chromas": [20], "samples": 120, "input_size": 4, "device": "cpu"}


def written_by_a_comparison(x):
    return x.clone().gt_(0.5)


def dynamic_int8(x):
    return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)), dtype=torch.qint8)(x)


JUMPS = {
    "round": lambda x: (255 * x).round(),
    "floor in place": lambda x: (x * 9).floor_(),
    "floor division": lambda x: torch.div(x, 0.1, rounding_mode="floor"),
    "remainder": lambda x: x % 0.1,
    "sign": lambda x: torch.sign(x - 0.5),
    "hue": lambda x: torch.atan2(x[0], x[1]),
    "bytes": lambda x: (255 * x).byte().float(),
    "half": lambda x: x.half().float(),
    "half at the end": lambda x: x.bfloat16(),
    "codebook": lambda x: torch.eye(4)[x.argmax(dim=-1)],
    "indices of max": lambda x: torch.eye(4)[x.max(dim=-1).indices],
    "top-k": lambda x: x.topk(2).values,
    "gate": lambda x: torch.where(x > 0.5, x, 0),
    "comparison in place": written_by_a_comparison,
    "branch": lambda x: x if x.mean() > 0.5 else 2 * x,
    "item": lambda x: x * round(x.mean().item(), 1),
    "numpy throughout": lambda x: torch.from_numpy(np.sin(x.numpy())),
    "numpy on the side": lambda x: x + torch.from_numpy(np.asarray(x[0]).round()),
    "list": lambda x: x + torch.tensor(x.tolist()),
    "dlpack": lambda x: x + torch.from_numpy(np.from_dlpack(x).round()),
    "fake quantisation": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 0, 0, 255),
    "int8 kernel": dynamic_int8,
}
SMOOTH = {
    "relu and clamp": lambda x: x.relu().clamp(0.1, 0.9).abs(),
    "max pool": lambda x: F.max_pool2d(x[None], 2),
    "values of max": lambda x: x.max(dim=1).values,
    "rounded constants": lambda x: x[:, (torch.arange(4) / 2).floor().long()],
    "fixed mask": lambda x: x.masked_fill(torch.eye(4) > 0, 0).softmax(dim=1),
    "mask of its shape": lambda x: x * torch.ones_like(x, dtype=torch.bool) + x.new_zeros(4, dtype=torch.long),
    "numpy constants": lambda x: (x + 1) * torch.from_numpy(torch.ones(4).numpy()),
    "float64": lambda x: x.double().sin().float(),
    "lstm": lambda x: nn.LSTM(4, 4)(x[None])[0],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*JUMPS, *SMOOTH])
@torch.no_grad()
def test_the_trace_finds_every_jump_and_no_other(name):
    _, jump = traced((JUMPS | SMOOTH)[name], torch.rand(4, 4))
    assert bool(jump) == (name in JUMPS), jump


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_nfnet", "test_convnext", "test_mambaout"])
def test_ordinary_networks_are_continuous(name):
    assert usage(timm_backend.adapt(timm.create_model(name))).jump == ""


class Network(nn.Module):
    def __init__(self, step=lambda colors: colors):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 16, generator=torch.Generator().manual_seed(0)))
        self.step = step

    def forward(self, images):
        return 1 + (self.step(images[:, :, 0, 0]) @ self.weight).tanh()


@pytest.mark.parametrize(
    ("model", "settings", "told"),
    [
        (Network(), {}, ""),
        (Network(), {"scene": "python:drawn_scenes:dimmed"}, ""),
        (Network(JUMPS["round"]), {"solver": "adaptive"}, ""),
        (Network(JUMPS["round"]), {}, "it calls aten.round"),
        (Network(JUMPS["list"]), {}, "it computes outside torch"),
        (Network(), {"scene": "python:drawn_scenes:posterised"}, "in the scene, it calls aten.round"),
        (Network(), {"precision": "bf16_plain"}, "bf16_plain rounds it"),
    ],
)
def test_a_large_run_is_exact_if_anything_can_jump(monkeypatch, caplog, model, settings, told):
    monkeypatch.setattr(thresholds, "_SMALL_RUN", 0)
    cube = probe(model, **CELLS, **settings)
    assert cube.solver.item() == ("exact" if told else "adaptive")
    assert (f"can jump with the colour: {told}" in caplog.text) == bool(told)


def test_intervals_and_tests_include_the_solvers_error():
    cube = probe(["baseline:cielab", "baseline:constant"], hues=list(range(0, 360, 30)), chromas=[20])
    interpolated = cube.assign(solver_error=("encoder", [0.01, 0.02]))
    plain, wider = (report.leaderboard(each).set_index("encoder").loc[cube.encoder] for each in (cube, interpolated))
    np.testing.assert_allclose([plain.low - wider.low, wider.high - plain.high], [[0.01, 0.02]] * 2)
    plain, wider = (report.paired_comparisons(each).iloc[0] for each in (cube, interpolated))
    assert [plain.low - wider.low, wider.high - plain.high] == pytest.approx([0.03, 0.03])
    assert plain.differs
    on_the_edge = cube.assign(solver_error=("encoder", [plain.low, 0]))
    assert report.paired_comparisons(on_the_edge).p_holm.item() == pytest.approx(0.05)
