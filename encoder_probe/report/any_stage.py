"""The scenes that encoders saw, and any cube as a NetCDF file."""

import json
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds.cube import protocol_of, restored
from encoder_probe.plotting import Labels, styled
from encoder_probe.sections.encoder import draw_scenes
from encoder_probe.sections.examples import is_kept
from encoder_probe.stimuli.scenes import with_picture
from encoder_probe.store.schema import with_plain_text


@styled
def plot_scenes(
    cube: xr.Dataset, out: str | Path | None = None, *, labels: Labels = None, fig: Figure | None = None
) -> Figure:
    """Draw a few references of a threshold cube as the encoders saw them.

    Your own pictures or scene need the study's `out`.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20], scene="disc")
    >>> report.plot_scenes(cube).axes[0].get_ylabel()
    'disc'
    """
    cube = restored(cube)
    protocol = protocol_of(cube)
    colors = cube.reference_srgb.values.reshape(-1, 3)
    if is_kept(protocol) and out is None:
        raise ProbeError("The study keeps the pictures. Give its folder as out.")
    pictures = cube.get("picture", 0 * cube.chance).values.ravel()  # one for each cell
    shown = with_picture(colors, pictures - protocol.seed, protocol)
    return draw_scenes(Path(out or ""), [(protocol, shown)], labels=labels, fig=fig)


def write_netcdf(cube: xr.Dataset, path: str | Path) -> None:
    """Write a cube, or a selection of one, as a NetCDF file. Its attribute `protocol` becomes JSON text.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import probe, report
    >>> report.write_netcdf(probe("baseline:oklab", hues=[0, 180], chromas=[5]), "cube.nc")
    >>> xarray.load_dataset("cube.nc").hue.attrs["units"]
    'degree'
    """
    attributes = dict(cube.attrs)
    for key, value in cube.attrs.items():
        if isinstance(value, dict | bool):
            attributes[key] = json.dumps(value)
    widened = {name: variable.astype("int16") for name, variable in cube.items() if variable.dtype == "uint8"}
    cube = with_plain_text(cube.assign(widened).compute())
    cube.drop_encoding().assign_attrs(attributes).to_netcdf(path)
