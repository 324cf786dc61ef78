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
    names = [", ".join(_NAMES[key].format(cube[key].values[at]) for key in varied) for at in range(cube.variant.size)]
    return cube.assign_coords(variant=np.array(names, dtype=object))


def _cells(cube: xr.Dataset) -> dict[str, NDArray[Any]]:
    return {name: cube[name].values for name in ("iou", "chance", "ceiling")}


def _measured(variant: Store, labels: Sequence[str] | None) -> Iterator[_Entry]:
    if (cube := thresholds.STAGE.collect(variant, labels)) is None:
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
            if (label, variant.partition("+")[0] if row.paradigm == "baseline" else variant) in measured:
                continue
            one = cube.sel(encoder=label, variant=variant)
            choices = {key: one[key].item() for key in CHOICES}
            provenance = row.updated({key: one[key].item() for key in BY_VARIANT if key in one})
            entry = _Entry(label, choices, provenance, _cells(one))
            if entry.variant != variant or any(np.isnan(each).any() for each in entry.cells.values()):
                raise only_in_cube(store, [label])
            yield entry


def _of_one_model(store: Store, entries: list[_Entry]) -> list[_Entry]:
    """Keep a row from mixing models: where they differ, that of the last command stays."""
    label = entries[0].label
    asked = Record(store, label).read().parts or []
    latest = max(entries, key=lambda each: each.part in asked).provenance
    in_order = sorted(entries, key=lambda each: each.part in asked)
    # Each readout has a fingerprint of its own.
    by_readout = {each.choices["readout"]: each.provenance for each in in_order if each.provenance.fingerprint}

    def is_latest(entry: _Entry) -> bool:
        other = by_readout.get(entry.choices["readout"], latest)
        own = replace(entry.provenance, readout=other.readout)  # the cube does not name a default one
        is_alike = (own.weights_sha256, own.input_size) == (latest.weights_sha256, latest.input_size)
        return is_alike and not own.has_other_source(latest) and own.behaves_as(other) is not False

    same = list(filter(is_latest, entries))
    if left_out := sorted({each.variant for each in entries} - {each.variant for each in same}):
        notice(f"{label} had other weights, code or input size in {', '.join(left_out)}. Left out.")
    return same


def _place(entry: _Entry) -> tuple[Any, ...]:
    scene, lightness, seed, readout = (entry.choices[key] for key in CHOICES)
    return READOUTS.index(readout), seed, np.nan_to_num(lightness), [*SCENES, scene].index(scene), scene


def _variants(entries: list[_Entry]) -> dict[str, _Entry]:
    """Choose an entry for each variant. A baseline has no readout, so it makes a variant only where no model does."""
    models = [each for each in entries if not each.is_baseline]
    folders = {each.folder for each in models}
    chosen = sorted([*models, *(each for each in entries if each.folder not in folders)], key=_place)
    return {each.variant: each for each in chosen}


def _entry_for(row: list[_Entry], variant: _Entry) -> _Entry | None:
    key = attrgetter("folder" if row[0].is_baseline else "variant")
    return next((each for each in reversed(row) if key(each) == key(variant)), None)


def _assembled(store: Store, by_label: Mapping[str, list[_Entry]], variants: Mapping[str, _Entry]) -> xr.Dataset:
    protocol = Protocol.parse(store.settings())
    shape = (len(by_label), len(variants))
    table = [_entry_for(row, variant) for row in by_label.values() for variant in variants.values()]
    scores = np.stack([each.cells["iou"] if each else np.full(protocol.shape, np.nan) for each in table])
    values = {
        "iou": scores.reshape(shape + protocol.shape),
        "miou": scores.reshape(*shape, -1).mean(axis=2),
        "variant": column(list(variants)),
        **{name: np.stack([each.cells[name] for each in variants.values()]) for name in ("chance", "ceiling")},
        **{key: column([each.choices[key] for each in variants.values()]) for key in CHOICES},
        **cell_coordinates(protocol),
    }
    facts = [each.provenance.to_json() if each else {} for each in table]
    for name, blank in BY_VARIANT.items():
        values[name] = column([each.get(name, blank) for each in facts]).reshape(shape)
    last = {label: row[-1].provenance.to_json() for label, row in by_label.items()}
    own = {label: {key: each[key] for key in _BY_ENCODER if key in each} for label, each in last.items()}
    return SCHEMA.cube(values, own, store.settings())


def build_cube(store: Store, labels: Sequence[str] | None) -> xr.Dataset | None:
    """Join the variants' threshold cubes, for these rows or for all."""
    previous = previous_cube(store.cube) if labels is None else None
    parts = [part for label in labels or () for part in rows.parts_of(store, label)]
    measured: dict[tuple[str, str], _Entry] = {}
    for variant in store.variants():
        own = None if labels is None else [part.label for part in parts if part.store == variant]
        measured |= {(entry.label, entry.variant): entry for entry in _measured(variant, own)}
    found: dict[str, dict[str, _Entry]] = {}
    for entry in (*(_stored(store, previous, measured) if previous else ()), *measured.values()):
        found.setdefault(entry.label, {})[entry.variant] = entry
    if not found:
        return None
    in_order = sorted(found, key=lambda label: next(iter(found[label].values())).provenance.sort_key(label))
    in_order = stable_order(previous.encoder.values if previous else (), in_order)
    by_label = {label: _of_one_model(store, list(found[label].values())) for label in in_order}
    variants = _variants([each for row in by_label.values() for each in row])
    names = stable_order(previous.variant.values if previous else (), variants)
    return _assembled(store, by_label, {name: variants[name] for name in names})
