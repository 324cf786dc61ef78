"""The cube of stage=compare: each row's colour weight, and its diagnosis against its control."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.compare import SCHEMA
from encoder_probe.experiments.compare.diagnosis import Fit, diagnose
from encoder_probe.experiments.compare.faults import changed
from encoder_probe.scores.controls import named_controls
from encoder_probe.store.results import Arrays, Result, facts_of, is_missing
from encoder_probe.store.schema import column
from encoder_probe.store.study import Store

NO_FAULT = "none"
_MEASURED = ("grey_length", "between_length", "point", "width", "sent")


def _relative(lengths: Floats, between_images: Floats) -> Floats:
    """Divide the means over the last axis. A constant encoder has no length between images, and so gets NaN."""
    typical = between_images.mean(axis=-1)
    return lengths.mean(axis=-1) / np.where(typical > 0, typical, np.nan)


def _seen_as(sent: NDArray[np.uint8], fit: Fit) -> NDArray[np.uint8]:
    """Put N×H×W×3 sRGB, from 0 to 255, through the fault."""
    images = (np.moveaxis(sent, 3, 1) / 255).astype(np.float32)
    faulty = changed(images, fit.family, fit.amount).clip(0, 1)
    return np.moveaxis(np.round(255 * faulty), 1, 3).astype(np.uint8)


def _against(row: Result, control: Result | None) -> Arrays:
    """Work out one row's variables that need its control."""
    sent = row.arrays["sent"]
    blank = {"fault_detail": "", "strength": np.nan, "explained": np.nan, "moved": np.nan, "seen_as": sent}
    if control is None:
        return blank | {"fault": ""}
    if row.arrays["width"] != control.arrays["width"] or row.provenance.metric != control.provenance.metric:
        return blank | {"fault": NO_FAULT}
    points = row.arrays["point"][0].astype(float)
    control_points = control.arrays["point"].astype(float)
    fit, explained = diagnose(points, control_points)
    to_control = np.linalg.norm(points - control_points[0], axis=1)
    moved = _relative(to_control, control.arrays["between_length"])
    compared = blank | {"fault": NO_FAULT, "explained": explained, "moved": moved}
    if fit is None:
        return compared
    return compared | {
        "fault": fit.family.fault,
        "fault_detail": fit.family.description.format(*fit.amount),
        "strength": fit.family.strength(fit.amount),
        "seen_as": _seen_as(sent, fit),
    }


def _with_controls(store: Store, results: Mapping[str, Result]) -> dict[str, Result]:
    """Add the controls that are not among these rows, as when rows are appended to a cube."""
    controls = {result.provenance.more.get("control") for result in results.values()}
    with_controls = dict(results)
    for label in controls - results.keys():
        if is_missing(label):
            continue
        if control := Result.read(store, str(label)):
            with_controls[str(label)] = control
    return with_controls


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    with_controls = _with_controls(store, results)
    control_labels = named_controls(SCHEMA.cube({}, facts_of(with_controls), {}))
    comparisons = []
    for label, result in results.items():
        control = with_controls.get(control_labels.get(label, ""))
        comparisons.append(_against(result, control))

    values: dict[str, Any] = {}
    for name in _MEASURED:
        values[name] = np.array([result.arrays[name] for result in results.values()])
    for name in comparisons[0]:
        values[name] = column([comparison[name] for comparison in comparisons])
    values["color_weight"] = _relative(values["grey_length"], values["between_length"])
    return SCHEMA.cube(values, facts_of(results), store.settings())
