"""Removing, renaming and merging, in a study with encoder and VLM stages."""

import shutil
from contextlib import nullcontext, suppress
from pathlib import Path
from threading import Thread

import pytest
import toy_encoders
import xarray as xr
from report_commands import undo_command
from toy_encoders import SMALL, Toy

from encoder_probe import probe
from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.runner.finding_rows import Name
from encoder_probe.runner.housekeeping import remove_rows
from encoder_probe.store import changes
from encoder_probe.store.cubes import open_cube

SMOOTH, OTHER, MAP = (f"python:toy_encoders:{name}" for name in ("smooth", "other", "feature_map"))
CELLS = {"hues": [0, 200], "chromas": [5, 80], "samples": 60, "input_size": 4, "device": "cpu", "report": False}


def measure(models, out, **settings):
    probe(models, out=out, **CELLS | settings)
    probe(models, "confusions", out, steps=3, input_size=4, device="cpu", report=False)
    probe(models, "robustness", out, scenes=["flat", "texture"], untrained=False, **CELLS | settings)


@pytest.fixture(scope="module")
def made(made_once):
    def fill(folder):
        for name, models in (("both", [SMOOTH, OTHER]), ("first", [SMOOTH]), ("second", [OTHER])):
            measure(models, folder / name)

    return made_once("housekeeping", fill)


@pytest.fixture
def run(command, no_workers, made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "studies"))
    return lambda *settings: command(*settings, "report=false")


def cubes(out):
    return {path.name: open_cube(path) for path in Path(out).glob("*.zarr")}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, cube in expected.items():
        xr.testing.assert_identical(found[name], cube)


def contents(out):
    return {path: path.read_bytes() for path in Path(out).rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.mark.parametrize("has_parts", [True, False])
def test_a_removed_row_is_gone_from_every_stage_and_stays_gone(run, has_parts):
    if not has_parts:
        shutil.rmtree("both/parts"), shutil.rmtree("both/robustness")
    assert run("stage=remove", f"encoder={OTHER}", "out=both").code == 0
    assert run("stage=collect", "out=both").code == 0
    assert_same(cubes("both"), cubes("first"))
    shutil.rmtree("both/removed")
    assert not [path for path, content in contents("both").items() if b"encoders:other" in content]


@pytest.mark.parametrize("name", [OTHER, "*"])
def test_the_command_in_the_message_puts_removed_rows_back(run, name):
    before = cubes("both")
    outcome = run("stage=remove", f"encoder={name}", "out=both")
    assert all(f"Removed {OTHER} from {stage}" in outcome.text for stage in ("thresholds", "confusions", "robustness"))
    assert run(*undo_command(outcome)).code == 0
    assert_same({name: cube.sortby("encoder") for name, cube in cubes("both").items()}, before)


def test_every_encoder_is_not_a_vlm_and_removed_replies_come_back(run, published):
    shutil.copytree(published, "first/colorbench-questions")
    run("stage=colorbench", "vlm=baseline:oracle", "limit=12", "out=first")
    before = cubes("first")["colorbench.zarr"]
    assert run("stage=remove", "encoder=*", "out=first").code == 0
    assert_same(cubes("first"), {"colorbench.zarr": before})
    assert run("stage=remove", "encoder=baseline:oracle", "out=first").code == 2
    outcome = run("stage=remove", "vlm=*", "out=first")
    assert ("12 replies" in outcome.text, cubes("first")) == (True, {})
    assert run(*undo_command(outcome)).code == 0
    assert_same(cubes("first"), {"colorbench.zarr": before})


def test_a_model_and_a_label_must_be_of_one_row(run):
    before = contents("both")
    outcome = run("stage=remove", f"encoder={SMOOTH}", f"label={OTHER}", "out=both")
    assert (outcome.code, contents("both")) == (2, before)
    run("stage=rename", f"encoder={OTHER}", "label=b", "out=both")
    assert run("stage=remove", f"encoder={OTHER}", "label=b", "out=both").code == 0
    assert_same(cubes("both"), cubes("first"))


@pytest.mark.parametrize(("name", "left"), [("run[ab]", ["run?", "runa"]), ("run?", ["run[ab]", "runa"])])
def test_brackets_and_question_marks_are_no_pattern(run, name, left):
    probe(dict.fromkeys(["run[ab]", "runa", "run?"], SMOOTH), out="own", **CELLS)
    assert run("stage=remove", f"encoder={name}", "out=own").code == 0
    assert run("stage=remove", f"encoder={name}", "out=own").code == 2
    assert cubes("own")["thresholds.zarr"].encoder.values.tolist() == left


@pytest.mark.parametrize("has_locks", [True, False])
def test_of_two_changes_at_once_none_is_undone(run, monkeypatch, has_locks):
    """The first waits just before it commits, for as long as the second can get on."""
    write, outcomes = changes.write_json, {}

    def remove(label):
        with suppress(ProbeError):
            outcomes[label] = remove_rows(Path("both"), [Name("encoder", [ModelSpec.parse(label)])])

    def overtaken(*arguments):
        monkeypatch.setattr(changes, "write_json", write)
        second.start()
        second.join(1 if has_locks else None)
        write(*arguments)

    if not has_locks:
        monkeypatch.setattr(changes, "locked", nullcontext)
        monkeypatch.setattr(changes, "clear_scratch", lambda *_: None)
    second = Thread(target=remove, args=[OTHER])
    monkeypatch.setattr(changes, "write_json", overtaken)
    remove(SMOOTH)
    second.join()
    assert outcomes.keys() == ({SMOOTH, OTHER} if has_locks else {OTHER})
    assert_same(cubes("both"), {} if has_locks else cubes("first"))


def test_removing_the_last_row_leaves_no_cube_and_an_unknown_row_is_refused(run):
    refused = run("stage=remove", "encoder=python:toy_encoders:smoth", "out=first")
    assert (refused.code, f"Did you mean {SMOOTH}" in refused.text) == (2, True)
    assert (run("stage=remove", "encoder=python:*", "out=first").code, cubes("first")) == (0, {})


def test_a_renamed_row_keeps_its_numbers_and_resumes_under_its_new_label(run, monkeypatch):
    before = cubes("both")
    assert run("stage=rename", f"encoder={OTHER}", f"label={SMOOTH}", "out=both").code == 2
    assert run("stage=rename", f"encoder={OTHER}", "label=a=b (2)", "out=both").code == 0
    for name, cube in before.items():
        before[name] = cube.assign_coords(encoder=cube.encoder.where(cube.encoder != OTHER, "a=b (2)").variable)
    assert_same(cubes("both"), before)
    assert OTHER not in (status := run("stage=status", "out=both").text)
    assert status.count("2 done") == 3
    monkeypatch.setattr(Embedder, "embed", None)  # so that nothing can be measured
    measure({"a=b (2)": OTHER}, "both")
    assert_same(cubes("both"), before)


def test_a_labelled_row_with_several_readouts(run):
    probe(MAP, "robustness", "own", scenes=["flat"], readouts=["mean", "flatten"], label="a", **CELLS)
    before = cubes("own")["robustness.zarr"]
    assert run("stage=rename", "encoder=a", "label=b+mean", "out=own").code == 0
    after = cubes("own")["robustness.zarr"]
    assert after.encoder.values.tolist() == ["b+mean", "a@untrained"]
    assert (after.iou.values == before.iou.values).all()
    assert "2 done" in run("stage=status", "out=own").text


def test_merged_studies_equal_one_that_ran_both(run):
    sources = contents("second")
    assert run("stage=merge", "sources=[second,first,both]", "out=new").code == 0
    assert_same(cubes("new"), cubes("both"))
    assert (contents("second"), run("stage=status", "out=new").text.count("2 done")) == (sources, 3)


@pytest.mark.parametrize("fault", ["protocol", "weights", "code", "another stage"])
def test_a_refused_merge_changes_nothing(run, monkeypatch, fault):
    if fault != "protocol":
        monkeypatch.setattr(toy_encoders, "smooth", lambda: Toy(ripple=0.1, frequency=9) if fault == "code" else Toy(7))
    probe(SMOOTH, "layers" if fault == "another stage" else "thresholds", "odd", seed=int(fault == "protocol"), **CELLS)
    before = contents("first")
    outcome = run("stage=merge", "sources=second,odd", "out=first")
    assert (outcome.code, ("another protocol" if fault == "protocol" else "another model") in outcome.text) == (2, True)
    assert contents("first") == before


@pytest.mark.parametrize("step", ["write_json", "replacing", "replacing_folder"])
def test_an_interrupted_change_is_whole_or_not_at_all(run, monkeypatch, step):
    def stop(*_):
        raise KeyboardInterrupt

    before = cubes("both")
    with monkeypatch.context() as patch:
        patch.setattr(changes, step, stop)
        assert run("stage=rename", f"encoder={OTHER}", "label=new", "out=both").code == 130
    assert_same(cubes("both"), before)
    is_committed = step != "write_json"
    assert run("stage=status", "out=both").text.count(" new") == 3 * is_committed
    assert ["new" in cube.encoder for cube in cubes("both").values()] == [is_committed] * 3


def test_vlm_rows(run, published):
    def ask(name, out, *settings):
        return run("stage=colorbench", f"vlm=baseline:{name}", "limit=12", f"out={out}", *settings)

    shutil.copytree(published, "a/colorbench-questions")
    ask("oracle", "a")
    shutil.copytree("a", "b")
    ask("always_a", "b"), ask("oracle", "b", "limit=24")
    assert run("stage=merge", "sources=[a,b]", "out=first").code == 0
    assert run("stage=rename", "vlm=baseline:oracle", "label=truth", "out=first").code == 0
    assert open_cube(Path("first/colorbench.zarr")).correct.sel(model="truth").sum() == 24
    assert "1 of 1 already done" in ask("oracle", "first", "label=truth").text
    assert "vlm=baseline:oracle, not baseline:random" in ask("random", "first", "label=truth").text
    assert run("stage=remove", "vlm=truth", "out=first").code == 0
    assert open_cube(Path("first/colorbench.zarr")).model.values.tolist() == ["baseline:always_a"]


@pytest.mark.parametrize(
    "name", ["timm:resnet18.a1_inlk", "python:toy_encoders:smoth", "python:toy_encodrs:f", "hf:./fodler"]
)
def test_a_misspelt_model_fails_and_leaves_no_trace(run, name):
    outcome = run(f"encoder={name}", *SMALL, "input_size=null", "out=first")
    assert (outcome.code, f"failed   {name}: " in outcome.text) == (1, True)
    assert name not in run("stage=status", "out=first").text


@pytest.mark.slow
def test_the_report_keeps_nothing_of_a_removed_row(command, tmp_path):
    probe([SMOOTH, OTHER], out=tmp_path, **CELLS | {"report": True})
    assert command("stage=remove", f"encoder={OTHER}", f"out={tmp_path}", report=True).code == 0
    left = contents(tmp_path / "report")
    assert not [path for path, content in left.items() if "other" in path.name or OTHER.encode() in content]
    assert (tmp_path / "report" / "index.html") in left
