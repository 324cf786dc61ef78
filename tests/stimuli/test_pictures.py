import struct

import colour
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from encoder_probe import ProbeError
from encoder_probe.hashing import sha256
from encoder_probe.stimuli import pictures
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
        ("F", 102, (102, 102, 102)),
        ("I", 100, (100, 100, 100)),
        ("I", 100 * 257, (100, 100, 100)),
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


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
def test_a_picture_read_in_strips_is_what_pillow_makes_of_the_whole(tmp_path, monkeypatch, name, orientation):
    monkeypatch.setattr(pictures, "_STRIP_PIXELS", 300)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (37, 58, 3), np.uint8)).save(tmp_path / name, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / name))
    expected = [ImageOps.fit(each.convert("F"), (12, 9), Image.Resampling.BICUBIC) for each in upright.split()]
    np.testing.assert_allclose(loaded(tmp_path, (9, 12)), np.dstack(expected).clip(0, 255), atol=1e-3)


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


def in_srgb(linear, space):
    return 255 * colour.RGB_to_RGB(linear, space, "sRGB", "Bradford", apply_cctf_encoding=True).clip(0, 1)


def chunks(**contents):
    info = PngImagePlugin.PngInfo()
    for name, values in contents.items():
        info.add(name.encode(), values if isinstance(values, bytes) else struct.pack(f">{len(values)}I", *values))
    return {"pnginfo": info}


def camera(space, index):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: space, 0xA005: {1: index}}
    return {"exif": exif, "quality": 100, "subsampling": 0}


def profile_for(space):
    """Only its header tells what it is for."""
    profile = bytearray(display_p3_profile())
    profile[16:20] = space
    return {"icc_profile": bytes(profile)}


STORED = np.array(ORANGE) / 255
ADOBE = in_srgb(STORED ** (563 / 256), "Adobe RGB (1998)")
P3 = in_srgb(colour.cctf_decoding(STORED), "Display P3")
ADOBE_CHROMATICITIES = [31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000]
TAGGED = {
    "Adobe RGB in EXIF": ("jpg", camera(0xFFFF, "R03"), ADOBE),
    "Adobe RGB in a PNG's EXIF": ("png", camera(0xFFFF, "R03"), ADOBE),
    "sRGB in EXIF": ("jpg", camera(1, "R98"), ORANGE),
    "a profile before EXIF": ("jpg", camera(0xFFFF, "R03") | profile_for(b"RGB "), P3),
    "linear by gAMA": ("png", chunks(gAMA=[100000]), in_srgb(STORED, "sRGB")),
    "gamma 1.8": ("png", chunks(gAMA=[55556]), in_srgb(STORED**1.8, "sRGB")),
    "gamma 2.2 for sRGB": ("png", chunks(gAMA=[45455]), ORANGE),
    "sRGB before gAMA": ("png", chunks(gAMA=[100000], sRGB=b"\0"), ORANGE),
    "cHRM": ("png", chunks(gAMA=[45455], cHRM=ADOBE_CHROMATICITIES), ADOBE),
    "Display P3 by cICP": ("png", chunks(cICP=bytes([12, 13, 0, 1]), gAMA=[100000]), P3),
    "BT.2020 by cICP": (
        "png",
        chunks(cICP=bytes([9, 1, 0, 1])),
        in_srgb(colour.oetf_inverse(STORED, "ITU-R BT.709"), "ITU-R BT.2020"),
    ),
    "cICP before a profile": ("png", chunks(cICP=bytes([1, 13, 0, 1])) | profile_for(b"RGB "), ORANGE),
    "a leftover grey profile": ("jpg", camera(1, "R98") | profile_for(b"GRAY"), ORANGE),
    "a leftover CMYK profile": ("tif", profile_for(b"CMYK"), ORANGE),
}


@pytest.mark.parametrize("kind", TAGGED)
def test_a_picture_has_the_colours_that_its_tags_state(tmp_path, kind):
    suffix, options, expected = TAGGED[kind]
    Image.new("RGB", (8, 8), ORANGE).save(path := tmp_path / f"a.{suffix}", **options)
    np.testing.assert_allclose(loaded(path)[0, 0], expected, atol=2.5)
    np.testing.assert_array_equal(
        pictures.read_picture(Image.open(path), (8, 8), (0, 0, 1))[:, 0, 0] * 255, loaded(path)[0, 0]
    )


def test_an_avif_has_the_primaries_that_it_states(tmp_path):
    Image.new("RGB", (8, 8), ORANGE).save(path := tmp_path / "a.avif", quality=100)
    path.write_bytes(path.read_bytes().replace(b"colrnclx\0\1", b"colrnclx\0\14"))
    np.testing.assert_allclose(loaded(path)[0, 0], P3, atol=3)


def test_rows_measured_on_a_pictures_bare_numbers_are_not_mixed_with_rows_on_its_stated_colours(tmp_path):
    for name, options in (("plain.png", {}), ("linear.png", chunks(gAMA=[100000]))):
        Image.new("RGB", (8, 8), ORANGE).save(path := tmp_path / name, **options)
        assert (find_pictures([path])[0].sha256 == sha256(path.read_bytes())) == (name == "plain.png")


def test_what_cannot_be_converted_is_refused_by_name(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png", **chunks(cICP=bytes([9, 16, 0, 1])))
    Image.new("I", (8, 8), 10**6).save(tmp_path / "a.tif")
    Image.new("1", (16000, 16000)).save(tmp_path / "large.png")
    limit = Image.MAX_IMAGE_PIXELS
    for name, cause in (("a.png", "HDR"), ("a.tif", "which is white"), ("large.png", "256 megapixels.*limit is 250")):
        with pytest.raises(ProbeError, match=cause):
            loaded(tmp_path / name)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.slow
def test_a_phones_200_megapixels_are_read(tmp_path):
    Image.new("RGB", (16320, 12240), ORANGE).save(tmp_path / "a.jpg")
    np.testing.assert_allclose(loaded(tmp_path), np.full((8, 8, 3), ORANGE), atol=2.01)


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
