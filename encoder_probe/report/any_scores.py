"""The scores of a study or of any stage's cube: as a table, as a card, and as training curves."""

from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.errors import ProbeError
from encoder_probe.experiments import STAGES, Stage, find_stage, stages_in
from encoder_probe.experiments.thresholds.averages import as_threshold_cube
from encoder_probe.plotting import Labels, styled
from encoder_probe.report.card import Card, cards_of, draw_cards, for_paper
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
    """Tell a threshold cube, one variant of a robustness cube, or IoUs that the user has averaged."""
    if isinstance(cube, xr.DataArray):
        return True
    is_layers = cube.attrs.get("stage") == "layers"
    return "iou" in cube and "stage_source" not in cube.attrs and not is_layers and "variant" not in cube.dims


def _with_stage(cube: xr.Dataset | xr.DataArray) -> tuple[Stage, xr.Dataset]:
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
    paths = [(stage, stage.store(out).cube) for stage in stages_in(out)]
    if not (cubes := [(stage, open_cube(path)) for stage, path in paths if path.exists()]):
        raise ProbeError(f"{out} has no cube. Give the out of a study that has finished rows.")
    return cubes


def _table(source: Source) -> pd.DataFrame:
    tables = [stage_table(stage, verdicts_of(stage, cube)) for stage, cube in _cubes(source)]
    return pd.concat([each for each in tables if len(each)] or tables, ignore_index=True)


def _cards(source: Source) -> list[Card]:
    if not (cards := cards_of(_table(source))):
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
    pages = [page for card in cards for part in card.parts() for page in to_latex(for_paper(part, labels))]
    return "\n".join(f"{{\\setlength{{\\tabcolsep}}{{3pt}}%\n{page}}}\n" for page in pages)  # so that five scores fit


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
    verdicts = verdicts_of(*_with_stage(cube))
    if not verdicts or (points := curve_points(verdicts)).empty:
        raise ProbeError("This cube has no run with two or more checkpoints. Measure some with weights='run/*.ckpt'.")
    return draw_curves(points, labels=labels, fig=fig)
