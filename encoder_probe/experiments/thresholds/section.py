"""The report's section on thresholds."""

import base64
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.color.spaces import Floats, in_gamut, lab_to_srgb
from encoder_probe.experiments.thresholds import ellipse_figures, field_figure, score_figures, statistics
from encoder_probe.experiments.thresholds.cube import (
    as_grid,
    by_unit,
    color_space_iou,
    protocol_of,
    reference_colors,
    thinned,
    unit_name,
)
from encoder_probe.stages.controls import paired_gain
from encoder_probe.stages.section import TEST_FORMATS, Format, Section, Table
from encoder_probe.stats import MIN_UNITS, mean_interval
from encoder_probe.stimuli.cells import region_outline, sampling_radius
from encoder_probe.store.study import slug
from encoder_probe.wording import count, with_interval

IOU_FORMATS = {"miou": Format("Mean IoU"), "miou_in_gamut": Format("Mean IoU in gamut"), **TEST_FORMATS}
_FORMATS = {
    **IOU_FORMATS,
    "normalised": Format(digits=2),
    "published_miou_other_protocol": Format("Published mIoU"),
    "kendall_tau": Format("Kendall’s τ", 2),
    "weights_set": Format("Weights used"),
    "precision_guard": Format("Half-precision checks"),
    "precision_error": Format(style="significant"),
    "solver_error": Format("Estimated error of the mIoU", style="significant"),
    "orientation_error": Format("Orientation error (°)", 0),
    "ratio_error_factor": Format("Axis ratio error (factor)", 2),
    "ratio": Format("Axis ratio", 2),
    "human_ratio": Format("Formula’s axis ratio", 2),
    "size_growth": Format(digits=2),
    "human_growth": Format("Formula’s growth", 2),
    "formula_lightness": Format("Formula’s lightness"),
    "fit": Format("Fit (R²)", 2),
}
_FIELD_FIGURES = 2
_EXPLORER_BYTES, _EXPLORER_CELLS = 9_000_000, 1000
_PROVENANCE = [
    "revision",
    "weights_set",
    "readout",
    "metric",
    "activation",
    "input_size",
    "solver",
    "solver_error",
    "flagged_cells",
    "precision",
    "precision_guard",
    "precision_error",
    "device",
    "versions",
]


def _packed(array: Any, dtype: str) -> str:
    return base64.b64encode(np.ascontiguousarray(array, dtype=dtype).tobytes()).decode()


def _rounded(array: Any) -> list[Any]:
    return np.ma.masked_invalid(np.round(array, 3)).tolist()


def _explorer_data(cube: xr.Dataset, pairs: pd.DataFrame) -> dict[str, Any]:
    """Pack the data for explorer.js. A sample takes one byte per encoder: its level (6 bits), predicted, measured."""
    encoders = cube.sizes["encoder"]
    cells = cube.chance.size
    samples = cube.sizes["sample"]
    kept = int(np.clip(_EXPLORER_BYTES // ((encoders + 5) * cells), 2, samples))
    shown = np.linspace(0, samples - 1, kept).astype(int)
    fields = []
    for index in range(encoders):
        own = cube.isel(encoder=[index])
        relative = field_figure.relative_to_cut(own)[..., shown]
        level = np.round(np.nan_to_num(relative / field_figure.FIELD_RANGE, nan=1).clip(0, 1) * 63)
        fields.append(_packed(level + 64 * (relative <= 1) + 128 * own.measured.values[..., shown], "u1"))
    protocol = protocol_of(cube)
    references = cube.reference_lab.values.reshape(cells, 3)
    outlines = np.stack([region_outline(each, protocol, every=8) for each in references])
    radius = np.array([sampling_radius(each, protocol) for each in references])
    lab = cube.lab.values[:, :, shown].reshape(cells, kept, 3)
    offsets = (lab - references[:, None])[..., 1:] / radius[:, None, None]
    differs = np.zeros((encoders, encoders), dtype=bool)
    differs[np.triu_indices(encoders, 1)] = pairs.differs
    return {
        "encoders": cube.encoder.values.tolist(),
        "firstModels": statistics.models_first(cube).encoder.values[:2].tolist(),
        "chromas": cube.chroma.values.tolist(),
        "hues": cube.get("reference_name", cube.hue).values.tolist(),
        "samples": kept,
        "allSamples": samples,
        "fields": fields,
        "offsets": _packed(np.round(offsets * 30000), "<i2"),
        "flags": _packed(cube.inside.values[:, :, shown].reshape(cells, kept) + 2 * ~in_gamut(lab_to_srgb(lab)), "u1"),
        "outlines": _rounded(outlines / radius[:, None, None]),
        "radius": _rounded(radius),
        "iou": _rounded(cube.iou.values.reshape(encoders, cells)),
        "chance": _rounded(cube.chance.values.ravel()),
        "ceiling": _rounded(cube.ceiling.values.ravel()),
        "swatch": np.round(cube.reference_srgb.values.reshape(cells, 3).clip(0, 1) * 255).astype(int).tolist(),
        "differs": _packed(differs | differs.T, "u1"),
        "tested": cube.sizes["hue"] >= MIN_UNITS,
    }


def yardsticks(cube: xr.Dataset, spaces: xr.DataArray) -> pd.DataFrame:
    levels = {"ceiling": cube.ceiling, **dict(zip(spaces.encoder.values, spaces, strict=True)), "chance": cube.chance}
    rows = [(name, float(x.mean()), float(x.where(cube.reference_in_gamut).mean())) for name, x in levels.items()]
    return pd.DataFrame(rows, columns=["observer", "miou", "miou_in_gamut"])


def summary(cube: xr.Dataset) -> pd.DataFrame:
    """Rank the encoders, with the yardsticks among them."""
    cube = as_grid(cube)
    table = cube[["miou", "miou_in_gamut"]].reset_coords(drop=True).to_dataframe()
    table["passes"] = cube.forward_passes.values.mean(axis=(1, 2)).round().astype(int).astype(str)
    table["run"] = cube.solver.values + " " + cube.precision.values
    table["#"] = table.miou.rank(ascending=False, method="min").map("{:.0f}".format)
    others = (
        yardsticks(cube, color_space_iou(cube))
        .set_index("observer")
        .drop(table.index, errors="ignore")
        .assign(passes="", run="")
    )
    table = pd.concat([table, others]).fillna({"#": ""}).sort_values("miou", ascending=False, kind="stable")
    table = table.reset_index(names="encoder").rename(columns={"miou": "mIoU", "miou_in_gamut": "in gamut"})
    return table[["#", "encoder", "mIoU", "in gamut", "passes", "run"]]


def cell_warnings(cube: xr.Dataset) -> list[str]:
    warnings = []
    is_clipped = cube.clipped_fraction > 0 if "clipped_fraction" in cube else ~cube.reference_in_gamut
    if clipped := int(is_clipped.sum()):
        warnings.append(
            f"{clipped} of {count(cube.chance.size, 'cell')} have colours outside sRGB, which lowers the ceiling."
        )
    if by_unit(cube.chance).size < MIN_UNITS:
        warnings.append(f"Too few {unit_name(cube)}s for intervals or tests.")
    return warnings


def _finding(scores: statistics.Scores) -> str:
    table = scores.leaderboard[scores.leaderboard.encoder.isin(scores.models.encoder.values)]
    best = table.iloc[0]
    cielab = float(scores.spaces.sel(encoder="baseline:cielab").mean())
    formula = protocol_of(scores.cube).formula.upper()
    told = f"{best.encoder} matches the {formula} regions{' best,' if len(table) > 1 else ''}"
    told += f" with a mean IoU of {with_interval(best.miou, best.low, best.high)}"
    told += f"; chance is {best.chance:.2f} and plain CIELAB distance {cielab:.2f}."
    rivals = scores.pairs[(scores.pairs["first"] == best.encoder) & scores.pairs.second.isin(table.encoder)]
    if rivals.p_holm.notna().any() and (tied := rivals.second[~rivals.differs].tolist()):
        told += (
            f" The paired test cannot tell it from {tied[0] if len(tied) == 1 else count(len(tied), 'other encoder')}."
        )
    elif rivals.p_holm.notna().any():
        told += " It is ahead of every other encoder in a paired test."
    return told


def _tables(scores: statistics.Scores) -> dict[str, Table | pd.DataFrame]:
    cube = scores.cube
    frames = {
        "yardsticks": yardsticks(cube, scores.spaces),
        "paired_comparisons": scores.pairs,
        "rank_stability": statistics.rank_stability(scores),
        "provenance": pd.DataFrame(
            {name: cube[name].values.tolist() for name in ["encoder", *_PROVENANCE] if name in cube}
        ),
    }
    printed = scores.leaderboard[["rank", "encoder", "miou", "low", "high", "miou_in_gamut"]]
    tables = {"leaderboard": Table(scores.leaderboard, _FORMATS, printed=printed, highest=["miou", "miou_in_gamut"])}
    if len(ellipses := ellipse_figures.ellipse_summary(scores)):
        errors = ["orientation_error", "ratio_error_factor"]
        printed = ellipses[["encoder", *errors, "size_growth", "fit"]]
        tables["ellipses"] = Table(ellipses, _FORMATS, printed=printed, lowest=errors)
    return {**tables, **{key: Table(frame, _FORMATS) for key, frame in frames.items()}}


def section(cube: xr.Dataset) -> Section:
    scores = statistics.Scores(cube)
    grid = scores.cube
    tables = _tables(scores)
    fields = {f"fields-{slug(label)}": label for label in scores.models.encoder.values[:_FIELD_FIGURES]}
    figures = {
        "ranking": score_figures.plot_ranking(scores),
        "by_hue": score_figures.plot_by_hue(scores),
        "heatmap": score_figures.plot_heatmap(scores),
        "by_group": score_figures.plot_by_group(scores),
        **{name: field_figure.plot_fields(scores, label) for name, label in fields.items()},
    }
    if "ellipses" in tables:
        figures["ellipses"] = ellipse_figures.plot_ellipses(scores)
    facts = {
        "tested": grid.sizes["hue"] >= MIN_UNITS,
        "unit": unit_name(grid),
        "fields": fields,
        "is_thinned": grid.chance.size > field_figure.MOST_CELLS or grid.sizes["chroma"] > score_figures.MOST_PANELS,
        "explorer": _explorer_data(thinned(grid, _EXPLORER_CELLS), scores.pairs),
    }
    return Section(
        figures=figures,
        tables=tables,
        facts=facts,
        prefix="",
        scope=count(grid.chance.size, "cell"),
        finding=_finding(scores),
        warnings=cell_warnings(grid),
        colors=reference_colors,
        gain=lambda *labels: [paired_gain(*by_unit(grid.iou.sel(encoder=list(labels))))],
    )


def curve_scores(cube: xr.Dataset) -> dict[str, Floats]:
    return {"mIoU": mean_interval(by_unit(cube.iou))}
