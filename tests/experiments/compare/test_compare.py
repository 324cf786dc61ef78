"""stage=compare names planted faults, and no others."""

import shutil

import numpy as np
import pytest
import torch
import xarray as xr
from PIL import Image
from pipelines import MEAN, STD, Pipeline, before, bgr, blind_student, good, noisy, normalised
from scipy.spatial.distance import pdist
from torchvision.transforms.v2 import functional

from encoder_probe import ProbeError, probe, report
from encoder_probe.store.cubes import open_cube

SMALL = {"input_size": 32, "device": "cpu"}
GAINS = torch.tensor([1.15, 0.97, 0.88])[:, None, None]
# The fault, the pipeline's preprocessing, and the true strength.
PLANTED = {
    "bgr": ("channels", lambda x: normalised(x.flip(1)), 1),
    "bgr after": ("channels", lambda x: normalised(x).flip(1), 1),
    "rotated": ("channels", lambda x: normalised(x.roll(1, 1)), 1),
    "dull": ("saturation", lambda x: normalised(functional.adjust_saturation(x, 0.55)), 0.55),
    "vivid": ("saturation", lambda x: normalised(functional.adjust_saturation(x, 1.55)), 1.55),
    "dull after": ("saturation", lambda x: normalised(x).lerp(normalised(x).mean(1, keepdim=True), 0.9), 0.1),
    "squeezed": ("range", lambda x: normalised((16 + 219 * x) / 255), 1),
    "stretched": ("range", lambda x: normalised(((255 * x - 20) / 210).clamp(0, 1)), 1.27),
    "dark": ("gamma", lambda x: normalised(x.clamp(min=0) ** 1.8), 1.8),
    "light": ("gamma", lambda x: normalised(x.clamp(min=0) ** 0.7), 0.7),
    "raw": ("normalisation", lambda x: x, 1),
    "halves": ("normalisation", lambda x: 2 * x - 1, 1),
    "bytes": ("normalisation", lambda x: (255 * x - MEAN) / STD, 1),
    "warm": ("cast", lambda x: normalised((GAINS * x).clamp(0, 1)), 0.15),
}


def compared(rows, control=None, **settings):
    entries = [{"encoder": model, "label": label, "control": "good"} for label, model in rows.items()]
    return probe([{"encoder": control or good(), "label": "good"}, *entries], "compare", **SMALL, **settings)


def save_pictures(folder, count):
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    for number in range(count):
        blobs = Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8) // (1 + number % 3))
        blobs.resize((32, 32), Image.Resampling.BILINEAR).save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize("noise", [0, 0.01])
def test_each_planted_fault_is_named_with_its_strength(noise):
    cube = compared({label: Pipeline(prepare, noise) for label, (_, prepare, _) in PLANTED.items()})
    rows = cube.sel(encoder=list(PLANTED))
    assert dict(zip(PLANTED, rows.fault.values, strict=True)) == {label: each[0] for label, each in PLANTED.items()}
    np.testing.assert_allclose(rows.strength, [each[2] for each in PLANTED.values()], rtol=0.12, atol=0.03)
    assert cube.fault.sel(encoder="good").item() == ""


def test_harmless_changes_are_no_fault():
    in_8_bits, halved = good(), good().half().float()
    for weights in in_8_bits.parameters():
        step = weights.data.abs().max() / 127
        weights.data = (weights.data / step).round() * step
    rows = {"same": good(), "noisy": noisy(), "int8": in_8_bits, "half": halved, "other": Pipeline(seed=5)}
    rows["truncated"] = before(lambda images: (255 * images - 0.5) / 255)
    cube = compared(rows).sel(encoder=list(rows))
    assert set(cube.fault.values) == {"none"}
    assert cube.moved.sel(encoder="same") == 0
    assert cube.moved.sel(encoder="other") > 1


def test_colour_weight_and_the_move_equal_a_plain_computation(tmp_path):
    folder = save_pictures(tmp_path / "photos", 10)
    cube = compared({"bgr": bgr()}, pictures=folder)
    images = torch.stack([functional.pil_to_tensor(Image.open(path)) / 255 for path in sorted(folder.iterdir())])
    greys = functional.rgb_to_grayscale(images, 3)
    own, grey, changed = (
        torch.nn.functional.normalize(each).detach().numpy() for each in (good()(images), good()(greys), bgr()(images))
    )
    between = pdist(own).mean()
    weight = np.linalg.norm(own - grey, axis=1).mean() / between
    assert cube.color_weight.sel(encoder="good") == pytest.approx(weight, rel=1e-3)
    assert cube.moved.sel(encoder="bgr") == pytest.approx(np.linalg.norm(own - changed, axis=1).mean() / between, 1e-3)
    assert report.scores(cube).set_index("model").value["good"] == pytest.approx(weight, rel=1e-3)
    row = cube.sel(encoder="bgr")
    assert row.fault == "channels"
    np.testing.assert_allclose(row.seen_as, row.sent[..., ::-1], atol=1)


def test_a_student_in_another_space_has_a_colour_weight_and_no_diagnosis():
    cube = compared({"student": blind_student()})
    student = cube.sel(encoder="student")
    assert (student.fault.item(), bool(student.moved.isnull())) == ("none", True)
    assert student.color_weight < 0.3 * cube.color_weight.sel(encoder="good")
    assert report.scores(cube).set_index("model").gain_high["student"] < 0


@pytest.mark.parametrize("pictures", [0, 3, 39, 100])
def test_a_model_takes_at_most_a_thousand_passes(pictures, tmp_path):
    model = good()
    probe(model, "compare", **SMALL, **({"pictures": save_pictures(tmp_path, pictures)} if pictures else {}))
    assert 100 < model.images <= 1000


def test_a_control_that_refuses_values_beyond_srgb_is_shown_them_clipped():
    def strict(images):
        if images.min() < 0 or images.max() > 1:
            raise ValueError("not an image")
        return normalised(images)

    assert compared({"bgr": bgr()}, Pipeline(strict)).fault.sel(encoder="bgr") == "channels"


def test_a_row_that_is_added_later_is_compared_with_the_stored_control(tmp_path, command):
    probe(good(), "compare", tmp_path, label="good", report=False, **SMALL)
    cube = probe(bgr(), "compare", tmp_path, label="a later row", control="good", report=False, **SMALL)
    assert cube.fault.item() == "channels"
    stored = open_cube(tmp_path / "compare.zarr")
    assert stored.fault.values.tolist() == ["", "channels"]
    shutil.rmtree(tmp_path / "parts")
    assert command("stage=collect", f"out={tmp_path}").code == 0
    xr.testing.assert_equal(open_cube(tmp_path / "compare.zarr"), stored)
    assert command("stage=remove", "encoder=good", f"out={tmp_path}").code == 0
    assert open_cube(tmp_path / "compare.zarr").fault.values.tolist() == [""]


def test_the_report_opens_with_the_fault(tmp_path, browse):
    compared({"<b>bgr": bgr()}, out=tmp_path)
    overview = (tmp_path / "report/index.html").read_text().partition('<section id="compare">')[0]
    assert "&lt;b&gt;bgr has a fault (channels): it behaves as good does on images with red and blue" in overview
    pictures = browse(tmp_path, "compare").locator("#compare img")
    widths = pictures.evaluate_all("images => images.map(image => image.naturalWidth)")
    assert widths and min(widths) > 100


@pytest.mark.parametrize(("count", "told"), [(2, "3 different pictures or more"), (101, "takes 1 to 100")])
def test_too_few_or_too_many_pictures_are_refused(count, told, tmp_path):
    with pytest.raises(ProbeError, match=told):
        probe(good(), "compare", pictures=save_pictures(tmp_path, count))
