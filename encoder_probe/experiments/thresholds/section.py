"""The report's section on thresholds."""

import pandas as pd
import xarray as xr

from encoder_probe.experiments.thresholds import ellipse_figures, field_figure, published, score_figures, statistics
from encoder_probe.experiments.thresholds.cube import has_enough_units, reference_colors, unit_name
from encoder_probe.experiments.thresholds.explorer import explorer_data
from encoder_probe.sections.section import TEST_FORMATS, Format, Section, Table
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


def _yardstick_table(cube: xr.Dataset, spaces: xr.DataArray) -> pd.DataFrame:
    """Make a row for the ceiling, each colour space and chance."""
    by_space = dict(zip(spaces.encoder.values, spaces, strict=True))
    rows = []
    for name, iou in {"ceiling": cube.ceiling, **by_space, "chance": cube.chance}.items():
        in_gamut = iou.where(cube.reference_in_gamut)
        rows.append((name, float(iou.mean()), float(in_gamut.mean())))
    return pd.DataFrame(rows, columns=["observer", "miou", "miou_in_gamut"])


def _rank_range(best: int, worst: int) -> str:
    if pd.isna(best):
        return ""
    return f"{best}" if best == worst else f"{best}–{worst}"


def _printed_leaderboard(ranking: statistics.Ranking) -> pd.DataFrame:
    """Give the ranking with ties as ranges, and after it chance, the ceiling and CIELAB."""
    table = ranking.leaderboard
    ranks = zip(table.best_rank, table.worst_rank, strict=True)
    table = table.assign(rank=[_rank_range(best, worst) for best, worst in ranks])
    yardsticks = _yardstick_table(ranking.cube, ranking.spaces).rename(columns={"observer": "encoder"}).assign(rank="")
    is_printed = yardsticks.encoder.isin(YARDSTICK_NAMES.names) & ~yardsticks.encoder.isin(table.encoder)
    columns = ["rank", "encoder", "miou", "low", "high", "miou_in_gamut", "leads"]
    printed = pd.concat([table, yardsticks[is_printed]], ignore_index=True)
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
    if not has_enough_units(cube):
        warnings.append(f"Too few {unit_name(cube)}s for intervals or tests.")
    return warnings


def _leaderboard(ranking: statistics.Ranking) -> Table:
    formats = _FORMATS | {"encoder": YARDSTICK_NAMES}
    return Table(ranking.leaderboard, formats, printed=_printed_leaderboard(ranking), bold={"miou": "leads"})


def _tables(ranking: statistics.Ranking) -> dict[str, Table | pd.DataFrame]:
    cube = ranking.by_run.cube
    tables: dict[str, Table | pd.DataFrame] = {"leaderboard": _leaderboard(ranking)}
    ellipses = ellipse_figures.ellipse_summary(ranking)
    if len(ellipses):
        printed = ellipses[["encoder", "orientation_error", "ratio_error_factor", "size_growth", "fit"]]
        tables["ellipses"] = Table(ellipses, _FORMATS, printed=printed)
    tables["yardsticks"] = Table(_yardstick_table(cube, ranking.spaces), _FORMATS)
    tables["rank_stability"] = Table(statistics.rank_stability(ranking), _FORMATS)
    provenance = {name: cube[name].values.tolist() for name in ["encoder", *_PROVENANCE] if name in cube}
    tables["provenance"] = Table(pd.DataFrame(provenance), _FORMATS)
    return tables


def section(cube: xr.Dataset) -> Section:
    ranking = statistics.Ranking(cube)
    grid = ranking.cube
    tables = _tables(ranking)
    fields = {f"fields-{slug(label)}": label for label in ranking.by_run.models.encoder.values[:_FIELD_FIGURES]}
    figures = {
        "ranking": score_figures.plot_ranking(ranking),
        "by_hue": score_figures.plot_by_hue(ranking),
        "heatmap": score_figures.plot_heatmap(ranking),
        "by_group": score_figures.plot_by_group(ranking),
        **{name: field_figure.plot_fields(ranking, label) for name, label in fields.items()},
    }
    if "ellipses" in tables:
        figures["ellipses"] = ellipse_figures.plot_ellipses(ranking)
    roster_rows = published.beside_published(ranking)
    if len(roster_rows):
        figures["published"] = published.plot_published(ranking)
    facts = {
        "agreement": published.agreement(roster_rows),
        "tested": has_enough_units(grid),
        "pairs": ranking.pairs,
        "unit": unit_name(grid),
        "has_runs": bool((grid.runs > 1).any()),
        "fields": fields,
        "is_thinned": grid.chance.size > field_figure.MOST_CELLS or grid.sizes["chroma"] > score_figures.MOST_PANELS,
        "explorer": explorer_data(ranking.by_run.cube, ranking.by_run.pairs),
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
