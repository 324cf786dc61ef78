"""Figures, tables and the HTML page, built from the stores alone. Each function here takes the threshold cube."""

from encoder_probe.experiments.thresholds.ellipse_figures import ellipse_summary, plot_ellipses
from encoder_probe.experiments.thresholds.field_figure import plot_fields
from encoder_probe.experiments.thresholds.score_figures import plot_by_group, plot_by_hue, plot_heatmap, plot_ranking
from encoder_probe.experiments.thresholds.statistics import leaderboard, paired_comparisons, rank_stability

__all__ = [
    "ellipse_summary",
    "leaderboard",
    "paired_comparisons",
    "plot_by_group",
    "plot_by_hue",
    "plot_ellipses",
    "plot_fields",
    "plot_heatmap",
    "plot_ranking",
    "rank_stability",
]
