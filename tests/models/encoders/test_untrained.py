"""An untrained control uses its whole architecture."""

import pytest
import timm
import torch

from encoder_probe import embed
from encoder_probe.models.encoders.untrained import start_scales_at_one


def test_every_pixel_reaches_an_untrained_resnet():
    """With its branches off, the strided shortcuts pass over most of the image."""
    images = torch.full((17, 3, 64, 64), 0.5)
    for place in range(16):
        images[place + 1, :, 16 + place, 16 + place] = 1
    plain, *marked = embed("timm:resnet18", images, weights="untrained", input_size=64).values
    assert min(abs(each - plain).max() for each in marked) > 1e-4 * abs(plain).max()


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto", "deit3_small_patch16_224", "test_nfnet", "regnety_002"])
def test_each_layer_has_a_say(name):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0).eval()
    assert start_scales_at_one(model) > 0
    output = model(torch.rand(1, *model.pretrained_cfg["input_size"]))
    output.backward(torch.randn_like(output))
    sizes = [float(each.grad.norm()) for key, each in model.named_parameters() if each.ndim > 1 and "weight" in key]
    assert min(sizes) > 1e-6 * max(sizes)


def test_weights_biases_slopes_and_temperatures_stay():
    model = torch.nn.Sequential(torch.nn.Linear(1, 3), torch.nn.PReLU(), torch.nn.LayerNorm(3))
    torch.nn.init.zeros_(model[0].weight)
    model.logit_scale = torch.nn.Parameter(torch.zeros(1))
    assert start_scales_at_one(model) == 0
