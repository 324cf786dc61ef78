"""The report's section on thresholds."""

import base64
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.color.spaces import in_gamut, lab_to_srgb
from encoder_probe.experiments.thresholds import ellipse_figures, field_figure, published, score_figures, statistics
from encoder_probe.experiments.thresholds.cube import (
    by_unit,
    protocol_of,
    reference_colors,
    thinned,
    unit_name,
)
from encoder_probe.scores.stats import MIN_UNITS
from encoder_probe.sections.section import TEST_FORMATS, Format, Section, Table
from encoder_probe.stimuli.cells import region_outline, sampling_radius
from encoder_probe.store.study import slug
from encoder_probe.wording import count

IOU_FORMATS = {"miou": Format("Mean IoU"), "miou_in_gamut": Format("Mean IoU in gamut"), **TEST_FORMATS}
YARDSTICK_NAMES = Format(names={"baseline:cielab": "CIELAB distance", "chance": "Chance", "ceiling": "Ceiling"})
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
ABOUT_IOU = (
    "IoU is the overlap, from 0 to 1, between the colours that a model puts nearest to a reference "
    "and those that a colour-difference formula does."
)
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
    differing = pairs[pairs.differs]
    differs[tuple(cube.indexes["encoder"].get_indexer(differing[side]) for side in ("first", "second"))] = True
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


def _with_yardsticks(scores: statistics.Ranking) -> pd.DataFrame:
    """Give the ranking with ties as ranges, and after it chance, the ceiling and CIELAB."""
    table = scores.leaderboard
    ranks = zip(table.best_rank, table.worst_rank, strict=True)
    table = table.assign(rank=["" if pd.isna(a) else f"{a}" if a == b else f"{a}–{b}" for a, b in ranks])
    others = yardsticks(scores.cube, scores.spaces).rename(columns={"observer": "encoder"}).assign(rank="")
    others = others[others.encoder.isin(YARDSTICK_NAMES.names) & ~others.encoder.isin(table.encoder)]
    columns = ["rank", "encoder", "miou", "low", "high", "miou_in_gamut", "leads"]
    printed = pd.concat([table, others], ignore_index=True)
    if "runs" in printed:
        columns.insert(2, "runs")
        printed = printed.astype({"runs": "Int64"})
    return printed[columns]


def cell_warnings(cube: xr.Dataset) -> list[str]:
    warnings = []
    is_clipped = cube.clipped_fraction > 0 if "clipped_fraction" in cube else ~cube.reference_in_gamut
    if clipped := int(is_clipped.sum()):
        warnings.append(
            f"{clipped} of {count(cube.chance.size, 'cell')} have colours outside sRGB, which lowers the ceiling."
        )
    if by_unit(cube, "chance").size < MIN_UNITS:
        warnings.append(f"Too few {unit_name(cube)}s for intervals or tests.")
    return warnings


def _leaderboard(scores: statistics.Ranking) -> Table:
    formats = _FORMATS | {"encoder": YARDSTICK_NAMES}
    return Table(scores.leaderboard, formats, printed=_with_yardsticks(scores), bold={"miou": "leads"})


def _tables(scores: statistics.Ranking) -> dict[str, Table | pd.DataFrame]:
    cube = scores.by_run.cube
    frames = {
        "yardsticks": yardsticks(cube, scores.spaces),
        "rank_stability": statistics.rank_stability(scores),
        "provenance": pd.DataFrame(
            {name: cube[name].values.tolist() for name in ["encoder", *_PROVENANCE] if name in cube}
        ),
    }
    tables = {"leaderboard": _leaderboard(scores)}
    if len(ellipses := ellipse_figures.ellipse_summary(scores)):
        errors = ["orientation_error", "ratio_error_factor"]
        printed = ellipses[["encoder", *errors, "size_growth", "fit"]]
        tables["ellipses"] = Table(ellipses, _FORMATS, printed=printed)
    return {**tables, **{key: Table(frame, _FORMATS) for key, frame in frames.items()}}


def section(cube: xr.Dataset) -> Section:
    scores = statistics.Ranking(cube)
    grid = scores.cube
    tables = _tables(scores)
    fields = {f"fields-{slug(label)}": label for label in scores.by_run.models.encoder.values[:_FIELD_FIGURES]}
    figures = {
        "ranking": score_figures.plot_ranking(scores),
        "by_hue": score_figures.plot_by_hue(scores),
        "heatmap": score_figures.plot_heatmap(scores),
        "by_group": score_figures.plot_by_group(scores),
        **{name: field_figure.plot_fields(scores, label) for name, label in fields.items()},
    }
    if "ellipses" in tables:
        figures["ellipses"] = ellipse_figures.plot_ellipses(scores)
    if len(roster_rows := published.beside_published(scores)):
        figures["published"] = published.plot_published(scores)
    facts = {
        "agreement": published.agreement(roster_rows),
        "tested": grid.sizes["hue"] >= MIN_UNITS,
        "pairs": scores.pairs,
        "unit": unit_name(grid),
        "has_runs": bool((grid.runs > 1).any()),
        "fields": fields,
        "is_thinned": grid.chance.size > field_figure.MOST_CELLS or grid.sizes["chroma"] > score_figures.MOST_PANELS,
        "explorer": _explorer_data(thinned(scores.by_run.cube, _EXPLORER_CELLS), scores.by_run.pairs),
    }
    return Section(
        figures=figures,
        tables=tables,
        facts=facts,
        scope=count(grid.chance.size, "cell"),
        about=ABOUT_IOU,
        warnings=cell_warnings(grid),
        colors=reference_colors,
    )
