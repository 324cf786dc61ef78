"""Figures, tables and the HTML page, built from the stores alone. Each function here takes the threshold cube."""

from encoder_probe.report.ellipse_figures import ellipse_summary, plot_ellipses
from encoder_probe.report.field_figure import plot_fields
from encoder_probe.report.score_figures import plot_by_group, plot_by_hue, plot_heatmap, plot_ranking
from encoder_probe.report.statistics import leaderboard, paired_comparisons, rank_stability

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
