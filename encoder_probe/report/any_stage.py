"""The figures that several stages on encoders have, and any cube as a NetCDF file."""

import json
from dataclasses import replace
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.errors import ProbeError
from encoder_probe.experiments import STAGES
from encoder_probe.experiments.robustness import section as robustness_section
from encoder_probe.experiments.thresholds import section as threshold_section
from encoder_probe.experiments.thresholds.cube import protocol_of, restored
from encoder_probe.plotting import Labels, given_name, styled
from encoder_probe.report.latex import to_latex
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stages.encoder_section import curve_table, draw_curves, draw_scenes
from encoder_probe.stages.examples import is_kept
from encoder_probe.stimuli.scenes import with_picture
from encoder_probe.store import upgrade
from encoder_probe.store.schema import with_plain_text


@styled
def plot_training_curves(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the scores of each run's checkpoints against their step, after the untrained control.

    It takes the cube of any stage on encoders but `layers`. `labels` names the runs.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/thresholds.zarr")
    >>> report.plot_training_curves(cube).axes[0].get_xlabel()
    'step'
    """
    stage = STAGES.get(upgrade.cube(cube).attrs["stage"])
    if not isinstance(stage, EncoderStage) or stage.scores is None:
        raise ProbeError("This needs the cube of a stage on encoders that has training curves.")
    cube = stage.schema.restore(cube)
    if (table := curve_table(cube, stage.scores(cube))).empty:
        raise ProbeError("This cube has no run with two or more checkpoints. Measure some with weights='run/*.ckpt'.")
    return draw_curves(table, labels=labels, fig=fig)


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
    shown = with_picture(colors, cube.get("picture", 0 * cube.chance).values.ravel() - protocol.seed, protocol)
    return draw_scenes(Path(out or ""), [(protocol, shown)], labels=labels, fig=fig)


def write_latex(cube: xr.Dataset, path: str | Path, *, labels: Labels = None) -> None:
    """Write the main table of a threshold or robustness cube, with intervals, chance, the ceiling and CIELAB.

    It needs the booktabs package. `labels` is as for the figures. A long table is a tabular for each page.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5])
    >>> report.write_latex(cube, "table.tex", labels={"baseline:oklab": "Oklab"})
    >>> "Oklab" in open("table.tex").read()
    True
    """
    has_variants = isinstance(cube, xr.Dataset) and "variant" in cube.dims
    table = (robustness_section if has_variants else threshold_section).main_table(cube)
    names = {name: own for name in table.frame.encoder if (own := given_name(name, labels))}
    form = replace(table.formats["encoder"], names={**table.formats["encoder"].names, **names})
    Path(path).write_text("\n".join(to_latex(replace(table, formats={**table.formats, "encoder": form}))))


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
    attributes = {key: json.dumps(each) if isinstance(each, dict | bool) else each for key, each in cube.attrs.items()}
    cube = cube.assign({name: each.astype("int16") for name, each in cube.items() if each.dtype == "uint8"})
    with_plain_text(cube.compute()).drop_encoding().assign_attrs(attributes).to_netcdf(path)
