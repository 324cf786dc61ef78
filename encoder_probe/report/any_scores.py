"""The scores of a study or of any stage's cube: as a table, as a card, and as training curves."""

from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.errors import ProbeError
from encoder_probe.experiments import STAGES, Stage, find_stage, stages_in
from encoder_probe.experiments.thresholds.averages import as_threshold_cube
from encoder_probe.plotting import Labels, styled
from encoder_probe.report.card import Card, cards_of, for_paper, printable_parts
from encoder_probe.report.card_figure import draw_cards
from encoder_probe.report.curves import draw_curves
from encoder_probe.report.latex import to_latex
from encoder_probe.scores.table import curve_points, for_users, long_table
from encoder_probe.scores.verdict import Verdict
from encoder_probe.stages.judging import verdicts_of
from encoder_probe.store import upgrade
from encoder_probe.store.cubes import open_cube

Source = str | Path | xr.Dataset | xr.DataArray


def title_of(stage: Stage) -> str:
    return stage.title or stage.name.replace("_", " ").capitalize()


def stage_table(stage: Stage, verdicts: list[Verdict]) -> pd.DataFrame:
    """Make the stage's part of the long table, with what a card needs to place it."""
    return long_table(stage.name, verdicts).assign(title=title_of(stage), model_key=stage.model_key)


def _is_one_iou_a_cell(cube: xr.Dataset | xr.DataArray) -> bool:
    """Tell whether this is a threshold cube, one variant of a robustness cube, or IoUs that the user has averaged."""
    if isinstance(cube, xr.DataArray):
        return True
    is_users_stage = "stage_source" in cube.attrs
    has_several_ious = cube.attrs.get("stage") == "layers" or "variant" in cube.dims
    return "iou" in cube and not is_users_stage and not has_several_ious


def _with_stage(cube: xr.Dataset | xr.DataArray) -> tuple[Stage, xr.Dataset]:
    """Find a cube's stage, and give the cube back in the shape that the stage stores."""
    if _is_one_iou_a_cell(cube):
        return STAGES["thresholds"], as_threshold_cube(cube)
    assert isinstance(cube, xr.Dataset)
    if "protocol" not in cube.attrs:
        raise ProbeError("This cube has lost its attributes, which name its stage. Keep them with keep_attrs=True.")
    stage = find_stage(cube.attrs.get("stage_source") or upgrade.cube(cube).attrs["stage"])
    return stage, stage.schema.restore(cube)


def _cubes(source: Source) -> list[tuple[Stage, xr.Dataset]]:
    if isinstance(source, xr.Dataset | xr.DataArray):
        return [_with_stage(source)]
    if not isinstance(source, str | Path):
        raise ProbeError(f"This needs a study's folder or a cube, and not a {type(source).__name__}.")
    out = Path(source).expanduser()
    if out.suffix == ".zarr" and (out / "zarr.json").is_file():
        return [_with_stage(open_cube(out))]
    cubes = []
    for stage in stages_in(out):
        path = stage.store(out).cube
        if path.exists():
            cubes.append((stage, open_cube(path)))
    if not cubes:
        raise ProbeError(f"{out} has no cube. Give the out of a study that has finished rows.")
    return cubes


def _table(source: Source) -> pd.DataFrame:
    tables = [stage_table(stage, verdicts_of(stage, cube)) for stage, cube in _cubes(source)]
    with_rows = [table for table in tables if len(table)]
    return pd.concat(with_rows or tables, ignore_index=True)


def _cards(source: Source) -> list[Card]:
    cards = cards_of(_table(source))
    if not cards:
        raise ProbeError("There are no main scores here. A stage of your own declares them as its `scores`.")
    return cards


def scores(source: Source) -> pd.DataFrame:
    """List every score of a study, with its interval, who leads, and each model's gain over its control.

    Parameters
    ----------
    source
        A study's folder, or the cube of any stage.

    Returns
    -------
    pandas.DataFrame
        A row for each stage, score, and model or condition, with the best first.
        docs/guides/report.md lists the columns. A positive `gain` is always better.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe(["baseline:constant", "baseline:oklab"], hues=[0, 90, 180, 270], chromas=[20])
    >>> report.scores(cube)[["score", "model", "leads"]].values.tolist()
    [['mean IoU', 'baseline:oklab', True], ['mean IoU', 'baseline:constant', False]]
    """
    return for_users(_table(source))


@styled
def plot_card(source: Source, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the main scores of a study's folder or of a cube, with 95% intervals, chance, leaders and controls.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5])
    >>> report.plot_card(cube).axes[0].get_title()
    'mean IoU ↑'
    """
    return draw_cards(_cards(source), labels, fig)


def card_latex(cards: list[Card], labels: Labels = None) -> str:
    tabulars = []
    for part in printable_parts(cards):
        tabulars += to_latex(for_paper(part, labels))
    # The columns are set close, so that five scores fit across a page.
    return "\n".join(f"{{\\setlength{{\\tabcolsep}}{{3pt}}%\n{tabular}}}\n" for tabular in tabulars)


def write_latex(cube: Source, path: str | Path, *, labels: Labels = None) -> None:
    """Write the main scores of a study's folder or of a cube, with intervals, gains, chance and the leaders in bold.

    It needs the booktabs package. `labels` is as for the figures. A long or wide table is several tabulars.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5])
    >>> report.write_latex(cube, "table.tex", labels={"baseline:oklab": "Oklab"})
    >>> "Oklab" in open("table.tex").read()
    True
    """
    Path(path).write_text(card_latex(_cards(cube), labels))


@styled
def plot_training_curves(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the scores of each run's checkpoints against their step, after the control.

    It takes the cube of any stage on encoders. `labels` names the runs.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/thresholds.zarr")
    >>> report.plot_training_curves(cube).axes[0].get_xlabel()
    'step'
    """
    stage, cube = _with_stage(cube)
    verdicts = verdicts_of(stage, cube)
    points = curve_points(verdicts) if verdicts else pd.DataFrame()
    if points.empty:
        raise ProbeError("This cube has no run with two or more checkpoints. Measure some with weights='run/*.ckpt'.")
    return draw_curves(points, labels=labels, fig=fig)
