"""A study's roster rows beside the scores that Ehab et al. published for them.

docs/experiments/audit.md says how they differ.
"""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds.statistics import Cube, Ranking
from encoder_probe.plotting import COLUMN, Labels, finish_figure, interval_line, model_style, new_axes, styled, text
from encoder_probe.scores.stats import MIN_RANKED, rank_correlation
from encoder_probe.wording import count, with_interval

_MOST_NAMED = 8


def beside_published(cube: Cube) -> pd.DataFrame:
    """List the rows that have a published score. Runs of a group are taken singly."""
    table = Ranking.of(cube).ungrouped.leaderboard.rename(columns={"published_miou_other_protocol": "published"})
    table = table.astype({"published": float}).dropna(subset=["published", "miou"])
    return table[["encoder", "miou", "low", "high", "published"]]


def agreement(table: pd.DataFrame) -> str:
    """Give a sentence on how well our scores and the published ones agree, for a table from `beside_published`."""
    if len(table) < MIN_RANKED:
        return f"A rank correlation needs {MIN_RANKED} encoders with a published score."
    ends = rank_correlation(table.miou.to_numpy(), table.published.to_numpy())
    return f"Over {count(len(table), 'encoder')}, Spearman's ρ is {with_interval(*ends, digits=2)}."


@styled
def plot_published(cube: Cube, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw the mIoU of the roster's encoders against their published scores, with the rank correlation.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", protocol="published", hues=[0, 120, 240], chromas=[5, 20])
    >>> cube = cube.assign_coords(published_miou=("encoder", [0.2]))  # which a roster row has by itself
    >>> report.plot_published(cube).axes[0].get_xlabel()
    'published mean IoU'
    """
    table = beside_published(cube)
    if table.empty:
        raise ProbeError("No row of this cube has a published score. The pretrained encoders of the roster do.")
    axes = new_axes(1.3 * COLUMN, 3.6, ax)
    for row in table.itertuples():
        look = model_style(row.encoder) | {"linestyle": ""}
        if len(table) <= _MOST_NAMED:
            look["label"] = text(row.encoder, labels)
        interval_line(axes, row.published, (row.miou, row.low, row.high), look)
    chance = float(Ranking.of(cube).cube.chance.mean())
    axes.axhline(chance, color="black", linestyle=":", linewidth=0.8, label=f"our chance ({chance:.3f})")
    axes.set(xlim=(0.05, 0.3), ylim=(0, 1), xlabel="published mean IoU", ylabel="our mean IoU, with 95% interval")
    axes.set_title(agreement(table), fontsize="small")
    return finish_figure(axes, 3, ax)
