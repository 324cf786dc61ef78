"""The manual's experiment. test_slurm.py sends the same one through SLURM."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_encoders
import xarray as xr
from manual_examples import COMMANDS, MODULES
from report_commands import commands_of, undo_command
from toy_encoders import Toy

from encoder_probe import ProbeError, probe, report
from encoder_probe.extend import EncoderSettings, EncoderStage, Schema
from encoder_probe.store.cubes import open_cube

pytestmark = pytest.mark.usefixtures("no_workers", "own_code")
GREYS = ("stage=python:greys:STAGE", "steps=5", "input_size=2", "device=cpu")
SMOOTH = "encoder=python:toy_encoders:smooth"


def cube(out="out"):
    return open_cube(Path(out, "greys.zarr"))


def test_the_manuals_command_gives_the_lightness_of_each_grey(command, browse):
    assert len(MODULES["greys"].splitlines()) < 45
    settings = [each.replace("timm:resnet18.a1_in1k", "python:toy_encoders:smooth") for each in COMMANDS[-1]]
    outcome = command(*settings, report=True)
    assert outcome.code == 0
    assert re.search(r"In error in lightness .* scores [\d.]+ \(95% interval", outcome.text)
    errors = report.scores("outputs/greys").set_index("model").value
    assert errors["baseline:cielab"] == pytest.approx(0, abs=0.01)
    found = cube("outputs/greys")
    linear = np.where(found.level > 0.04045, ((found.level + 0.055) / 1.055) ** 2.4, found.level / 12.92)
    lightness = np.where(linear > 216 / 24389, 116 * np.cbrt(linear) - 16, linear * 24389 / 27)
    np.testing.assert_allclose(found.length.sel(encoder="baseline:cielab"), lightness, atol=0.01)
    assert (found.stage, found.length.long_name, found.sizes["level"]) == ("greys", "distance from black", 16)

    page = browse(Path("outputs/greys").absolute(), "greys")
    assert page.inner_text("#greys h2") == "Greys"
    label, end = page.locator("#greys_ends tbody td").all_text_contents()[:2]
    assert (label, float(end)) == ("baseline:cielab", pytest.approx(100, abs=0.01))
    assert page.locator("#greys img").count() == 1  # and no flat patches, since it may have drawn other images
    for each in commands_of(Path("outputs/greys")):
        assert command(*each).code == 0
    xr.testing.assert_equal(cube("outputs/again").length.sel(encoder=found.encoder), found.length)


def test_it_resumes_and_has_a_status(command, monkeypatch):
    def interrupt(toy, colors):
        if toy.passes >= 6:
            raise KeyboardInterrupt
        return colors

    toys = [Toy(), Toy(before=interrupt), Toy(), Toy()]
    monkeypatch.setattr(toy_encoders, "smooth", iter(toys).__next__)
    assert [command(*GREYS, SMOOTH, f"out={out}").code for out in "ab"] == [0, 130]
    assert "smooth: interrupted; 60% saved" in command("stage=status", "out=b").text
    assert [command(*GREYS, SMOOTH, "out=b").code for _ in range(2)] == [0, 0]
    assert "greys: 1 done" in command("stage=status", "out=b").text
    assert [toy.passes for toy in toys] == [10, 6, 4, 0]
    xr.testing.assert_identical(cube("a"), cube("b"))


def test_it_is_restored_renamed_removed_and_merged(command):
    command(*GREYS, f"{SMOOTH},baseline:srgb", "out=out")
    before = cube()
    shutil.rmtree("out/parts")
    assert command("stage=rename", "encoder=baseline:srgb", "label=plain", "out=out").code == 0
    removed = command("stage=remove", "encoder=*", "out=out")
    assert not Path("out/greys.zarr").exists()
    assert command(*undo_command(removed)).code == 0
    assert cube().encoder.values.tolist() == ["plain", "python:toy_encoders:smooth"]
    np.testing.assert_array_equal(cube().length, before.length)
    np.testing.assert_array_equal(cube().level, before.level)


@pytest.mark.parametrize(
    ("old", "new"),
    [("[[0, 0, 0],", "[[0, 0, 0.01],"), ("= embedder.chords", "= 2 * embedder.chords"), ("(0, 1,", "(0, 0.99,")],
)
def test_a_study_knows_it_by_what_it_draws_and_measures(command, own_code, old, new):
    assert command(*GREYS, SMOOTH, "out=out").code == 0
    own_code("greys", "def measure", "# moved\ndef measure", to="moved")
    assert "already done" in command(*GREYS, "stage=python:moved:STAGE", SMOOTH, "out=out").text
    own_code("greys", old, new)
    outcome = command(*GREYS, "encoder=baseline:srgb", "out=out")
    assert (outcome.code, "the stage does not draw or measure" in outcome.text, cube().encoder.size) == (2, True, 1)


def test_without_its_code_the_other_stages_are_reported_and_nothing_is_changed(command):
    command(*GREYS, SMOOTH, "out=out")
    command("encoder=baseline:srgb", "protocol.hues=0", "protocol.samples=20", "out=out")
    Path("greys.py").unlink()
    del sys.modules["greys"]
    outcome = command("stage=status", "out=out")
    assert (outcome.code, "The stage greys is left out" in outcome.text, "1 done" in outcome.text) == (0, True, True)
    assert (
        command("stage=merge", "sources=out", "out=copy").code == command("stage=remove", SMOOTH, "out=out").code == 2
    )


@pytest.mark.parametrize(
    ("old", "new", "setting", "message"),
    [
        ("", "", "steps=1", "steps: Input should be greater than or equal to 2"),
        ("", "", "step=3", "Did you mean steps"),
        ("", "", "solver=exact", "does not use solver"),
        ("", "", "stage=python:greys:SCHEMA", "must name an EncoderStage"),
        ("", "", "stage=python:gray:STAGE", "Cannot import gray"),
        ('Stage("greys"', 'Stage("human"', "", "needs a name of its own"),
        ("Field(8, ", "Field(", "", "needs a default"),
        ('setdefault("level"', 'setdefault("levels"', "", "do not fit its schema"),
        ("[[0, 0, 0],", "[[0, 0, 1 / 0],", "", "ZeroDivisionError"),
    ],
)
def test_a_fault_is_named_before_anything_is_written(command, own_code, old, new, setting, message):
    own_code("greys", old, new)
    outcome = command(*GREYS, SMOOTH, *filter(None, [setting]), "out=out")
    assert (outcome.code, message in outcome.text, Path("out").exists()) == (2, True, False), outcome.text


def test_probe_takes_the_stage_itself_or_its_name():
    import greys

    by_value, by_name = (probe("baseline:srgb", stage=each, steps=3) for each in (greys.STAGE, "python:greys:STAGE"))
    xr.testing.assert_identical(by_value, by_name)
    np.testing.assert_allclose(by_value.length[0], np.sqrt(3) * np.array([0, 0.5, 1]))


def test_a_change_that_the_trial_misses_shows_in_the_source(command, own_code):
    assert command(*GREYS, SMOOTH, "out=out").code == 0
    own_code("greys", "    level = arrays", '    """Only words."""\n\n    level   = arrays')
    assert "already done" in command(*GREYS, SMOOTH, "out=out").text
    own_code("greys", "= embedder.chords", "= (1 + (step > 100)) * embedder.chords")
    outcome = command(*GREYS, SMOOTH, "out=out")
    assert (outcome.code, "the stage's code has changed" in outcome.text) == (2, True)


def summing(embedder, settings, arrays):
    """It counts a step before it has added it, which is right as long as only a yield saves."""
    arrays.setdefault("total", np.zeros(1))
    arrays.setdefault("done", np.zeros(1))
    while arrays["done"][0] < 4:
        arrays["done"] += 1
        arrays["total"] += embedder.chords([[0, 0, 0], [arrays["done"][0] / 4] * 3])
        yield arrays["done"][0] / 4


SUMS = Schema(total=("one", "encoder"), done=("one", "encoder"))
SUMMING = EncoderStage("summing", EncoderSettings, SUMS, measure=summing)


def test_an_interrupt_keeps_the_arrays_of_the_last_yield(command, monkeypatch):
    def interrupt(toy, colors):
        if toy.passes >= 4:
            raise KeyboardInterrupt
        return colors

    monkeypatch.setattr(toy_encoders, "smooth", iter([Toy(), Toy(before=interrupt), Toy()]).__next__)
    settings = (f"stage=python:{__name__}:SUMMING", SMOOTH, "input_size=2")
    assert [command(*settings, f"out={out}").code for out in "abb"] == [0, 130, 0]
    xr.testing.assert_equal(*(open_cube(Path(out, "summing.zarr")).total for out in "ab"))


def test_a_row_is_added_along_its_own_dimension():
    for name in ("baseline:srgb", "baseline:cielab"):
        probe(name, stage=SUMMING, out="out", report=False)
    total = xr.open_zarr("out/summing.zarr").total
    assert total.shape == (1, 2)
    assert total[0, 0] == pytest.approx(2.5 * np.sqrt(3))


def test_a_colour_space_gets_no_images():
    def measure(embedder, settings, arrays):
        images = torch.ones(1, 3, *embedder.encoder.size)
        arrays["total"] = arrays["done"] = embedder.embed_images(images).sum(dim=1).numpy()
        yield 1

    with pytest.raises(ProbeError, match="A colour space takes colours"):
        probe("baseline:cielab", stage=EncoderStage("whites", EncoderSettings, SUMS, measure=measure))
