"""The report's section on fine-tuning."""

from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.experiments.plates import section as plates
from encoder_probe.plotting import COLUMN, Labels, color, finish_figure, new_axes, styled, text
from encoder_probe.stages.section import Section
from encoder_probe.stages.vlm_section import reply_commands
from encoder_probe.stats import answered, change_interval
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.files import read_json
from encoder_probe.store.study import Store
from encoder_probe.wording import with_interval


def before_and_after(answers: pd.DataFrame) -> pd.DataFrame:
    """Compare each adapter with its base model, on the questions that both answered."""
    tuned = answers[answers.tuned_from != ""]
    pairs = tuned.merge(
        answers, left_on=["tuned_from", "question"], right_on=["model", "question"], suffixes=("", "_before")
    )
    rows = []
    for (model, task), part in pairs.groupby(["tuned_from", "task"]):
        change = part.correct - part.correct_before
        means = (part.correct_before.mean(), part.correct.mean(), change.mean())
        rows.append((model, task, len(part), *means, *change_interval(change, part.group)))
    return pd.DataFrame(rows, columns=["model", "task", "questions", "before", "after", "change", "low", "high"])


def _losses(out: Path) -> dict[str, list[float]]:
    cube = open_cube(Store(out, "finetune").cube, ["adapter"])
    adapters = zip(cube.tuned_from.values, cube.adapter.values, strict=True)
    notes = {model: read_json(out / folder / "training.json") for model, folder in adapters if folder}
    return {model: training["losses"] for model, training in notes.items() if training}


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
    for index, (model, values) in enumerate(_losses(Path(out)).items()):
        series = pd.Series(values, range(1, len(values) + 1))
        axes.plot(series, color=color(index), alpha=0.25, linewidth=0.6)
        smooth = series.rolling(1 + len(values) // 30, min_periods=1, center=True).mean()
        axes.plot(smooth, color=color(index), label=text(model, labels))
    axes.set(xlabel="step", ylabel="loss on answer tokens", ylim=(0, None))
    return finish_figure(axes, 2, ax)


def summary(cube: xr.Dataset) -> pd.DataFrame:
    table = plates.summary(cube)
    return table.join(cube.adapter.to_series().rename("adapter, within out"), on="model") if len(table) else table


def finding(cube: xr.Dataset) -> str:
    if (changes := before_and_after(answered(cube))).empty:
        return plates.finding(cube)
    best = changes.sort_values("change").iloc[-1]
    change = with_interval(100 * best.change, 100 * best.low, 100 * best.high, 0)
    told = f"LoRA takes {best.model} from {best.before:.0%} to {best.after:.0%} on held-out plates"
    return f"{told} ({best.task}), a change of {change} percentage points."


def section(store: Store, cube: xr.Dataset) -> Section:
    changes = before_and_after(answered(cube))
    found = plates.plate_scores(store, cube, reply_commands(store, store.settings()), change=changes)
    if found.figures and _losses(store.out):
        found.figures["loss"] = plot_losses(store.out)
    found.finding = finding(cube)
    return found
