"""Resuming, with each task run in this process as an array task would be."""

import shutil

import pytest
import toy_encoders
import xarray as xr
from toy_encoders import SMALL, Toy

from encoder_probe.stages import measuring
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.results import RESULT
from encoder_probe.store.study import Store

SMOOTH = "python:toy_encoders:smooth"


@pytest.fixture
def sweep(command, tmp_path):
    def run(*settings, encoder=SMOOTH, out=tmp_path / "out"):
        arguments = (f"encoder={encoder}", *SMALL, *settings, f"out={out}")
        plan = command("--plan", *arguments)
        if plan.code:
            return plan
        return command("array_task=0", *arguments)

    return run


@pytest.fixture
def collect(command, tmp_path):
    def run(out=tmp_path / "out"):
        assert command("stage=collect", f"out={out}").code == 0
        return open_cube(out / "thresholds.zarr")

    return run


@pytest.mark.parametrize("solver", ["exact", "adaptive"])
def test_an_interrupted_encoder_does_only_what_is_left(sweep, collect, command, tmp_path, monkeypatch, solver):
    def interrupt(toy, colors):
        if toy.passes >= 40:
            raise KeyboardInterrupt
        return colors

    toys = [Toy(), Toy(before=interrupt), Toy(), Toy()]
    monkeypatch.setattr(toy_encoders, "smooth", iter(toys).__next__)
    settings = (f"solver={solver}", "batch_size=8")
    sweep(*settings, out=tmp_path / "calm")
    assert sweep(*settings).code == 130
    assert "interrupted" in command("stage=status", f"out={tmp_path / 'out'}").text
    assert "Nothing in" in command("stage=collect", f"out={tmp_path / 'out'}").text
    assert sweep(*settings).code == 0
    references_again = 4 if solver == "exact" else 0
    assert toys[1].passes + toys[2].passes == toys[0].passes + references_again
    xr.testing.assert_identical(collect(), collect(tmp_path / "calm"))
    assert (sweep(*settings).code, toys[3].passes) == (0, 0)


@pytest.mark.parametrize(("upgraded", "note"), [("encoder_probe", "resuming"), ("torch", "starting again")])
def test_a_checkpoint_outlives_our_own_upgrade_but_not_a_librarys(sweep, collect, monkeypatch, upgraded, note):
    def interrupt(toy, colors):
        if toy.passes:
            raise KeyboardInterrupt
        return colors

    monkeypatch.setattr(toy_encoders, "smooth", iter([Toy(before=interrupt), Toy()]).__next__)
    monkeypatch.setattr(measuring, "version", lambda name: "1")
    assert sweep().code == 130
    monkeypatch.setattr(measuring, "version", lambda name: "2" if name == upgraded else "1")
    assert note in sweep().text
    assert f"{upgraded} 2" in collect().versions.item()


@pytest.mark.parametrize(("device", "note"), [("cuda (A100 80GB PCIe)", "resuming"), ("cpu", "starting again")])
def test_a_checkpoint_goes_on_with_another_gpu_and_not_with_a_cpu(sweep, monkeypatch, device, note):
    def interrupt(toy, colors):
        if toy.passes >= 40:
            raise KeyboardInterrupt
        return colors

    monkeypatch.setattr(toy_encoders, "smooth", iter([Toy(before=interrupt), Toy()]).__next__)
    monkeypatch.setattr(measuring, "device_name", lambda _: "cuda (A100-SXM4-40GB)")
    assert sweep("batch_size=8").code == 130
    monkeypatch.setattr(measuring, "device_name", lambda _: device)
    assert note in sweep().text


@pytest.mark.parametrize(
    ("setting", "message"), [("solver=adaptive", "solver=exact"), ("precision=bf16", "precision=fp32")]
)
def test_other_settings_need_redo(sweep, collect, setting, message):
    sweep()
    refused = sweep(setting)
    assert refused.code == 2
    assert f"with {message}, not" in refused.text
    assert sweep(setting, "redo=true").code == 0
    key, value = setting.split("=")
    assert collect()[key].item() == value


def test_the_cube_alone_keeps_a_study_whole(sweep, collect, tmp_path):
    sweep()
    before = collect()
    shutil.rmtree(tmp_path / "out" / "parts")
    assert "another protocol" in sweep("protocol.seed=3").text
    sweep(encoder="baseline:srgb")
    xr.testing.assert_identical(collect().sel(encoder=[SMOOTH]), before)
    Store(tmp_path / "out", "thresholds").file(SMOOTH, RESULT).write_bytes(b"PK")
    xr.testing.assert_identical(collect().sel(encoder=[SMOOTH]), before)


def test_a_cube_left_open_still_reads_true_after_another_collect(sweep, collect, tmp_path):
    sweep()
    before = collect()
    lazy = xr.open_zarr(tmp_path / "out" / "thresholds.zarr", chunks=None)
    sweep(encoder="baseline:constant")  # sorts before the first
    assert collect().sizes["encoder"] == 2
    for name in ("miou", "distance"):
        assert (lazy[name].values == before[name].values).all()
