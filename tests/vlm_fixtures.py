"""Question sets and a tiny VLM, made once for all the tests that ask questions."""

import shutil

import pytest

from encoder_probe.stimuli.colorbench.generate import write_question_set
from encoder_probe.stimuli.plates.generate import draw_plates, list_plates
from encoder_probe.stimuli.plates.questions import read_questions
from encoder_probe.store.cubes import open_cube


def as_graded_now(cube):
    """A cube from before 0.6, as collected today: its mode is text, and cut-off replies have no grades."""
    if "model" in cube.dims and "mode" not in cube.coords:
        cube = cube.assign_coords(mode=("model", ["text"] * cube.sizes["model"]))
    grades = (
        set(cube) - {"seconds", "input_tokens", "output_tokens", "cost", "schema_sent", "truncated"}
        if "truncated" in cube
        else ()
    )
    return cube.assign({name: cube[name].where(cube.truncated != 1) for name in grades})


@pytest.fixture(scope="session")
def published(made_once):
    return made_once("published", lambda folder: write_question_set(folder, seed=0, size=512))


@pytest.fixture
def out(tmp_path, published):
    """A study whose ColorBench questions are drawn already."""
    shutil.copytree(published, tmp_path / "out" / "colorbench-questions")
    return tmp_path / "out"


@pytest.fixture
def graded(command):
    def collect(out, stage="colorbench"):
        assert command("stage=collect", f"out={out}").code == 0
        return open_cube(out / f"{stage}.zarr")

    return collect


@pytest.fixture(scope="session")
def tiny_vlm(made_once):
    from tiny_vlm import save_tiny_vlm

    return made_once("tiny_vlm", save_tiny_vlm)


@pytest.fixture(scope="session")
def plates(made_once):
    def fill(folder):
        list_plates(folder, seed=0, size=40)
        draw_plates(folder, {question.entry["id"] for question in read_questions(folder, 1)})

    return made_once("plates", fill)


@pytest.fixture
def plate_study(tmp_path, plates):
    """A study whose 40 plates are made already."""
    shutil.copytree(plates, tmp_path / "study" / "plates-questions")
    return tmp_path / "study"
