import numpy as np
import pytest
import torch
from drawn_scenes import draw, in_disc, probe_image
from PIL import Image
from torch import nn
from torch.nn import functional as F
from toy_encoders import Toy

from encoder_probe import ProbeError, probe
from encoder_probe.stimuli import scenes
from encoder_probe.stimuli.protocol import SCENES, SceneSettings
from encoder_probe.stimuli.scenes import Scene

CELLS = {"hues": [40], "chromas": [20], "samples": 20, "solver": "exact", "device": "cpu"}


def convolution():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Flatten())


def distances(model, images):
    embeddings = model(torch.from_numpy(images).permute(0, 3, 1, 2).float()).detach().double()
    return 1 - F.cosine_similarity(embeddings[:1], embeddings[1:])


def noise_pictures(folder, count, side):
    pictures = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), dtype=np.uint8)
    for place, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{place}.png")
    return pictures


@pytest.mark.parametrize("size", [(16, 16), (9, 9), (10, 17)])
@pytest.mark.parametrize("share", [0.3, 0.5, 1])
def test_the_disc_has_the_pixels_whose_centres_are_within_it(size, share):
    image = Scene(SceneSettings(scene="disc", size=share, surround=[100, 0, 0]))(torch.zeros(1, 3), size)[0]
    np.testing.assert_allclose(image, np.broadcast_to(~in_disc(size, share), (3, *size)), atol=3e-4)


def test_the_texture_is_pink_noise_of_unit_variance_and_alike_at_every_size():
    image = probe_image("texture", (224, 224))
    noise = (2 * image[..., 0] - 1) / 0.08
    assert np.ptp(image, axis=2).max() == 0
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=1e-4)
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(224)] * 2))
    band = (frequency > 0.01) & (frequency < 0.4)
    slope = np.polyfit(np.log(frequency[band]), np.log(np.abs(np.fft.fft2(noise))[band]), 1)[0]
    assert slope == pytest.approx(-1, abs=0.05)
    larger = probe_image("texture", (448, 448))[::2, ::2, 0]
    assert np.corrcoef(larger.ravel(), noise.ravel())[0, 1] > 0.8


@pytest.mark.parametrize("scene", ["texture", "mondrian"])
def test_the_seed_alone_decides_the_random_parts(scene):
    first, again, other = (
        Scene(SceneSettings(scene=scene, seed=seed))(torch.full((1, 3), 0.5), (64, 64)) for seed in (0, 0, 1)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert len(first[0].flatten(1).unique(dim=1).T) > 30


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-3), ("fp16", 1e-2)])
@pytest.mark.parametrize("solver", ["exact", "adaptive"])
@pytest.mark.parametrize("scene", SCENES)
def test_each_scene_works_with_each_solver_and_precision(scene, solver, precision, tolerance, tmp_path):
    model, pictures = convolution(), noise_pictures(tmp_path, 2, 12)
    settings = CELLS | {"hues": [40, 200], "samples": 100, "solver": solver, "precision": precision}
    cube = probe(model, scene=scene, input_size=12, **settings, **({"image": tmp_path} if scene == "image" else {}))
    assert cube.precision == ("fp32" if (solver, precision) == ("adaptive", "fp16") else precision)
    for place, picture in enumerate(pictures):  # the cells take the pictures by turns
        cell = cube.isel(encoder=0, chroma=0, hue=place)
        expected = distances(model, draw(scene, np.vstack([cell.reference_srgb, cell.srgb]), (12, 12), picture))
        np.testing.assert_allclose(cell.distance[cell.measured], expected[cell.measured.values], rtol=tolerance)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("solver", ["exact", "adaptive"])
def test_an_encoder_that_sees_only_the_corner_scores_chance_on_the_disc(solver, precision):
    settings = CELLS | {"samples": 100, "solver": solver, "precision": precision, "input_size": 16}
    on_disc, on_flat = (probe(Toy(), scene=scene, **settings) for scene in ("disc", "flat"))
    assert on_disc.miou.item() == pytest.approx(1 / 3, abs=0.02)  # rounding may break the ties
    assert on_flat.miou.item() > 0.5


@pytest.mark.parametrize("baseline", ["cielab", "srgb", "oklab"])
def test_a_baselines_score_does_not_depend_on_the_scene(baseline, tmp_path):
    noise_pictures(tmp_path, 2, 4)
    expected = probe(f"baseline:{baseline}", **CELLS).distance
    for scene in SCENES:
        pictures = {"image": tmp_path} if scene == "image" else {}
        assert probe(f"baseline:{baseline}", scene=scene, **pictures, **CELLS).distance.equals(expected)


def test_a_new_scene_needs_only_its_function_and_its_name(monkeypatch):
    def left_half(settings, size):
        gain = np.zeros(size)
        gain[:, : size[1] // 2] = 1
        return gain, np.broadcast_to(0.5 * (1 - gain), (1, 3, *size))

    monkeypatch.setitem(SCENES, "left_half", ())
    monkeypatch.setitem(scenes._DRAW, "left_half", left_half)
    cell = probe(convolution(), scene="left_half", input_size=6, **CELLS).squeeze()
    images = np.full((21, 6, 6, 3), 0.5)
    images[:, :, :3] = np.vstack([cell.reference_srgb, cell.srgb])[:, None, None]
    np.testing.assert_allclose(cell.distance, distances(convolution(), images), rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scene": "disk"}, "Did you mean disc"),
        ({"scene": "image"}, "needs protocol.image"),
        ({"scene": "image", "image": "nowhere"}, "no file or folder nowhere"),
        ({"scene": "disc", "size": 0}, "protocol.size"),
        ({"scene": "disc", "size": 0.01, "input_size": 4}, "covers none"),
        ({"scene": "disc", "surround": [50, 0]}, "must be a CIELAB colour"),
        ({"scene": "disc", "surround": [50, -120, 0]}, "outside sRGB"),
    ],
)
def test_a_scene_that_cannot_be_drawn_is_refused(settings, message):
    with pytest.raises(ProbeError, match=message):
        probe(Toy(), **CELLS, **settings)
