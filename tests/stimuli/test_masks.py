"""Masks as people's tools save them, the folders that hold them, and the crop around an object."""

import numpy as np
import pytest
from matplotlib.image import imsave
from PIL import Image, ImageFilter

from encoder_probe import ProbeError, probe
from encoder_probe.stimuli.masks import read_mask
from encoder_probe.stimuli.objects import MAX_OBJECTS, find_objects, layers_of
from encoder_probe.stimuli.picture_folders import picture_files
from encoder_probe.stimuli.pictures import MAX_PICTURES, find_pictures

REGION = np.zeros((64, 64), bool)
REGION[16:48, 8:40] = True
GREY = (0.5, 0.5, 0.5)


def paletted(path):
    image = Image.fromarray(REGION.astype(np.uint8), "P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    image.save(path)


SAVERS = {
    "labelme's palette": paletted,
    "dark red": lambda path: Image.fromarray(REGION[..., None] * np.uint8([128, 0, 0])).save(path),
    "matplotlib's purple and yellow": lambda path: imsave(path, REGION),
    "0 and 1": lambda path: Image.fromarray(REGION.astype(np.uint8)).save(path),
    "0 and 7 in 16 bits": lambda path: Image.fromarray(7 * REGION.astype(np.uint16)).save(path),
    "one bit": lambda path: Image.fromarray(REGION).save(path),
}


def photograph(path, size=(64, 64)):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", size, (200, 40, 90)).save(path)


@pytest.mark.parametrize("kind", SAVERS)
def test_a_masks_values_are_labels(tmp_path, kind):
    SAVERS[kind](tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png").weights, 255 * REGION)


@pytest.mark.parametrize("is_alpha", [False, True])
def test_alpha_and_a_grey_edge_are_weights(tmp_path, is_alpha):
    soft = Image.fromarray(255 * REGION.astype(np.uint8)).filter(ImageFilter.GaussianBlur(2))
    (Image.merge("LA", [Image.new("L", soft.size), soft]) if is_alpha else soft).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png").weights, soft)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (REGION * (1 + (np.arange(64) > 24)), "more than two labels"),
        (np.dstack([REGION * 128, np.roll(REGION, 9, 1) * 128, REGION * 0]), "more than two labels"),
        (255 * ~REGION, "dark only inside a light border"),
    ],
)
def test_a_mask_that_does_not_say_what_the_object_is_is_refused(tmp_path, values, message):
    Image.fromarray(values.astype(np.uint8)).save(tmp_path / "mask.png")
    with pytest.raises(ProbeError, match=message):
        read_mask(tmp_path / "mask.png")


@pytest.mark.parametrize(
    "name", ["shoe.mask.png", "shoe_mask.png", "Shoe-Mask.PNG", "mask_shoe.png", "shoe.jpg.mask.png", "masks/shoe.png"]
)
def test_a_mask_is_never_a_picture(tmp_path, name):
    photograph(tmp_path / "shoe.jpg")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    Image.fromarray(REGION).save(tmp_path / name, "PNG")
    assert picture_files(tmp_path) == [tmp_path / "shoe.jpg"]
    assert [each.mask.path for each in find_objects(tmp_path)] == [tmp_path / name]


def test_a_grey_namesake_is_refused_and_a_damask_is_a_picture(tmp_path):
    photograph(tmp_path / "shoe.jpg")
    photograph(tmp_path / "shoe_damask.jpg")
    assert len(find_objects(tmp_path)) == 2
    Image.fromarray(REGION).save(tmp_path / "shoe_seg.png")
    with pytest.raises(ProbeError, match=r"may be a picture, or the mask of shoe\.jpg"):
        find_objects(tmp_path)


def test_a_folder_with_only_some_masks_needs_a_setting(tmp_path):
    for name in ("shoe", "coat"):
        photograph(tmp_path / f"{name}.jpg")
    Image.fromarray(REGION).save(tmp_path / "shoe_mask.png")
    settings = {"stage": "discrimination", "pictures": tmp_path, "variations": ["pictures"], "hues": [0]}
    with pytest.raises(ProbeError, match=r"coat\.jpg has neither.*discrimination\.unmarked=whole"):
        probe("baseline:cielab", **settings)
    assert probe("baseline:cielab", unmarked="whole", **settings).variation.item() == "pictures"


@pytest.mark.parametrize(("columns", "side"), [(np.s_[4:36], 32), (np.s_[160:192], 32), (np.s_[32:160], 16)])
def test_the_crop_holds_the_whole_object(tmp_path, columns, side):
    photograph(tmp_path / "shoe.png", (192, 64))
    marks = np.zeros((64, 192), bool)
    marks[16:48, columns] = True
    Image.fromarray(marks).save(tmp_path / "shoe.mask.png")
    layers = layers_of(*find_objects(tmp_path), (64, 64), GREY)
    assert layers[3].sum() == pytest.approx(marks.sum() * (side / 32) ** 2, rel=0.05)
    np.testing.assert_allclose(layers[:3, layers[3] > 0.9].mean(axis=1), np.divide((200, 40, 90), 255), atol=0.01)


def test_too_many_pictures_are_refused_before_any_is_read(tmp_path):
    for number in range(MAX_OBJECTS + 1):
        (tmp_path / f"{number}.png").touch()
    with pytest.raises(ProbeError, match="the limit is 1,000"):
        find_objects(tmp_path)
    with pytest.raises(ProbeError, match=f"takes 1 to {MAX_PICTURES}"):
        find_pictures([tmp_path])
