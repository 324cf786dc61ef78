"""What a paper needs to name: the versions, the weights, and the work that each stage builds on."""

from importlib import resources
from importlib.metadata import version

import xarray as xr
import yaml

_LIBRARIES = ("numpy", "scipy", "xarray", "colour-science", "matplotlib")


def own_versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in ("encoder_probe", *_LIBRARIES))


def own_citation() -> str:
    title = "encoder_probe: psychophysics experiments that measure how vision models see colour"
    return f"The encoder_probe project, “{title}”, software, version {version('encoder_probe')}"


def to_cite(stage: str) -> list[str]:
    sources = yaml.safe_load((resources.files("encoder_probe.report") / "assets/sources.yaml").read_bytes())
    return [source for source, stages in sources.items() if stage in stages]


def model_versions(cube: xr.Dataset, row: str) -> list[list[str]]:
    """List each model with the revision of its weights, or the name that its server gave, and its libraries."""

    def texts(name: str) -> list[str]:
        return cube[name].values.astype(object).tolist() if name in cube else [""] * cube.sizes[row]

    rows = []
    columns = [texts(name) for name in (row, "revision", "served_model", "versions")]
    for label, revision, served_model, libraries in zip(*columns, strict=True):
        if revision or served_model:
            rows.append([label, revision or served_model, libraries])
    return rows
