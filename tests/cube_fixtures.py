"""Studies that are made once, for the tests of statistics, figures, the page and the manual."""

import shutil

import pytest
import xarray as xr

from encoder_probe.cli import main
from encoder_probe.experiments import STAGES
from encoder_probe.models.encoders import registry
from encoder_probe.runner.collecting import collect
from encoder_probe.search_example import write_catalogue
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.cubes import open_cube
from jobs.support.synthetic_study import write_study

ODD_NAMES = ["python:a:</script><img src=x onerror=alert(1)>", r"python:b:$\nosuchsymbol$ 'x' ${y} %&"]


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Sixty made-up encoders on all 72 cells."""
    out = tmp_path_factory.mktemp("study")
    write_study(out, [*registry.roster(), *ODD_NAMES, "hf:c", "hf:d", "hf:e"], Protocol())
    collect(STAGES["thresholds"], STAGES["thresholds"].store(out))
    return out


@pytest.fixture
def cube(study):
    return open_cube(study / "thresholds.zarr")


@pytest.fixture(scope="session")
def whole_study(made_once, tmp_path_factory, published, tiny_vlm):
    """A small study of every stage, as today's code makes it."""
    return made_once("whole_study", lambda out: run_every_stage(out, tmp_path_factory, published, tiny_vlm))


def run_every_stage(out, tmp_path_factory, published, tiny_vlm):
    import torch
    from tiny_clips import save_tiny_clip
    from toy_encoders import layered

    shutil.copytree(published, out / "colorbench-questions")
    for step in (1, 2):
        state = {key: value * step for key, value in layered().state_dict().items()}
        torch.save({"state_dict": state, "global_step": step}, out / f"step-{step}.pt")
    save_tiny_clip(clip := tmp_path_factory.mktemp("clip"))
    write_catalogue(shop := tmp_path_factory.mktemp("shop"), each=2)
    toy, vlm = "encoder=python:toy_encoders:layered", f"vlm=hf:{tiny_vlm}"
    both = (f"{toy},baseline:oklab", "input_size=16")
    cells = ("protocol.hues=[0,120,240]", "protocol.chromas=[5,20]", "protocol.samples=40")
    dots = [f"psychometric.{each}" for each in ("task=dots", "hues=[0]", "directions=2", "trials=8")]
    for settings in (
        (*both, *cells, f"weights={out}/step-*.pt", "label=run"),
        ("stage=robustness", *both, *cells, "robustness.scenes=[flat,disc]"),
        (
            "stage=compare",
            "encoder=python:pipelines:good,python:pipelines:bgr",
            "control=python:pipelines:good",
            both[1],
        ),
        ("stage=search", toy, "input_size=4", f"search.pictures={shop}/photos", f"search.labels={shop}/labels.csv"),
        ("stage=human", *both),
        ("stage=layers", *both, *cells),
        ("stage=confusions", *both, "confusions.steps=4"),
        ("stage=spatial", *both, "spatial.tests=[gabor_yv,masking_incoherent,matching]"),
        ("stage=discrimination", *both, "discrimination.hues=[0,180]", "discrimination.directions=3"),
        ("stage=roundtrip", "encoder=python:toy_encoders:tinting", "input_size=16", "roundtrip.steps=3"),
        ("stage=words", f"encoder=hf:{clip}", "weights=pretrained,untrained:1"),
        ("stage=naming", f"{vlm},baseline:oracle", "limit=11"),
        ("stage=colorbench", f"{vlm},baseline:oracle", "colorbench.families=lightness"),
        ("stage=plates", "vlm=baseline:oracle,baseline:random", "plates.size=12"),
        ("stage=finetune", vlm, "plates.size=12", "finetune.max_steps=2", "generation.max_tokens=30"),
        ("stage=psychometric", f"{vlm},baseline:oracle", *dots, "psychometric.trace=true"),
    ):
        arguments = [*settings, "device=cpu", "report=false", f"out={out}"]
        assert main.main(arguments, lambda tasks, _: [task.run_in_array() for task in tasks]) == 0


@pytest.fixture(scope="session")
def stage_cubes(whole_study):
    """Its cubes, as xarray opens them."""
    return {path.stem: xr.open_zarr(path, chunks=None) for path in whole_study.glob("*.zarr")}
