"""The report's section on robustness."""

from collections import defaultdict
from functools import partial
from itertools import product
from typing import Any

import pandas as pd
import xarray as xr

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.encoder_base.controls import gain_table, missing_controls
from encoder_probe.experiments.encoder_base.curves import training_curves
from encoder_probe.experiments.encoder_base.provenance import is_earlier_point, own_settings, spec_of
from encoder_probe.experiments.encoder_base.scene_figure import scene_rows, scene_warning
from encoder_probe.experiments.robustness import analysis
from encoder_probe.experiments.robustness.cube import CHOICES
from encoder_probe.experiments.robustness.experiment import RobustnessExperiment
from encoder_probe.experiments.robustness.figures import plot_robustness
from encoder_probe.experiments.thresholds.cube import by_unit, unit_name
from encoder_probe.experiments.thresholds.section import protocol_settings
from encoder_probe.stage.experiment import Printed, Section
from encoder_probe.stats import MIN_UNITS, mean_interval
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.cubes import provenance_by_encoder
from encoder_probe.wording import count

TITLE = "Robustness"
_CURVE_PANELS = 12
_LISTS = dict(zip(CHOICES, ("scenes", "lightnesses", "seeds", "readouts"), strict=True))


def summary(cube: xr.Dataset) -> pd.DataFrame:
    """mIoU by encoder and variant, best on average first."""
    table = analysis.with_short_names(cube).miou.to_pandas().rename_axis(columns=None)
    return table.loc[table.mean(axis=1).sort_values(ascending=False, kind="stable").index].reset_index()


def _variant_lists(variants: pd.DataFrame) -> list[dict[str, list[Any]]]:
    """The lists whose product these variants are, or else lists for each variant."""
    variants = variants[list(CHOICES)].dropna(axis="columns")
    lists = {f"robustness.{_LISTS[key]}": values.unique().tolist() for key, values in variants.items()}
    if len(list(product(*lists.values()))) == len(variants):
        return [lists]
    return [{key: [value] for key, value in zip(lists, row, strict=True)} for row in variants.values.tolist()]


def _commands(cube: xr.Dataset) -> list[dict[str, Any]]:
    commands: dict[str, dict[str, Any]] = {}
    encoders = defaultdict(list)
    for label, row in provenance_by_encoder(cube).items():
        model, entries = spec_of(label, row), cube[["solver", "precision_setting"]].sel(encoder=label).to_dataframe()
        if model.backend == "module" or is_earlier_point(label, row):
            continue
        own = own_settings(label, row)
        for (solver, precision), variants in entries[entries.solver != ""].groupby(["solver", "precision_setting"]):
            for lists in _variant_lists(variants):
                run = lists | own | ({} if model.is_baseline else {"solver": solver, "precision": precision})
                run |= {"protocol.image": "YOUR_PICTURES"} if "image" in lists["robustness.scenes"] else {}
                encoders[repr(run)].append(model.source)
                commands[repr(run)] = {"encoder": encoders[repr(run)], **run, "robustness.untrained": False}
    return [protocol_settings(cube) | each for each in commands.values()]


def curve_scores(cube: xr.Dataset) -> dict[str, Floats]:
    cube = analysis.with_short_names(cube).isel(variant=slice(_CURVE_PANELS))
    return {f"mIoU: {name}": mean_interval(by_unit(cube.iou.sel(variant=name))) for name in cube.variant.values}


def _with_intervals(cube: xr.Dataset) -> pd.DataFrame:
    """A row for each variant and encoder."""
    names = ["miou", "low", "high"]
    parts = {name: mean_interval(by_unit(cube.iou.sel(variant=name))).T for name in cube.variant.values}
    tables = {name: pd.DataFrame(values, cube.encoder.values, names) for name, values in parts.items()}
    return pd.concat(tables, names=["variant", "encoder"]).dropna(subset="miou").reset_index()


def _finding(cube: xr.Dataset, claims: pd.DataFrame, compared: pd.DataFrame) -> str:
    if compared.p_holm.isna().all():
        return "No two encoders can be tested against each other here."
    if claims.empty:
        return "No encoder beats another in any variant, by paired tests at the 5% level."
    if len(claims) == 1:
        only = claims.iloc[0]
        fate = {"holds": "in every variant", "incomplete": "wherever both were measured"}.get(only.verdict)
        rest = fate or f"in {only.holds_in}, but " + (
            f"loses in {only.reverses_in}" if only.reverses_in else f"not in {only.vanishes_in}"
        )
        return f"{only.better} beats {only.worse} {rest} (paired tests at the 5% level)."
    holds, vanishes, reverses = (int((claims.verdict == each).sum()) for each in ("holds", "vanishes", "reverses"))
    told = f"Paired tests find {len(claims)} differences between encoders in some variant."
    return f"{told} Holding in every variant: {holds}. Vanishing in some: {vanishes}. Reversing: {reverses}."


def section(experiment: RobustnessExperiment, cube: xr.Dataset) -> Section:
    protocols = [Protocol.parse(each.study.settings()) for each in experiment.variant_studies()]
    scenes = [
        next((each for each in protocols if each.scene == name), None) for name in dict.fromkeys(cube.scene.values)
    ]
    examples = [(each, build_stimuli(each).for_scene()[0]) for each in scenes if each]
    commands, scores, cube = _commands(cube), summary(cube), analysis.with_short_names(cube)
    compared = analysis.comparisons(cube)
    tables = {
        "claims": analysis.claims(compared),
        "scores": scores,
        "intervals": _with_intervals(cube),
        "comparisons": compared,
        "variance": analysis.variance_shares(cube),
        **gain_table(cube, partial(analysis.gains, cube)),
    }
    figures = {"ranks": plot_robustness(cube)} | (
        {"scenes": scene_rows(experiment.study.out, examples)} if examples else {}
    )
    curves = training_curves(cube, curve_scores(cube))
    figures, tables = figures | curves.figures, tables | curves.tables
    facts = {
        "unit": unit_name(cube),
        "tested": by_unit(cube.iou).shape[-1] >= MIN_UNITS,
        "pairs": compared.dropna(subset="difference").groupby(["first", "second"]).ngroups,
        "choices": {_LISTS[key]: cube[key].to_series().dropna().unique().tolist() for key in CHOICES},
    }
    warnings = missing_controls(cube) + [scene_warning(cube.scene.values[0])] * (len(set(cube.scene.values)) == 1)
    warnings += [f"Too few {unit_name(cube)}s for intervals or tests."] * (not facts["tested"])
    printed = {
        "scores": Printed(scores.iloc[:, :7], list(scores.columns[1:7])),
        "intervals": Printed(tables["intervals"], ["miou"], within=["variant"]),
        "comparisons": Printed(compared.drop(columns="differs")),
        "claims": Printed(tables["claims"][["better", "worse", "verdict"]]),
    }
    finding, scope = _finding(cube, tables["claims"], compared), count(cube.variant.size, "variant")
    return Section(figures, tables, commands, facts, "robustness_", scope, finding, warnings, printed)
