import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from encoder_probe import probe
from encoder_probe.stimuli.scenes import SCENES

CELLS = {"hues": [40], "chromas": [20], "samples": 20, "solver": "exact", "device": "cpu"}


def left_half(srgb, size):
    images = srgb.new_full((len(srgb), 3, *size), 0.5)
    images[..., : size[1] // 2] = srgb[:, :, None, None]
    return images


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("fp16", 5e-3)])
def test_a_scene_needs_only_its_line_in_the_table(monkeypatch, precision, tolerance):
    monkeypatch.setitem(SCENES, "left_half", left_half)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Flatten())
    cell = probe(model, scene="left_half", input_size=6, precision=precision, **CELLS).squeeze()
    images = torch.full((21, 3, 6, 6), 0.5)
    images[..., :3] = torch.from_numpy(np.vstack([cell.reference_srgb, cell.srgb]))[:, :, None, None]
    embeddings = model(images).detach().double()
    assert cell.precision == precision
    np.testing.assert_allclose(cell.distance, 1 - F.cosine_similarity(embeddings[:1], embeddings[1:]), rtol=tolerance)
    assert probe("baseline:cielab", scene="left_half", **CELLS).iou == probe("baseline:cielab", **CELLS).iou
