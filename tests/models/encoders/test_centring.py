"""Centred half precision against the model's own fp32, with the multiply-adds counted at the kernels."""

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

from encoder_probe.models.devices import DTYPES, computing_in
from encoder_probe.models.encoders import loading, registry
from encoder_probe.models.encoders.backends import python_backend, timm_backend
from encoder_probe.models.encoders.centring import Centring
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.options import EncoderOptions
from encoder_probe.stimuli.scenes import fill
from jobs.support.half_kernels import HalfKernels

CPU = torch.device("cpu")


def cells(count, samples, step=0.004):
    """Give references far apart, each followed by colours near it."""
    generator = np.random.default_rng(0)
    steps = generator.normal(0, step, (count, samples + 1, 3))
    return torch.tensor(generator.uniform(0.15, 0.85, (count, 1, 3)) + steps, dtype=torch.float32)


def compare(encoder, precision, count=3, samples=4):
    """Give the chords' RMS error against the model called directly, and the share of the maps' work in half."""

    def chords(embeddings):
        return (F.normalize(embeddings[1:].double()) - F.normalize(embeddings[:1].double())).norm(dim=1)

    forward, batches = Embedder(encoder, CPU, "fp32", None).forward, cells(count, samples)
    with torch.no_grad():
        true = torch.cat([chords(encoder(fill(batch, encoder.size).contiguous())) for batch in batches])
    is_plain = precision.endswith("_plain")
    with computing_in(precision if is_plain else "fp32", CPU):
        forward = forward if is_plain else Centring(forward, batches[:2, 0], DTYPES[precision])
        with HalfKernels() as kernels:
            measured = torch.cat([chords(forward(batch)) for batch in batches])
    # The reference runs in both types, so all in half would be (samples + 1) / (samples + 2) of the work.
    share = kernels.in_half / kernels.multiply_adds.total() * (samples + 2) / (samples + 1)
    return float((measured / true - 1).square().mean().sqrt()), share


class Tokens(nn.Module):
    """16 different tokens of width 24 from the colour, then `body`."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body, self.parts = body, nn.ModuleDict(parts)
        self.colour, self.position = nn.Parameter(torch.randn(3, 24)), nn.Parameter(torch.randn(16, 24))
        self.matrix = nn.Parameter(torch.randn(24, 24) / 5)

    def forward(self, images):
        x = torch.tanh((images[:, :, 0, 0, None] * self.colour).sum(1)[:, None] + self.position)
        x = F.linear(x, self.matrix[:1]) * 0 + x  # the first map, which stays in fp32
        return self.body(self, x).reshape(len(x), -1)


def own(body, **parts):
    return python_backend.adapt(Tokens(body, **parts), 2)


def linear():
    return {"f": nn.Linear(24, 24)}


BODIES = {
    "batch first": lambda: own(lambda m, x: m.parts.f(x), **linear()),
    "batch second": lambda: own(lambda m, x: m.parts.f(x.transpose(0, 1)).transpose(0, 1), **linear()),
    "windows in the batch": lambda: own(lambda m, x: m.parts.f(x.reshape(-1, 4, 24)), **linear()),
    "batch inside windows": lambda: own(
        lambda m, x: m.parts.f(x.transpose(0, 1).reshape(-1, 24)).view(16, -1, 24).transpose(0, 1), **linear()
    ),
    "batch between windows": lambda: own(
        lambda m, x: m.parts.f(x.view(-1, 2, 8, 24).transpose(0, 1).reshape(-1, 24)).view(2, -1, 192).transpose(0, 1),
        **linear(),
    ),
    "one layer twice": lambda: own(lambda m, x: m.parts.f(m.parts.f(x).relu_()), **linear()),
    "the @ operator": lambda: own(lambda m, x: torch.matmul(x @ m.matrix, m.matrix.T)),
    "keywords": lambda: own(lambda m, x: F.linear(input=x, weight=m.matrix, bias=m.position[0])),
    "a computed weight": lambda: own(lambda m, x: F.linear(x, F.normalize(m.matrix), m.position.sum(0))),
    "conv1d": lambda: own(lambda m, x: m.parts.f(x), f=nn.Conv1d(16, 8, 3, stride=2, padding=1, groups=2)),
    "MultiheadAttention": lambda: own(
        lambda m, x: m.parts.f(*[x.transpose(0, 1)] * 3, need_weights=False)[0].transpose(0, 1),
        f=nn.MultiheadAttention(24, 2),
    ),
    "TransformerEncoderLayer": lambda: own(
        lambda m, x: m.parts.f(x), f=nn.TransformerEncoderLayer(24, 2, 48, batch_first=True)
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", BODIES)
def test_a_users_module_keeps_its_chords_wherever_its_batch_lies(name):
    error, share = compare(BODIES[name](), "fp16")
    assert error < 5e-4
    assert share > 0.85


def test_plain_half_precision_does_not():
    assert compare(BODIES["one layer twice"](), "fp16_plain")[0] > 5e-3


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 2.5e-3), ("bf16", 5e-3)])
@pytest.mark.parametrize("name", ["test_resnet", "test_nfnet", "test_efficientnet_gn", "test_convnext", "test_vit"])
def test_a_library_model_keeps_its_chords_and_its_flat_maps(name, precision, tolerance):
    model = timm.create_model(name, num_classes=0)
    for parameter in model.parameters():  # timm starts residual branches at zero
        parameter.data += 0.05 * torch.randn_like(parameter)
    encoder = timm_backend.adapt(model)
    error, share = compare(encoder, precision, samples=2)
    assert encoder.flat_maps
    assert error < tolerance
    assert share > 0.7


@pytest.mark.parametrize(
    "other",
    [
        lambda m, x: torch.einsum("ntc,cd->ntd", x, m.matrix),
        lambda m, x: m.parts.lstm(x)[0],
        lambda m, x: torch.stack([F.linear(each, m.matrix * each.mean()) for each in x]),
        lambda m, x: x + F.linear(m.position, m.matrix),
    ],
    ids=["einsum", "LSTM", "weights from the image", "no batch"],
)
def test_what_cannot_be_centred_stays_right(other):
    encoder = own(lambda m, x: m.parts.f(other(m, x)), **linear(), lstm=nn.LSTM(24, 24, batch_first=True))
    assert compare(encoder, "fp16")[0] < 5e-4


def centred(encoder, colors):
    with computing_in("fp32", CPU):
        return Centring(encoder.embed_colors, colors[:2], torch.float16)(colors), encoder.embed_colors(colors)


def test_a_weight_that_changes_with_the_batch_is_the_one_that_runs():
    encoder = own(lambda m, x: F.linear(x, m.matrix * (2 if len(x) > 2 else 1)))
    torch.testing.assert_close(*centred(encoder, cells(1, 4)[0]), atol=1e-4, rtol=0)


def test_unlike_colours_cost_no_correctness_and_the_first_is_in_fp32():
    half, true = centred(BODIES["one layer twice"](), cells(6, 1)[:, 0])
    torch.testing.assert_close(half, true, atol=3e-3, rtol=0)
    torch.testing.assert_close(half[0], true[0], atol=1e-6, rtol=0)


def test_nothing_is_kept_from_one_batch_to_the_next():
    encoder, (first, second) = BODIES["windows in the batch"](), cells(2, 3)
    with computing_in("fp32", CPU):
        centring = Centring(encoder.embed_colors, first[:2], torch.float16)
        before, _, after = map(centring, (first, second, first))
    assert torch.equal(before, after)


@pytest.mark.hub
@pytest.mark.slow
def test_a_real_transformer_is_within_the_tolerance():
    error, share = compare(
        loading.load(registry.parse("hf:facebook/dinov2-small"), EncoderOptions()), "fp16", count=2, samples=3
    )
    assert error < 0.005
    assert share > 0.9


@pytest.mark.hub
def test_a_real_resnet_needs_centring():
    encoder = loading.load(registry.parse("timm:resnet18.a1_in1k"), EncoderOptions())
    error, share = compare(encoder, "fp16", samples=2)
    assert error < 0.005 < compare(encoder, "fp16_plain", samples=2)[0]
    assert share > 0.9
