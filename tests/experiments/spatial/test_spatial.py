import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from torch import nn

from encoder_probe import ProbeError, probe
from encoder_probe.experiments.spatial import TESTS, analysis, measure
from encoder_probe.models.encoders.backends import python_backend
from encoder_probe.models.encoders.base import Normalisation
from encoder_probe.stimuli.spatial.conditions import Pattern, PatternScene, conditions, example
from encoder_probe.store.cubes import open_cube

# An independent script's, from the published protocol with float64 cosines.
PIXELS = [0.4790, 0.4597, 0.5302, 0.6580, 0.4252, 0.9253, 0.5034, 0.6782, 0.2655]
FEW = ["masking_coherent", "masking_incoherent"]


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 8, 8), nn.Tanh(), nn.Conv2d(8, 64, 3), nn.Tanh(), nn.Conv2d(64, 64, 2), nn.Flatten()
    )


@pytest.fixture(scope="module")
def pixels():
    return probe("baseline:pixels", stage="spatial", normalise=False)


def test_raw_pixels_give_the_protocols_scores(pixels):
    assert pixels.score.sel(test=list(TESTS)).values[0] == pytest.approx(PIXELS, abs=0.0005)
    assert ((pixels.score_low < pixels.score) & (pixels.score < pixels.score_high)).all()
    assert pixels.score.values[0] == pytest.approx(analysis.published().loc["no_encoder"].values, abs=0.03)


def test_the_protocols_check_values():
    assert Pattern("noise", 0, 12).draw((224, 224))[0, 0] == pytest.approx(0.894388, abs=1e-6)
    assert example(conditions(("noise_ach",))[0], 0, (2, 2))[0, 0, 0] == pytest.approx(0.537099, abs=1e-6)


def test_the_human_and_published_values_are_the_sources(reference):
    human, ours = pd.read_csv(reference / "spatial_human.csv"), conditions(tuple(TESTS))
    np.testing.assert_allclose([(each.x, each.level, each.human) for each in ours], human.iloc[:, 1:], rtol=1e-5)
    theirs = pd.read_csv(reference / "spatial_scores.csv").set_index(["model", "test"]).score
    assert analysis.published().stack().to_dict() == theirs.to_dict()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_batch_on_the_device_is_the_float64_image_and_another_size_keeps_the_scale(device):
    shown = conditions(tuple(TESTS))[::23]
    scene = PatternScene(shown)
    codes = torch.from_numpy(scene.codes(np.arange(len(shown)), 0.2)).to(device)
    images, smaller = (scene(codes, size).cpu().permute(0, 2, 3, 1).numpy() for size in ((224, 224), (96, 128)))
    np.testing.assert_allclose(images, [example(each, 0.2, (224, 224)) for each in shown], atol=2e-6)
    noiseless = ["noise" not in (each.mask.kind, each.target.kind) for each in shown]
    np.testing.assert_allclose(smaller[noiseless], images[noiseless, 64:-64, 48:-48], atol=2e-6)


@pytest.mark.parametrize(("gain", "expected"), [(1, 0.01), (30, 0.01 / 30**2), (0.3, 0.01 / 0.09), (0.01, np.inf)])
def test_a_threshold_is_measured_where_the_response_is_not_linear(gain, expected):
    def distance(contrast):
        return gain * np.sqrt(contrast)

    known, probes = {each: distance(each) for each in np.geomspace(0.005, 0.02, 10)}, {0: {}}
    while True:
        try:
            found = measure.threshold_contrast(known, probes, 0, 0.1, 1)
            break
        except measure.Needs as need:
            probes[0][need.wanted[1]] = distance(need.wanted[1])
    assert found == pytest.approx(expected, rel=0.01)


def test_people_are_band_pass_for_luminance_and_low_pass_for_colour_and_pixels_are_flat(pixels):
    people, flat = analysis.tunings(pixels).values[:, 1:].tolist()
    assert (people, flat) == (["band-pass", "low-pass", "low-pass", True], ["flat", "flat", "flat", False])


def test_distances_are_angles_with_or_without_the_encoders_normalisation(monkeypatch):
    adapt, normalise = python_backend.adapt, Normalisation.of((32, 32), [0.4] * 3, [0.2] * 3)

    def normalising(*given):
        (encoder := adapt(*given)).normalise = normalise
        return encoder

    monkeypatch.setattr(python_backend, "adapt", normalising)
    model, condition = network(), conditions(("masking_coherent",))[3]
    images = torch.tensor(np.stack([example(condition, c, (32, 32)) for c in (0, 2 * condition.human)])).permute(
        0, 3, 1, 2
    )
    for setting, shown in ((True, (images - 0.4) / 0.2), (False, images)):
        cube = probe(
            model, stage="spatial", tests="masking_coherent", normalise=setting, input_size=32, precision="fp32"
        )
        angle = torch.cosine_similarity(*network().double()(shown), dim=0).arccos().item()
        assert cube.distance.values[0, 3, -1] == pytest.approx(angle / np.pi, rel=1e-3)
        assert (cube.encoder.size, cube.field_degrees.item()) == (1, 32 / 60)


def test_half_precision_is_accepted_and_runs_in_fp32():
    exact, half = (
        probe(network(), stage="spatial", tests=FEW, input_size=32, precision=each) for each in ("fp32", "fp16")
    )
    assert (half.precision.item(), half.precision_setting.item()) == ("fp32", "fp16")
    np.testing.assert_array_equal(half.distance, exact.distance)


@pytest.mark.parametrize("stop_at", [3, 14])
def test_an_interrupted_run_repeats_no_pass(tmp_path, monkeypatch, stop_at):
    settings = {"stage": "spatial", "tests": ["masking_incoherent", "matching"], "input_size": 32, "report": False}
    draw, shown = PatternScene.__call__, []

    def counting(scene, codes, size):
        if size == (32, 32):  # and not for raw pixels
            if len(shown) + 1 == stop_at and settings.get("out"):
                shown.append([])
                raise KeyboardInterrupt
            shown.append([tuple(code) for code in codes.tolist() if code[1]])  # a reference has no contrast
        return draw(scene, codes, size)

    monkeypatch.setattr(PatternScene, "__call__", counting)
    calm = probe(network(), batch_size=32, **settings)
    shown.clear()
    settings["out"] = tmp_path
    with pytest.raises(KeyboardInterrupt):
        probe(network(), batch_size=32, **settings)
    xr.testing.assert_allclose(probe(network(), batch_size=32, **settings).score, calm.score, atol=1e-3)
    passes = [each for batch in shown for each in batch]
    assert len(passes) == len(set(passes)) > 200


def test_the_command_adds_raw_pixels_and_the_report_compares_with_thresholds(command, no_workers, tmp_path, browse):
    models = ("encoder=python:toy_encoders:layered,baseline:srgb", "weights=pretrained,untrained:1", "input_size=16")
    settings = ("stage=spatial", "spatial.tests=[masking_coherent]", "spatial.normalise=false", f"out={tmp_path}")
    assert command(*models, *settings, report=True).code == 0
    cube = open_cube(tmp_path / "spatial.zarr")
    assert cube.pixel_score.item() == cube.score.sel(encoder="baseline:pixels").item()
    page = browse(tmp_path, "spatial")
    assert page.locator("#spatial_published tbody tr").count() == 45
    assert page.locator("#spatial .card td .gain").count() == 1
    assert "a field of another size" in page.inner_text("#spatial")


def test_agreement_with_thresholds_is_a_rank_correlation_in_which_a_lower_error_is_better():
    scores = xr.DataArray(
        [[0.1, 0.4], [0.2, 0.3], [0.4, 0.2], [0.3, 0.1]], {"encoder": list("abcd"), "test": ["area", "matching"]}
    )
    cube = xr.Dataset({"score": scores, "paradigm": ("encoder", ["unknown"] * 4)})
    assert analysis.agreement(cube, pd.Series([1, 2, 3, 4], list("abcd"))).spearman.tolist() == pytest.approx([0.8, 1])


def test_each_baseline_is_refused_where_it_means_nothing():
    for encoder, stage in (("baseline:srgb", "spatial"), ("baseline:pixels", "thresholds")):
        with pytest.raises(ProbeError, match="baseline:pixels"):
            probe(encoder, stage=stage)
