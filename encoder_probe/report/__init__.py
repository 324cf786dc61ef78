"""Figures, tables and the HTML page, built from the stores alone. docs/guides/report.md lists the functions."""

from encoder_probe.experiments.colorbench.section import plot_colorbench, plot_cost, plot_separation
from encoder_probe.experiments.compare.section import plot_faults
from encoder_probe.experiments.confusions.section import plot_confusions
from encoder_probe.experiments.discrimination.analysis import save_readout
from encoder_probe.experiments.discrimination.figures import (
    plot_discrimination,
    plot_discrimination_curves,
    plot_discrimination_ellipses,
    plot_retrieval,
    plot_views,
)
from encoder_probe.experiments.finetune.section import plot_losses
from encoder_probe.experiments.human.section import plot_stress
from encoder_probe.experiments.layers.section import plot_layers
from encoder_probe.experiments.naming.figures import plot_naming, plot_naming_map
from encoder_probe.experiments.plates.section import (
    plot_plate_contrast,
    plot_plate_examples,
    plot_plate_palettes,
    plot_plates,
)
from encoder_probe.experiments.psychometric.figures import (
    plot_psychometric,
    plot_threshold_ellipses,
    plot_trace,
    plot_trials,
)
from encoder_probe.experiments.robustness.section import plot_robustness, plot_variants
from encoder_probe.experiments.roundtrip.correction import save_correction
from encoder_probe.experiments.roundtrip.figures import plot_drift, plot_drift_arrows, plot_drift_swatches
from encoder_probe.experiments.search.figures import plot_confused_colors, plot_neighbours, plot_search
from encoder_probe.experiments.search.saving import save_color_head
from encoder_probe.experiments.spatial.figures import (
    plot_masking,
    plot_matching,
    plot_patterns,
    plot_sensitivity,
    plot_spatial_scores,
)
from encoder_probe.experiments.thresholds.ellipse_figures import ellipse_summary, plot_ellipses
from encoder_probe.experiments.thresholds.field_figure import plot_fields
from encoder_probe.experiments.thresholds.published import plot_published
from encoder_probe.experiments.thresholds.score_figures import plot_by_group, plot_by_hue, plot_heatmap, plot_ranking
from encoder_probe.experiments.thresholds.statistics import leaderboard, paired_comparisons, rank_stability
from encoder_probe.experiments.words.section import plot_word_colors
from encoder_probe.report.any_scores import plot_card, plot_training_curves, scores, write_latex
from encoder_probe.report.any_stage import plot_scenes, write_netcdf

__all__ = [
    "ellipse_summary",
    "leaderboard",
    "paired_comparisons",
    "plot_by_group",
    "plot_by_hue",
    "plot_card",
    "plot_colorbench",
    "plot_confused_colors",
    "plot_confusions",
    "plot_cost",
    "plot_discrimination",
    "plot_discrimination_curves",
    "plot_discrimination_ellipses",
    "plot_drift",
    "plot_drift_arrows",
    "plot_drift_swatches",
    "plot_ellipses",
    "plot_faults",
    "plot_fields",
    "plot_heatmap",
    "plot_layers",
    "plot_losses",
    "plot_masking",
    "plot_matching",
    "plot_naming",
    "plot_naming_map",
    "plot_neighbours",
    "plot_patterns",
    "plot_plate_contrast",
    "plot_plate_examples",
    "plot_plate_palettes",
    "plot_plates",
    "plot_psychometric",
    "plot_published",
    "plot_ranking",
    "plot_retrieval",
    "plot_robustness",
    "plot_scenes",
    "plot_search",
    "plot_sensitivity",
    "plot_separation",
    "plot_spatial_scores",
    "plot_stress",
    "plot_threshold_ellipses",
    "plot_trace",
    "plot_training_curves",
    "plot_trials",
    "plot_variants",
    "plot_views",
    "plot_word_colors",
    "rank_stability",
    "save_color_head",
    "save_correction",
    "save_readout",
    "scores",
    "write_latex",
    "write_netcdf",
]
