"""A study's design, as far as a cube shows it: its conditions, who competes, and each one's control."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd
import xarray as xr

from encoder_probe.scores.conditions import condition_pairs, conditions_of, groups_of, rows_of
from encoder_probe.scores.controls import named_controls, text_of
from encoder_probe.scores.series import curve_rows

# The kinds of row.
MODEL = "model"
UNTRAINED = "untrained"
BASELINE = "baseline"

_NO_CURVES = pd.DataFrame(columns=["series", "model", "unit", "at"])


def competing(kinds: "pd.Series[str]") -> "pd.Series[bool]":
    """Mark who competes: the trained models. With none of those it is the untrained ones, and else the baselines."""
    for kind in (MODEL, UNTRAINED):
        if (kinds == kind).any():
            return kinds == kind
    return kinds == BASELINE


def _kinds(cube: xr.Dataset) -> "pd.Series[str]":
    paradigms = text_of(cube, "paradigm")
    return paradigms.where(paradigms.isin([UNTRAINED, BASELINE]), MODEL)


def contenders(cube: xr.Dataset) -> xr.Dataset:
    """Select the rows of a cube of encoders that compete."""
    return cube.isel(encoder=competing(_kinds(cube)).to_numpy())


@dataclass(frozen=True)
class Design:
    """A condition is a group of runs, or else one row. Everything here goes by the conditions' names."""

    rows: dict[str, list[int]]  # the positions of each condition's rows in the cube
    kinds: dict[str, str]  # MODEL, UNTRAINED or BASELINE
    controls: list[tuple[str, str]]  # a condition and its control; one may have several untrained controls
    named: set[str]  # the conditions whose control the user chose
    from_checkpoints: set[str]  # the conditions whose weights the user trained
    curves: pd.DataFrame  # series, model, unit and at, in the order of training
    shipped: frozenset[str] = frozenset()  # the conditions whose scores come with the package

    @classmethod
    def of(cls, cube: xr.Dataset) -> "Design":
        return cls._of_encoders(cube) if "encoder" in cube.dims else cls._of_vlms(cube)

    @classmethod
    def _of_vlms(cls, cube: xr.Dataset) -> "Design":
        labels = cube.model.values.tolist()
        origins = cube.tuned_from.values.tolist() if "tuned_from" in cube.variables else [""] * len(labels)
        controls = [(label, origin) for label, origin in zip(labels, origins, strict=True) if origin in labels]
        tuned = {label for label, _ in controls}
        kinds = {label: BASELINE if label.startswith("baseline:") else MODEL for label in labels}
        rows = {label: [place] for place, label in enumerate(labels)}
        return cls(rows, kinds, controls, named=tuned, from_checkpoints=tuned, curves=_NO_CURVES)

    @classmethod
    def _of_encoders(cls, cube: xr.Dataset) -> "Design":
        rows = rows_of(cube)
        names = conditions_of(cube)
        kinds = dict(zip(names, _kinds(cube), strict=True))
        curves = _curves(cube, names)
        controls = condition_pairs(cube)
        has_control = {name for name, _ in controls}
        for _, run in curves.groupby("series"):  # a run with no control is compared with its first checkpoint
            first, *later = run.model
            controls += [(name, first) for name in later if name not in has_control]
        named = {names[label] for label, control in named_controls(cube).items() if control}
        has_other_weights = text_of(cube, "weights") != ""
        from_checkpoints = {name for name in names[has_other_weights] if kinds[name] == MODEL}
        return cls(rows, kinds, controls, named, from_checkpoints, curves)

    @property
    def row_count(self) -> int:
        return sum(len(places) for places in self.rows.values())

    def with_shipped(self, kinds: Mapping[str, str]) -> "Design":
        """Add these rows after the cube's own. They compete, and are nobody's control."""
        rows = {name: [place] for place, name in enumerate(kinds, start=self.row_count)}
        return replace(self, rows=self.rows | rows, kinds={**self.kinds, **kinds}, shipped=frozenset(kinds))

    @property
    def is_about_change(self) -> bool:
        """Tell whether the user asked what changed, by naming a control or by giving a run's checkpoints."""
        return bool(self.named) or not self.curves.empty

    @property
    def earlier_checkpoints(self) -> set[str]:
        """Give every checkpoint on a curve except the last of each run."""
        return set(self.curves.model[self.curves.duplicated("series", keep="last")])


def _curves(cube: xr.Dataset, names: "pd.Series[str]") -> pd.DataFrame:
    """List the points of the training curves. The runs of a group make one curve."""
    points = curve_rows(cube)
    if points.empty:
        return _NO_CURVES
    groups = points.encoder.map(groups_of(cube))
    points = points.assign(series=groups.where(groups != "", points.series), model=points.encoder.map(names))
    return points[_NO_CURVES.columns].drop_duplicates().sort_values(["series", "at"], kind="stable")
