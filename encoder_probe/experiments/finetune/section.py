"""The report's section on fine-tuning."""

from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.experiments.plates import section as plates
from encoder_probe.plotting import COLUMN, Labels, finish_figure, model_style, new_axes, styled, text
from encoder_probe.sections.section import Section
from encoder_probe.sections.vlm import reply_commands
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.files import read_json
from encoder_probe.store.study import Store


def _losses(out: Path) -> dict[str, list[float]]:
    """Read each adapter's loss by step, under the label of its base model."""
    cube = open_cube(Store(out, "finetune").cube, ["adapter"])
    losses = {}
    for model, folder in zip(cube.tuned_from.values, cube.adapter.values, strict=True):
        if folder and (notes := read_json(out / folder / "training.json")):
            losses[model] = notes["losses"]
    return losses


@styled
def plot_losses(out: str | Path, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw the fine-tuning loss by step, with its running mean, for the study in `out`.

    Examples
    --------
    >>> from encoder_probe import report
    >>> report.plot_losses("outputs/study").axes[0].get_xlabel()
    'step'
    """
    axes = new_axes(COLUMN, 2.5, ax)
    for model, values in _losses(Path(out)).items():
        color = model_style(model)["color"]
        series = pd.Series(values, range(1, len(values) + 1))
        axes.plot(series, color=color, alpha=0.25, linewidth=0.6)
        smooth = series.rolling(1 + len(values) // 30, min_periods=1, center=True).mean()
        axes.plot(smooth, color=color, label=text(model, labels))
    axes.set(xlabel="step", ylabel="loss on answer tokens", ylim=(0, None))
    return finish_figure(axes, 2, ax)


def remarks(cube: xr.Dataset) -> str:
    remark = plates.remarks(cube)
    folders = [folder for folder in cube.adapter.values if folder]
    if not folders:
        return remark
    return f"{remark} The adapters, within out: {', '.join(folders)}.".lstrip()


def section(store: Store, cube: xr.Dataset) -> Section:
    section = plates.plate_scores(store, cube, reply_commands(store, store.settings()))
    if section.figures and _losses(store.out):
        section.figures["loss"] = plot_losses(store.out)
    return section
