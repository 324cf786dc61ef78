import pytest

from encoder_probe.encoders import registry
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.study import Study
from encoder_probe.thresholds.protocol import Protocol
from encoder_probe.thresholds.stage import ThresholdStage
from jobs.synthetic_study import write_study

ODD_NAMES = ["python:a:</script><img src=x onerror=alert(1)>", r"python:b:$\nosuchsymbol$ 'x' ${y} %&"]


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Sixty made-up encoders on all 72 cells."""
    out = tmp_path_factory.mktemp("study")
    write_study(out, [*registry.roster(), *ODD_NAMES, "hf:c", "hf:d", "hf:e"], Protocol())
    ThresholdStage.collect(Study(out, "thresholds"))
    return out


@pytest.fixture
def cube(study):
    return open_cube(study / "thresholds.zarr")
