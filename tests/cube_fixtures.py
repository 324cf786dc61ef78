"""A large threshold study, made once for the tests of statistics and of the page."""

import pytest

from encoder_probe.experiments import open_experiment
from encoder_probe.models.encoders import registry
from encoder_probe.runner.collecting import collect
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.cubes import open_cube
from jobs.synthetic_study import write_study

ODD_NAMES = ["python:a:</script><img src=x onerror=alert(1)>", r"python:b:$\nosuchsymbol$ 'x' ${y} %&"]


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Sixty made-up encoders on all 72 cells."""
    out = tmp_path_factory.mktemp("study")
    write_study(out, [*registry.roster(), *ODD_NAMES, "hf:c", "hf:d", "hf:e"], Protocol())
    collect(open_experiment(out, "thresholds"))
    return out


@pytest.fixture
def cube(study):
    return open_cube(study / "thresholds.zarr")
