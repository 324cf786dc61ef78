"""The report's section on thresholds."""

import base64
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.color.spaces import Floats, in_gamut, lab_to_srgb
from encoder_probe.experiments.encoder_base.controls import gain_table, missing_controls, paired_gain
from encoder_probe.experiments.encoder_base.curves import training_curves
from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.experiments.encoder_base.scene_figure import changed_settings, scene_rows, scene_warning
from encoder_probe.experiments.thresholds import ellipse_figures, field_figure, score_figures, statistics
from encoder_probe.experiments.thresholds.cube import as_grid, by_unit, color_space_iou, protocol_of, thinned, unit_name
from encoder_probe.stage.experiment import Printed, Section
from encoder_probe.stats import MIN_UNITS, mean_interval
from encoder_probe.stimuli.cells import region_outline, sampling_radius
from encoder_probe.stimuli.scenes import with_picture
from encoder_probe.store.study import slug
from encoder_probe.wording import count, with_interval

TITLE = "Colour thresholds"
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
    """For explorer.js. A sample takes one byte per encoder: its level (6 bits), predicted, measured."""
    encoders, cells, samples = cube.sizes["encoder"], cube.chance.size, cube.sizes["sample"]
    kept = int(np.clip(_EXPLORER_BYTES // ((encoders + 5) * cells), 2, samples))
    shown = np.linspace(0, samples - 1, kept).astype(int)
    fields = []
    for index in range(encoders):
        own = cube.isel(encoder=[index])
        relative = field_figure.relative_to_cut(own)[..., shown]
        level = np.round(np.nan_to_num(relative / field_figure.FIELD_RANGE, nan=1).clip(0, 1) * 63)
        fields.append(_packed(level + 64 * (relative <= 1) + 128 * own.measured.values[..., shown], "u1"))
    protocol, references = protocol_of(cube), cube.reference_lab.values.reshape(cells, 3)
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
    """The yardsticks always stand among the encoders, unranked where not in the cube."""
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


def protocol_settings(cube: xr.Dataset) -> dict[str, object]:
    """Those that differ from the defaults."""
    return {"protocol": protocol_of(cube).sampling} | changed_settings(protocol_of(cube))


def cell_warnings(cube: xr.Dataset) -> list[str]:
    clipped = (
        int((cube.clipped_fraction > 0).sum()) if "clipped_fraction" in cube else int((~cube.reference_in_gamut).sum())
    )
    warnings = [
        f"{clipped} of {count(cube.chance.size, 'cell')} have colours outside sRGB, which lowers the ceiling."
    ] * bool(clipped)
    if by_unit(cube.chance).size < MIN_UNITS:
        warnings.append(f"Too few {unit_name(cube)}s for intervals or tests.")
    return warnings


def _finding(scores: statistics.Scores) -> str:
    table = scores.leaderboard[scores.leaderboard.encoder.isin(scores.models.encoder.values)]
    best, cielab = table.iloc[0], float(scores.spaces.sel(encoder="baseline:cielab").mean())
    formula = protocol_of(scores.cube).formula.upper()
    told = f"{best.encoder} matches the {formula} regions{' best,' * (len(table) > 1)}"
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


def section(experiment: EncoderExperiment, cube: xr.Dataset) -> Section:
    commands, scores = experiment.commands(cube, protocol_settings(cube)), statistics.Scores(cube)
    cube, protocol = scores.cube, protocol_of(cube)
    tables = {
        "leaderboard": scores.leaderboard,
        "yardsticks": yardsticks(cube, scores.spaces),
        "paired_comparisons": scores.pairs,
        "rank_stability": statistics.rank_stability(scores),
        "provenance": pd.DataFrame(
            {name: cube[name].values.tolist() for name in ["encoder", *_PROVENANCE] if name in cube}
        ),
        **gain_table(cube, lambda *labels: [paired_gain(*by_unit(cube.iou.sel(encoder=list(labels))))]),
    }
    fields = {f"fields-{slug(label)}": label for label in scores.models.encoder.values[:_FIELD_FIGURES]}
    references = with_picture(cube.reference_srgb.values.reshape(-1, 3), np.arange(cube.chance.size), protocol)
    figures = {
        "ranking": score_figures.plot_ranking(scores),
        "scenes": scene_rows(experiment.study.out, [(protocol, references)]),
        "by_hue": score_figures.plot_by_hue(scores),
        "heatmap": score_figures.plot_heatmap(scores),
        "by_group": score_figures.plot_by_group(scores),
        **{name: field_figure.plot_fields(scores, label) for name, label in fields.items()},
    }
    if len(ellipses := ellipse_figures.ellipse_summary(scores)):
        tables["ellipses"], figures["ellipses"] = ellipses, ellipse_figures.plot_ellipses(scores)
    curves = training_curves(cube, {"mIoU": scores.interval})
    figures, tables = figures | curves.figures, tables | curves.tables
    facts = {
        "tested": cube.sizes["hue"] >= MIN_UNITS,
        "unit": unit_name(cube),
        "fields": fields,
        "is_thinned": cube.chance.size > field_figure.MOST_CELLS or cube.sizes["chroma"] > score_figures.MOST_PANELS,
        "explorer": _explorer_data(thinned(cube, _EXPLORER_CELLS), tables["paired_comparisons"]),
    }
    printed = {
        "leaderboard": Printed(
            scores.leaderboard[["rank", "encoder", "miou", "low", "high", "miou_in_gamut"]], ["miou", "miou_in_gamut"]
        )
    }
    if "ellipses" in tables:
        errors = ["orientation_error", "ratio_error_factor"]
        printed["ellipses"] = Printed(ellipses[["encoder", *errors, "size_growth", "fit"]], lowest=errors)
    return Section(
        figures,
        tables,
        commands,
        facts,
        scope=f"{count(cube.chance.size, 'cell')}, scene “{protocol.scene}”",
        finding=_finding(scores),
        warnings=[scene_warning(protocol.scene), *missing_controls(cube), *cell_warnings(cube)],
        printed=printed,
    )


def curve_scores(cube: xr.Dataset) -> dict[str, Floats]:
    return {"mIoU": mean_interval(by_unit(cube.iou))}
