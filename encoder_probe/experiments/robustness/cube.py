"""The robustness cube: each encoder's IoU in each variant. docs/reference/cubes.md describes its variables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.console import notice
from encoder_probe.experiments import thresholds
from encoder_probe.experiments.robustness import BY_VARIANT, SCHEMA, folder_name
from encoder_probe.experiments.thresholds.cube import cell_coordinates, cell_dims, protocol_of
from encoder_probe.model_spec import READOUTS
from encoder_probe.stimuli.protocol import SCENES, Protocol
from encoder_probe.store import rows
from encoder_probe.store.cubes import previous_cube, provenance_by_encoder, stable_order
from encoder_probe.store.records import Record
from encoder_probe.store.results import Provenance
from encoder_probe.store.schema import column
from encoder_probe.store.study import Store, only_in_cube

CHOICES = ("scene", "lightness", "seed", "readout")
_NAMES = {"scene": "{}", "lightness": "L* {:g}", "seed": "seed {}", "readout": "{} readout"}
_BY_ENCODER = (
    *("encoder_name", "weights", "metric", "input_size", "weights_sha256", "source_sha256", "revision", "versions"),
    *("paradigm", "architecture", "training_data", "parameters", "series", "step", "epoch", "weights_set"),
    *("group", "control"),
)


@dataclass(frozen=True)
class _Entry:
    """One encoder in one variant."""

    label: str
    choices: dict[str, Any]
    provenance: Provenance
    cells: dict[str, NDArray[Any]]  # iou, chance and ceiling

    @property
    def folder(self) -> str:
        return folder_name(self.choices["scene"], self.choices["lightness"], self.choices["seed"])

    @property
    def variant(self) -> str:
        return f"{self.folder}+{self.choices['readout']}".removesuffix("+default")

    @property
    def is_baseline(self) -> bool:
        return self.provenance.paradigm == "baseline"

    @property
    def part(self) -> list[str]:
        """Name it as a record of the variants that were asked for does."""
        model = replace(self.provenance, readout="").spec(self.label)
        return [self.folder, model.with_readout(self.choices["readout"]).label]


def restored(cube: xr.Dataset) -> xr.Dataset:
    cube = SCHEMA.restore(cube)
    cube = cube.assign_coords({key: ("variant", cube.variant.values) for key in CHOICES if key not in cube.variables})
    return cube.assign(miou=cube.iou.mean(cell_dims(cube), skipna=False))


def with_short_names(cube: xr.Dataset) -> xr.Dataset:
    """Name each variant by the choices that differ in this cube."""
    varied = [key for key in CHOICES if cube[key].to_series().nunique() > 1] or ["scene"]
    names = []
    for place in range(cube.variant.size):
        parts = [_NAMES[key].format(cube[key].values[place]) for key in varied]
        names.append(", ".join(parts))
    return cube.assign_coords(variant=np.array(names, dtype=object))


def _cells(cube: xr.Dataset) -> dict[str, NDArray[Any]]:
    return {name: cube[name].values for name in ("iou", "chance", "ceiling")}


def _measured(variant: Store, labels: Sequence[str] | None) -> Iterator[_Entry]:
    cube = thresholds.STAGE.collect(variant, labels)
    if cube is None:
        return
    protocol = protocol_of(cube)
    shown = {"scene": protocol.scene, "lightness": np.nan if protocol.references else protocol.lightness}
    for label, row in provenance_by_encoder(cube).items():
        spec = row.spec(label)
        choices = shown | {"seed": protocol.seed, "readout": spec.readout or "default"}
        yield _Entry(spec.with_readout("").label, choices, row, _cells(cube.sel(encoder=label)))


def _stored(store: Store, cube: xr.Dataset, measured: Collection[tuple[str, str]]) -> Iterator[_Entry]:
    """Yield the entries that only the cube has, as when it was copied without its parts."""
    has_score = cube.miou.notnull() | cube.iou.notnull().any(cell_dims(cube))
    for label, row in provenance_by_encoder(cube).items():
        for variant in cube.variant.values[has_score.sel(encoder=label).values]:
            # A baseline's one entry stands under every readout.
            measured_as = variant.partition("+")[0] if row.paradigm == "baseline" else variant
            if (label, measured_as) in measured:
                continue
            one = cube.sel(encoder=label, variant=variant)
            choices = {key: one[key].item() for key in CHOICES}
            provenance = row.updated({key: one[key].item() for key in BY_VARIANT if key in one})
            entry = _Entry(label, choices, provenance, _cells(one))
            if entry.variant != variant or any(np.isnan(values).any() for values in entry.cells.values()):
                raise only_in_cube(store, [label])
            yield entry


def _of_one_model(store: Store, entries: list[_Entry]) -> list[_Entry]:
    """Keep a row from mixing models: where they differ, that of the last command stays."""
    label = entries[0].label
    asked = Record(store, label).read().parts or []
    latest = max(entries, key=lambda entry: entry.part in asked).provenance
    asked_last = sorted(entries, key=lambda entry: entry.part in asked)
    # Each readout has a fingerprint of its own.
    by_readout = {entry.choices["readout"]: entry.provenance for entry in asked_last if entry.provenance.fingerprint}

    def is_of_latest_model(entry: _Entry) -> bool:
        latest_of_readout = by_readout.get(entry.choices["readout"], latest)
        model = replace(entry.provenance, readout=latest_of_readout.readout)  # the cube does not name a default one
        if (model.weights_sha256, model.input_size) != (latest.weights_sha256, latest.input_size):
            return False
        return not model.has_other_source(latest) and model.behaves_as(latest_of_readout) is not False

    of_latest = [entry for entry in entries if is_of_latest_model(entry)]
    left_out = {entry.variant for entry in entries} - {entry.variant for entry in of_latest}
    if left_out:
        notice(f"{label} had other weights, code or input size in {', '.join(sorted(left_out))}. Left out.")
    return of_latest


def _place(entry: _Entry) -> tuple[Any, ...]:
    scene, lightness, seed, readout = (entry.choices[key] for key in CHOICES)
    return READOUTS.index(readout), seed, np.nan_to_num(lightness), [*SCENES, scene].index(scene), scene


def _variants(entries: list[_Entry]) -> dict[str, _Entry]:
    """Choose an entry for each variant. A baseline has no readout, so it makes a variant only where no model does."""
    of_models = [entry for entry in entries if not entry.is_baseline]
    folders = {entry.folder for entry in of_models}
    only_baselines = [entry for entry in entries if entry.folder not in folders]
    return {entry.variant: entry for entry in sorted(of_models + only_baselines, key=_place)}


def _entry_for(row: list[_Entry], variant: _Entry) -> _Entry | None:
    """Find a row's entry in a variant. A baseline's serves every readout."""
    key = attrgetter("folder" if row[0].is_baseline else "variant")
    return next((entry for entry in reversed(row) if key(entry) == key(variant)), None)


def _assembled(store: Store, by_label: Mapping[str, list[_Entry]], variants: Mapping[str, _Entry]) -> xr.Dataset:
    protocol = Protocol.parse(store.settings())
    shape = (len(by_label), len(variants))
    entries = [_entry_for(row, variant) for row in by_label.values() for variant in variants.values()]
    unmeasured = np.full(protocol.shape, np.nan)
    scores = np.stack([entry.cells["iou"] if entry else unmeasured for entry in entries])
    values = {
        "iou": scores.reshape(shape + protocol.shape),
        "miou": scores.reshape(*shape, -1).mean(axis=2),
        "variant": column(list(variants)),
    }
    for name in ("chance", "ceiling"):
        values[name] = np.stack([variant.cells[name] for variant in variants.values()])
    for key in CHOICES:
        values[key] = column([variant.choices[key] for variant in variants.values()])
    values |= cell_coordinates(protocol)

    provenances = [entry.provenance.to_json() if entry else {} for entry in entries]
    for name, blank in BY_VARIANT.items():
        values[name] = column([provenance.get(name, blank) for provenance in provenances]).reshape(shape)
    row_facts = {}
    for label, row in by_label.items():
        provenance = row[-1].provenance.to_json()
        row_facts[label] = {key: provenance[key] for key in _BY_ENCODER if key in provenance}
    return SCHEMA.cube(values, row_facts, store.settings())


def _all_measured(store: Store, labels: Sequence[str] | None) -> dict[tuple[str, str], _Entry]:
    """Collect the variants' studies, for these rows or for all. The entries are by label and variant."""
    parts = [part for label in labels or () for part in rows.parts_of(store, label)]
    measured = {}
    for variant in store.variants():
        labels_there = None if labels is None else [part.label for part in parts if part.store == variant]
        for entry in _measured(variant, labels_there):
            measured[entry.label, entry.variant] = entry
    return measured


def build_cube(store: Store, labels: Sequence[str] | None) -> xr.Dataset | None:
    """Join the variants' threshold cubes, for these rows or for all."""
    previous = previous_cube(store.cube) if labels is None else None
    measured = _all_measured(store, labels)
    only_stored = list(_stored(store, previous, measured)) if previous else []
    by_variant: dict[str, dict[str, _Entry]] = {}  # for each label
    for entry in (*only_stored, *measured.values()):
        by_variant.setdefault(entry.label, {})[entry.variant] = entry
    if not by_variant:
        return None

    entries = {label: list(row.values()) for label, row in by_variant.items()}
    in_order = sorted(entries, key=lambda label: entries[label][0].provenance.sort_key(label))
    in_order = stable_order(previous.encoder.values if previous else (), in_order)
    by_label = {label: _of_one_model(store, entries[label]) for label in in_order}
    variants = _variants([entry for row in by_label.values() for entry in row])
    names = stable_order(previous.variant.values if previous else (), variants)
    return _assembled(store, by_label, {name: variants[name] for name in names})
