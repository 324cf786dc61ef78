"""`out` as the user's own folder, as a read-only one, and as typed."""

import importlib
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import xarray as xr
import yaml

pytestmark = pytest.mark.usefixtures("no_workers")
BASELINE = ("encoder=baseline:srgb", "protocol.hues=0", "protocol.chromas=5", "protocol.samples=20")
PLATES = ("stage=plates", "plates.size=5")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        (BASELINE, "report/index.html"),
        (BASELINE, "report/figures/ranking.png"),
        (BASELINE, "report"),
        (BASELINE, "thresholds.zarr/notes.txt"),
        (BASELINE, "thresholds.zarr"),
        (PLATES, "plates-questions/mine.txt"),
        (PLATES, "plates-questions/manifest.json"),
        (PLATES, "plates-benchmarks.json"),
        (("stage=colorbench", "vlm=baselines"), "colorbench-questions/.hidden"),
        (("stage=human", "encoder=baseline:srgb"), "human-own-pairs.json"),
    ],
)
def test_a_users_file_in_our_way_is_named_and_nothing_is_written(command, tmp_path, settings, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("[1]")
    outcome = command(*settings, f"out={tmp_path}", report=True)
    assert (outcome.code, name.partition("/")[0] in outcome.text) == (2, True)
    assert contents(tmp_path) == {tmp_path / name: b"[1]"}


def test_what_the_user_adds_later_is_not_replaced_either(command, tmp_path):
    assert command(*BASELINE, "array_task=0", f"out={tmp_path}").code == 0
    xr.Dataset({"mine": ("encoder", [1])}, {"encoder": [0]}).to_zarr(tmp_path / "thresholds.zarr", consolidated=False)
    before = contents(tmp_path)
    assert "not written by encoder_probe" in command("stage=collect", f"out={tmp_path}").text
    assert contents(tmp_path) == before

    (tmp_path / "thresholds.zarr").rename(tmp_path / "mine.zarr")
    (tmp_path / "report").mkdir()
    for name in ("report/index.html", ".thresholds.zarr.draft.tmp"):
        (tmp_path / name).write_text("mine")
    assert command("stage=collect", f"out={tmp_path}", report=True).code == 2
    assert [(tmp_path / x).read_text() for x in ("report/index.html", ".thresholds.zarr.draft.tmp")] == ["mine"] * 2


def test_our_own_damaged_cube_is_built_again(command, tmp_path):
    assert command(*BASELINE, f"out={tmp_path}").code == 0
    (tmp_path / "thresholds.zarr" / "zarr.json").write_text("{")
    assert command("stage=collect", f"out={tmp_path}").code == 0
    assert xr.open_zarr(tmp_path / "thresholds.zarr", chunks=None).miou.size == 1


@contextmanager
def read_only(folder):
    """Permissions do not bind root, who therefore becomes nobody."""
    user = os.geteuid()
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o555)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_study_gives_its_status_and_names_the_cause_otherwise(command):
    with tempfile.TemporaryDirectory() as name:
        out = f"out={name}"
        assert command(*BASELINE, out).code == command("stage=status", out).code == 0
        importlib.import_module("encoder_probe.report.page")  # which nobody may be unable to read
        with read_only(Path(name)):
            assert "1 done" in command("stage=status", out).text
            assert xr.open_zarr(f"{name}/thresholds.zarr", chunks=None).load().miou.size == 1
            for settings in (BASELINE, (*BASELINE, "array_task=0"), ("stage=collect",), ("stage=report",)):
                outcome = command(*settings, out, report=True)
                assert (outcome.code, f"{name} is read-only" in outcome.text) == (2, True)


@pytest.mark.parametrize("name", ["1.10", "2025_12_25", "007", "1e3", "true", "+1", "nan", "a.b"])
def test_a_path_stays_as_typed(command, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert command(*BASELINE, "--plan", f"out={name}").code == 0
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_so_do_the_items_of_lists_and_sweeps(command, tmp_path, monkeypatch):
    given = ("layers.names=[0.10, 1.1,'2.20']", "plates.ratings=[01,02]", "human.pairs=null", "protocol.seed=10")
    found = yaml.safe_load(command("--cfg", "job", *given, "out=s${protocol.seed}").text)
    assert (found["layers"]["names"], found["plates"]["ratings"]) == (["0.10", "1.1", "2.20"], ["01", "02"])
    assert (found["human"]["pairs"], found["out"]) == (None, "s10")
    monkeypatch.chdir(tmp_path)
    assert command(*BASELINE, "--plan", "out=1.1,1.10").code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.1", "1.10"]
