"""Flat maps against PyTorch's own result on the full patch."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torchvision.transforms.functional import normalize

from encoder_probe import probe
from encoder_probe.experiments.layers.taps import Taps, list_layers
from encoder_probe.models.encoders.backends import python_backend, timm_backend
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.encoders.flat import FlatMap, core_of
from encoder_probe.stimuli import scenes

CPU = torch.device("cpu")
SRGB = torch.tensor([[0.9, 0.1, 0.4], [0.2, 0.7, 0.3], [0.5, 0.5, 0.6]])


def both_ways(function, size=(40, 37)):
    normalise = Normalisation.of(size, mean=(0.4,) * 3)
    with torch.no_grad():
        flat, full = (function(normalise(scenes.fill(SRGB, size), flat).double()) for flat in (True, False))
    torch.testing.assert_close(flat.folded.full() if isinstance(flat, FlatMap) else flat, full)
    return flat


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def convolution(*arguments, **settings):
    return nn.Conv2d(3, 3, *arguments, dtype=torch.float64, **settings)


LAYERS = st.one_of(
    st.builds(convolution, pairs(1, 4), pairs(1, 2), pairs(0, 3), pairs(1, 2), st.sampled_from([1, 3])),
    st.builds(nn.MaxPool2d, pairs(2, 3), pairs(1, 2), pairs(0, 1), pairs(1, 2), ceil_mode=st.booleans()),
    st.builds(nn.AvgPool2d, pairs(2, 3), st.none() | pairs(1, 2), pairs(0, 1), st.booleans(), st.booleans()),
    st.builds(nn.ConstantPad2d, st.tuples(*[st.integers(0, 2)] * 4), st.just(0.3)),
)


@given(st.lists(LAYERS, min_size=1, max_size=3), pairs(60, 90))
def test_any_stack_of_windows(layers, size):
    # The first layer gives every case a rim.
    both_ways(nn.Sequential(convolution(3, padding=1), *layers), size)


def residual(x):
    y = convolution(3, padding=1)(x)
    x += y  # the narrower rim is the one changed in place
    return F.gelu(x) * y


def token_mlp(x):
    tokens = F.layer_norm(x.permute(0, 2, 3, 1), (3,))
    return x + nn.Linear(3, 3, dtype=x.dtype)(tokens).permute(0, 3, 1, 2)


def changed_through_a_folded_view(x):
    x[:, :2].add_(convolution(5, padding=2)(x)[:, 1:])  # whose rim is wider
    return x


def widened_under_a_folded_view(x):
    view = x.permute(0, 1, 3, 2)
    x += convolution(5, padding=2)(x)
    return view * 1


def seeded(function):
    def run(x):
        torch.manual_seed(0)
        return function(convolution(3, padding=1)(x))

    return run


@pytest.mark.parametrize(
    "function",
    [
        residual,
        lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
        lambda x: torch.cat([x, convolution(5, padding=2)(x)], dim=1),
        lambda x: F.group_norm(x, 1),
        lambda x: F.group_norm(x.contiguous(), 3),  # as on CUDA
        lambda x: F.batch_norm(x, *torch.rand(4, 3, dtype=x.dtype)),
        lambda x: F.hardswish(x, inplace=True),
        lambda x: convolution(4, padding="same")(x),
        lambda x: F.group_norm(x, 3, *torch.rand(2, 3, dtype=x.dtype)),
        token_mlp,
        lambda x: torch.cat(x.split([1, 2], dim=1)[::-1], dim=1),
        lambda x: torch.cat([x[:, 1:], F.conv2d(x[:, :1], torch.ones(1, 1, 3, 3, dtype=x.dtype), padding=1)], dim=1),
        lambda x: (x.view(3, 3, 1, 40, 37) * torch.rand(3, 3, 1, 1, 1)).sum(dim=1),
        lambda x: x / x.norm(dim=(2, 3), keepdim=True) - x.mean(dim=1, keepdim=True),
        lambda x: x - x.mean(dim=2, keepdim=True),
        lambda x: x.transpose(2, 3).contiguous(),
        changed_through_a_folded_view,
        widened_under_a_folded_view,
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_these_keep_a_map_small(function):
    assert core_of(both_ways(seeded(function))).shape[2:].numel() <= 49


def changed_through_a_view(x):
    x[:, :, 20, 20] = 7
    return convolution(3, padding=1)(x)


def changed_under_a_view(x):
    view = x[:, :2]
    x.mul_(3)
    return view + 0


@pytest.mark.parametrize(
    "function",
    [
        changed_through_a_view,
        changed_under_a_view,
        lambda x: changed_under_a_view(x.contiguous()).view(3, -1),
        lambda x: x + torch.arange(x.shape[3]),
        lambda x: x.add_(torch.arange(x.shape[2])[:, None]).relu(),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: torch.cat([x, 2 * x], dim=2),
        lambda x: F.pad(x, (-3, 1, 2, -1)),
        lambda x: x[:, :, 3:20] + x[:, :, 5:22],
        lambda x: torch.cat(x.split(11, dim=3)[::-1], dim=3),
        lambda x: x.view(3, 3, 2, 20, 37).sum(dim=2),
        lambda x: F.layer_norm(x, x.shape[2:]),
        lambda x: F.linear(x, torch.rand(5, 37, dtype=x.dtype)),
        lambda x: x.norm(p=1, dim=(2, 3)) + x.sum(dim=(-1, -2)),
        lambda x: x[:, 1:].add_(torch.arange(37)) * x[:, :2],
        lambda x: F.batch_norm(x.transpose(1, 2), *torch.rand(4, 40, dtype=x.dtype)),
        lambda x: convolution(3, padding=1, padding_mode="circular")(x),
        lambda x: nn.ConvTranspose2d(3, 3, 3, 2, dtype=x.dtype)(x),
        lambda x: F.max_pool2d(x, 3, 2, return_indices=True)[0].flatten(2).transpose(1, 2),
    ],
)
def test_these_get_the_full_map(function):
    both_ways(seeded(function))


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_efficientnet_gn", "test_nfnet", "test_vit", "test_convnext", "test_mambaout"]
)
def test_a_library_model_gives_its_own_embeddings_from_flat_maps(name):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0).eval()
    for parameter in model.parameters():  # timm starts residual branches at zero
        parameter.data += 0.05 * torch.randn_like(parameter)
    encoder = timm_backend.adapt(model)
    with torch.no_grad():
        expected, digest = model(encoder.normalise(scenes.fill(SRGB, encoder.size))), encoder.digest()
    embedder = Embedder(encoder, CPU, "fp32", None)
    assert encoder.flat_maps
    assert encoder.digest() == digest
    for embedder.precision, tolerance in (("fp32", 2e-5), ("bf16_plain", 0.1)):
        assert (embedder.embed(SRGB) - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize(
    "readout",
    [
        lambda model, x: model(x).view(len(x), -1),  # refuses channels-last
        lambda model, x: model(x).flatten(1) + 1e-3 * isinstance(x, FlatMap),
        lambda model, x: F.max_unpool2d(*F.max_pool2d(model(x), 2, return_indices=True), 2).flatten(1),
    ],
)
def test_a_model_that_fails_or_differs_on_flat_maps_runs_as_it_is(readout):
    encoder = Encoder(nn.Conv2d(3, 4, 3, padding=1), Normalisation.of((16, 16)), "", readout)
    with torch.no_grad():
        expected = encoder.embed_colors(SRGB)
    assert torch.equal(Embedder(encoder, CPU, "fp32", None).embed(SRGB), expected)
    assert encoder.flat_maps is False


def test_inner_layers_read_the_same_from_flat_maps():
    def pooled(flat_maps):
        torch.manual_seed(0)
        encoder = replace(timm_backend.adapt(timm.create_model("test_resnet")), flat_maps=flat_maps)
        embedder = Embedder(encoder, CPU, "fp32", None)
        names = list(list_layers(embedder))
        taps = Taps(embedder, names)
        return {name: taps.embed(SRGB, place) for place, name in enumerate(names)}

    torch.testing.assert_close(pooled(True), pooled(False))


def test_a_users_module_gets_plain_tensors():
    seen, module = [], nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten())
    module.register_forward_pre_hook(lambda _, inputs: seen.append(type(inputs[0])))
    Embedder(python_backend.adapt(module, 8), CPU, "fp32", None).embed(SRGB)
    assert seen == [torch.Tensor]
    assert module[0].weight.is_contiguous()


@pytest.mark.hub
@pytest.mark.slow
def test_a_real_resnet_scores_alike_as_a_plain_module_and_at_any_batch_size():
    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)

        def forward(self, images):
            return self.model(normalize(images, self.model.pretrained_cfg["mean"], self.model.pretrained_cfg["std"]))

    cells = {"hues": [140], "chromas": [5, 60], "samples": 40, "device": "cpu"}
    plain = probe(Plain(), solver="exact", **cells)
    flat = probe("timm:resnet18.a1_in1k", solver="exact", batch_size=7, **cells)
    np.testing.assert_allclose(flat.distance, plain.distance, rtol=1e-2)
    for cube in (flat, probe("timm:resnet18.a1_in1k", batch_size=3, **cells)):
        np.testing.assert_allclose(cube.iou, plain.iou)
