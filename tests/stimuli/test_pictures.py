import struct

import colour
import numpy as np
import pytest
from PIL import Image, ImageCms

from encoder_probe import ProbeError
from encoder_probe.stimuli.pictures import find_pictures, load_picture

pytestmark = pytest.mark.usefixtures("no_workers")
ORANGE = (200, 120, 40)


def loaded(path, size=(8, 8)):
    """H×W×3 from 0 to 255, on blue."""
    (picture,) = find_pictures([path])
    return 255 * np.moveaxis(load_picture(picture, size, (0, 0, 1)), 0, 2)


@pytest.mark.parametrize("name", ["a.png", "a.JPG", "a.webp", "a.avif", "a.tif", "a.bmp", "a.gif", "a.ppm"])
def test_common_formats_are_found_in_a_folder(tmp_path, name):
    Image.new("RGB", (31, 20), ORANGE).save(tmp_path / name, quality=100)
    (tmp_path / "notes.txt").touch()
    (tmp_path / "._a.png").touch()
    np.testing.assert_allclose(loaded(tmp_path), np.full((8, 8, 3), ORANGE), atol=2.01)


@pytest.mark.parametrize(
    ("mode", "stored", "expected"),
    [
        ("L", 100, (100, 100, 100)),
        ("1", 1, (255, 255, 255)),
        ("I;16", 100 * 257, (100, 100, 100)),
        ("F", 0.4, (102, 102, 102)),
        ("CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("RGBA", (255, 0, 0, 51), (51, 0, 204)),
        ("LA", (255, 0), (0, 0, 255)),
    ],
)
def test_every_mode_gives_its_colour_and_the_surround_shows_through(tmp_path, mode, stored, expected):
    Image.new(mode, (5, 5), stored).save(tmp_path / "a.tif")
    np.testing.assert_allclose(loaded(tmp_path)[3, 3], expected, atol=0.6)


def test_a_picture_is_upright_and_cropped_about_its_centre(tmp_path):
    upright = np.random.default_rng(0).integers(0, 256, (16, 8, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise to view it
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_allclose(loaded(tmp_path), upright[4:12], atol=1e-3)


def display_p3_profile():
    """sRGB's profile with Display P3's primaries, which Apple's profile gives under D50."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.2920, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, xyz in primaries.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(65536 * each) for each in xyz))
    return bytes(profile)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_applied(tmp_path, mode):
    image = Image.new("RGB", (4, 4), ORANGE).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(tmp_path / "a.png", icc_profile=display_p3_profile())
    both = {"apply_cctf_decoding": True, "apply_cctf_encoding": True}
    expected = 255 * colour.RGB_to_RGB(np.array(ORANGE) / 255, "Display P3", "sRGB", **both).clip(0, 1)
    assert np.abs(expected - ORANGE).max() > 10
    np.testing.assert_allclose(loaded(tmp_path)[0, 0], expected, atol=1.5)


@pytest.mark.parametrize("name", ["a.png", "a.heic"])
def test_an_unreadable_picture_is_named(tmp_path, name):
    (tmp_path / name).write_text("no picture")
    with pytest.raises(ProbeError, match=f"{name} cannot be read as a picture"):
        loaded(tmp_path)


def test_a_study_knows_its_pictures_by_their_bytes(command, tmp_path):
    for name, color in (("a", ORANGE), ("moved", ORANGE), ("other", (0, 0, 0))):
        Image.new("RGB", (4, 4), color).save(tmp_path / f"{name}.png")
    settings = ("encoder=baseline:cielab", "protocol.scene=image", "protocol.hues=0", f"out={tmp_path / 'out'}")
    first, moved, other = (command(*settings, f"protocol.image={tmp_path}/{x}.png") for x in ("a", "moved", "other"))
    assert (first.code, moved.code, other.code) == (0, 0, 2)
    assert "image is not the same there" in other.text
