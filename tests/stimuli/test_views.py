from dataclasses import replace

import colour
import numpy as np
import pytest
import torch
from PIL import Image

from encoder_probe import ProbeError, probe
from encoder_probe.stimuli.objects import find_objects
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.views import ObjectViews, PictureViews, Shots, placements

SIZE = (224, 224)
ASKED = np.array([50.0, 10, -20])
INSIDE = np.s_[60:160, 40:140]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def lab_of(images):
    return colour.XYZ_to_Lab(colour.sRGB_to_XYZ(np.moveaxis(np.asarray(images, float), 1, -1)))


def shots(lab, objects):
    count = len(objects)
    return Shots(np.tile(lab, (count, 1)), np.array(objects), placements(0, count), np.full((count, 3), np.nan))


def drawn(views, lab, count=1, device="cpu"):
    return views.draw(shots(lab, [0] * count), SIZE, torch.device(device)).cpu().numpy()


@pytest.fixture
def cloth():
    return np.random.default_rng(0).integers((130, 90, 70), (170, 120, 100), (*SIZE, 3), dtype=np.uint8)


@pytest.fixture
def mask():
    marks = np.zeros(SIZE, np.uint8)
    marks[INSIDE] = 255
    return marks


@pytest.mark.parametrize("device", DEVICES)
def test_a_disc_moves_by_a_tenth_and_grows_by_a_fifth(device):
    settings = SceneSettings()
    images = lab_of(drawn(ObjectViews(settings, has_shapes=False), ASKED, 100, device))
    masks = np.abs(images - ASKED).max(axis=-1) < 0.05
    assert (masks | (np.abs(images - settings.surround).max(axis=-1) < 0.05)).all()
    centres = np.array([np.argwhere(each).mean(axis=0) for each in masks]) / 223 - 0.5
    diameters = 2 * np.sqrt(masks.mean(axis=(1, 2)) / np.pi) / settings.size
    assert [centres.min(), centres.max()] == pytest.approx([-0.1, 0.1], abs=0.01)
    assert [diameters.min(), diameters.max()] == pytest.approx([0.8, 1.2], abs=0.025)


def test_there_are_hundreds_of_distinct_shapes():
    crops = []
    for each in ObjectViews(SceneSettings(), has_shapes=True).masks(shots(ASKED, range(400)), SIZE):
        image = Image.fromarray(each)
        crops.append(np.ravel(image.crop(image.getbbox()).resize((64, 64))))
    crops = np.array(crops, np.float32)
    common = crops @ crops.T
    overlaps = common / (common.diagonal()[:, None] + common.diagonal() - common)
    assert (~np.tril(overlaps > 0.93, -1).any(axis=1)).sum() > 300


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("marked_by", ["alpha", "white on black", "ink on nothing", "nothing"])
def test_a_region_takes_the_mean_asked_for_and_keeps_its_texture(tmp_path, cloth, mask, marked_by, device):
    Image.fromarray(np.dstack([cloth, mask]) if marked_by == "alpha" else cloth).save(tmp_path / "Shirt.png")
    masks = {"white on black": mask, "ink on nothing": np.dstack([0 * cloth, mask])}
    if marked_by in masks:
        Image.fromarray(masks[marked_by]).save(tmp_path / "shirt.MASK.png")
    views = PictureViews(SceneSettings(), find_objects(tmp_path))
    unmoved = replace(shots(ASKED, [0]), placements=np.array([(0, 0, -1.0)]))
    (shown,) = lab_of(views.draw(unmoved, SIZE, torch.device(device)).cpu())
    original = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(cloth / 255))
    region = np.s_[:, :] if marked_by == "nothing" else INSIDE
    expected = original[region] - original[region].mean(axis=(0, 1)) + ASKED
    np.testing.assert_allclose(shown[region], expected, atol=0.05)
    if marked_by != "nothing":
        around = SceneSettings().surround if marked_by == "alpha" else original[0, 0]
        assert shown[0, 0] == pytest.approx(around, abs=0.05)


def test_a_level_is_the_difference_that_is_left_after_clipping(tmp_path):
    Image.linear_gradient("L").save(tmp_path / "ramp.png")
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten())
    settings = {"references": [["grey", 50, 0, 0]], "directions": 1, "views": 6, "input_size": 16}
    cube = probe(model, stage="discrimination", variations=["pictures"], pictures=tmp_path, **settings)
    views = PictureViews(SceneSettings(), find_objects(tmp_path))
    means = [lab_of(drawn(views, np.array([each, 0.0, 0]), 6)).mean(axis=(1, 2)) for each in (50, 100)]
    level = cube.lightness_max_level.sel(sense="lighter").item()
    assert level == pytest.approx(colour.delta_E(*means).mean(), rel=0.03)  # a view mirrors some of the ramp
    assert level < 0.9 * colour.delta_E([50, 0, 0], [100, 0, 0])


@pytest.mark.parametrize(
    ("name", "part", "message"),
    [
        ("coat.mask.png", np.s_[:], "no picture of its name"),
        ("shirt.mask.png", np.s_[:100], "another shape"),
        ("shirt.mask.png", np.s_[:30, :30], "marks no object"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(tmp_path, cloth, mask, name, part, message):
    Image.fromarray(cloth).save(tmp_path / "shirt.jpg")
    Image.fromarray(mask[part]).save(tmp_path / name)
    with pytest.raises(ProbeError, match=message):
        probe("baseline:cielab", stage="discrimination", pictures=tmp_path)
