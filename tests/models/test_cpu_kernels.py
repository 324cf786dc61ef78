"""The CPU's kernels against float64, and where they are used."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from encoder_probe import embed, probe
from encoder_probe.models import cpu_kernels
from encoder_probe.models.cpu_kernels import CpuKernels
from jobs.support.half_kernels import HalfKernels

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")


@pytest.fixture(autouse=True)
def amd(monkeypatch):
    monkeypatch.setattr(cpu_kernels, "prefers_onednn", lambda: True)
    monkeypatch.setattr(cpu_kernels, "has_avx512", lambda: True)
    torch.manual_seed(0)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


def in_float64(layer, x):
    return F.linear(x.double(), layer.weight.double(), layer.bias.double()).float()


@pytest.mark.parametrize(
    ("shape", "last_route"),
    [((4, 50, 160), "mkldnn_convolution"), ((4, 1, 160), "_convolution_pointwise"), ((160,), "addmm")],
)
def test_a_linear_layer_takes_the_route_for_its_rows(shape, last_route):
    layer, kernels, x = nn.Linear(160, 130), CpuKernels(), torch.randn(shape)
    for _ in range(3):
        with torch.no_grad(), kernels, Operations() as seen:
            result = layer(x)
        assert result.is_contiguous()
        torch.testing.assert_close(result, in_float64(layer, x), atol=1e-5, rtol=0)
    assert last_route in seen.names


@pytest.mark.parametrize("rows", [1, 4, 200])
def test_the_benchmarks_count_a_linear_layer_on_every_route(rows):
    layer = nn.Linear(160, 130)
    with torch.no_grad(), CpuKernels(), HalfKernels() as counted:
        for _ in range(3):
            layer(torch.randn(rows, 160))
    assert counted.multiply_adds == {torch.float32: 3 * rows * 160 * 130}


@pytest.mark.parametrize("rule", ["prefers_onednn", "has_avx512"])
def test_another_cpu_keeps_torchs_own_route(monkeypatch, rule):
    monkeypatch.setattr(cpu_kernels, rule, lambda: False)
    with torch.no_grad(), CpuKernels(), Operations() as seen:
        F.linear(torch.ones(100, 160), torch.ones(130, 160))
    assert "mm" in seen.names


def test_packed_weights_follow_a_change_and_keep_to_their_room(monkeypatch):
    monkeypatch.setattr(cpu_kernels, "MOST_PACKED_BYTES", 160 * 130 * 4)
    first, second, kernels, x = nn.Linear(160, 130), nn.Linear(160, 130), CpuKernels(), torch.randn(3, 160)
    for _ in range(2):
        for _ in range(3):
            with torch.no_grad(), kernels, Operations() as seen:
                results = first(x), second(x)
        assert seen.names.count("_convolution_pointwise") == seen.names.count("addmm") == 1
        torch.testing.assert_close(results, (in_float64(first, x), in_float64(second, x)), atol=1e-5, rtol=0)
        with torch.no_grad():
            first.weight.mul_(-1)


def test_gradients_are_torchs():
    layer, x = nn.Linear(160, 130), torch.randn(2, 160, 40).mT.requires_grad_()

    def gradients():
        return torch.autograd.grad(F.gelu(layer(x), approximate="tanh").square().sum(), [x, *layer.parameters()])

    expected = gradients()
    with CpuKernels():
        torch.testing.assert_close(gradients(), expected, atol=1e-4, rtol=1e-4)


def test_a_wrong_shape_gets_torchs_error():
    with CpuKernels(), pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        nn.Linear(160, 130)(torch.ones(128, 80))


def test_gelu_through_the_sigmoid():
    x = torch.cat([torch.linspace(-12, 12, 2001), torch.tensor([-1e20, 1e20])])
    with CpuKernels():
        result = F.gelu(x, approximate="tanh")
    torch.testing.assert_close(result, F.gelu(x.double(), approximate="tanh").float(), atol=3e-7, rtol=3e-7)


@pytest.mark.parametrize(("shape", "mask"), [((2, 3, 4, 9, 8), None), ((2, 3, 9, 8), (3, 9, 9))])
def test_attention_of_other_shapes_is_fused(shape, mask):
    query, key, value = torch.randn(3, *shape)
    bias = torch.randn(mask) if mask else None
    with CpuKernels(), Operations() as seen:
        result = F.scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=0.5)
    assert "_scaled_dot_product_flash_attention_for_cpu" in seen.names
    torch.testing.assert_close(result, (0.5 * query @ key.mT + (bias if mask else 0)).softmax(-1) @ value)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 128, 1)
        self.block = nn.TransformerEncoderLayer(128, 2, 256, batch_first=True)

    def forward(self, images):
        return self.block(self.patches(images).flatten(2).mT).mean(dim=1)


def test_a_callers_module_gets_the_route_and_is_left_as_it_was():
    model = Tokens().eval()
    before = {name: (each.data_ptr(), each.clone()) for name, each in model.named_parameters()}
    images = torch.rand(2, 3, 8, 8)
    with Operations() as seen:
        ours = embed(model, images, input_size=8, device="cpu")
    assert seen.names.count("mkldnn_convolution") >= 4  # with the attention's projections
    torch.testing.assert_close(torch.from_numpy(ours.values), model(images).detach(), atol=1e-5, rtol=0)
    assert all(
        each.data_ptr() == before[name][0] and each.equal(before[name][1]) for name, each in model.named_parameters()
    )


def test_two_runs_give_identical_distances():
    model, cells = Tokens(), {"hues": [0, 90, 180], "chromas": [20], "samples": 60}
    first, second = (
        probe(model, solver="adaptive", input_size=3, batch_size=4, device="cpu", **cells) for _ in range(2)
    )
    assert first.distance.equals(second.distance)
