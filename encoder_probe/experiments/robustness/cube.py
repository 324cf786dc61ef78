"""The robustness cube: each encoder's IoU in each variant. docs/cubes.md describes its variables."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.console import say
from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.experiments.encoder_base.provenance import place_in_training, spec_of
from encoder_probe.experiments.robustness.config import folder_name
from encoder_probe.experiments.thresholds.cube import CELL, cell_coordinates, cell_dims, protocol_of
from encoder_probe.models import fingerprint
from encoder_probe.models.options import READOUTS
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.stimuli.scene_settings import SCENES
from encoder_probe.store.cubes import column, encoder_cube, previous_cube, provenance_by_encoder, stable_order
from encoder_probe.store.records import Record
from encoder_probe.store.result import Result
from encoder_probe.store.selections import Shape
from encoder_probe.store.study import Study, only_in_cube

CHOICES = ("scene", "lightness", "seed", "readout")
_BY_VARIANT = {"solver": "", "precision": "", "precision_setting": "", "precision_error": np.nan, "device": ""}
_BY_VARIANT |= dict.fromkeys(("solver_error", "solver_error_limit", "flagged_cells"), np.nan) | {"fingerprint": ""}
SHAPE = Shape(
    "robustness",
    "encoder",
    "iou",
    {
        "iou": f"encoder variant {CELL}",
        "chance ceiling": f"variant {CELL}",
        " ".join(["miou", *_BY_VARIANT]): "encoder variant",
        " ".join(CHOICES): "variant",
    },
    cells=True,
)
_IDENTITY = ("weights_sha256", "input_size")
_FACTS = ("paradigm", "architecture", "training_data", "parameters")
_OF_CHECKPOINTS = ("series", "step", "epoch", "weights_set")
_BY_ENCODER = (*_IDENTITY, *_FACTS, "encoder_name", "weights", "metric", "revision", "versions", *_OF_CHECKPOINTS)


@dataclass(frozen=True)
class _Entry:
    """One encoder in one variant."""

    label: str
    folder: str
    choices: dict[str, Any]
    facts: dict[str, Any]
    cells: dict[str, NDArray[Any]]  # iou, chance and ceiling

    @property
    def variant(self) -> str:
        return f"{self.folder}+{self.choices['readout']}".removesuffix("+default")


def restored(cube: xr.Dataset) -> xr.Dataset:
    cube = SHAPE.restore(cube)
    cube = cube.assign_coords({key: ("variant", cube.variant.values) for key in CHOICES if key not in cube.variables})
    return cube.assign(miou=cube.iou.mean(cell_dims(cube), skipna=False))


def _cells(cube: xr.Dataset) -> dict[str, NDArray[Any]]:
    return {name: cube[name].values for name in ("iou", "chance", "ceiling")}


def _measured(experiment: EncoderExperiment) -> Iterator[_Entry]:
    if (cube := experiment.collect()) is None:
        return
    protocol = protocol_of(cube)
    shown = {"scene": protocol.scene, "lightness": np.nan if protocol.references else protocol.lightness}
    for label, row in provenance_by_encoder(cube).items():
        spec = spec_of(label, row)
        choices = shown | {"seed": protocol.seed, "readout": spec.readout or "default"}
        cells = _cells(cube.sel(encoder=label))
        yield _Entry(spec.with_readout("").label, experiment.study.out.name, choices, row, cells)


def _stored(study: Study, cube: xr.Dataset, measured: Collection[tuple[str, str]]) -> Iterator[_Entry]:
    """Yield the entries that only the cube has, as when it was copied without its parts."""
    has_score = cube.miou.notnull() | cube.iou.notnull().any(cell_dims(cube))
    for label, row in provenance_by_encoder(cube).items():
        for variant in cube.variant.values[has_score.sel(encoder=label).values]:
            # A baseline's one entry stands under every readout.
            if (label, variant.partition("+")[0] if label.startswith("baseline:") else variant) in measured:
                continue
            one = cube.sel(encoder=label, variant=variant)
            choices, facts = ({key: one[key].item() for key in keys if key in one} for keys in (CHOICES, _BY_VARIANT))
            folder = folder_name(choices["scene"], choices["lightness"], choices["seed"])
            entry = _Entry(label, folder, choices, row | facts, _cells(one))
            if entry.variant != variant or any(np.isnan(each).any() for each in entry.cells.values()):
                raise only_in_cube(study, [label])
            yield entry


def _of_one_model(study: Study, entries: list[_Entry]) -> list[_Entry]:
    """A row never mixes models: where they differ, that of the last command is kept."""
    label = entries[0].label
    asked = Record(study, label).read().get("parts") or []
    latest = max(entries, key=lambda each: [each.folder, _part_label(each)] in asked)
    # Each readout has a fingerprint of its own.
    prints = {
        each.choices["readout"]: each.facts
        for each in sorted(entries, key=lambda each: [each.folder, _part_label(each)] in asked)
        if each.facts.get("fingerprint")
    }

    def is_latest(entry: _Entry) -> bool:
        own = entry.facts.get("fingerprint")
        behaves_alike = not own or fingerprint.same(entry.facts, prints[entry.choices["readout"]]) is not False
        return behaves_alike and all(entry.facts[key] == latest.facts[key] for key in _IDENTITY)

    same = list(filter(is_latest, entries))
    if left_out := sorted({each.variant for each in entries} - {each.variant for each in same}):
        say(f"{label} had other weights, code or input size in {', '.join(left_out)}. Left out.", error=True)
    return same


def _part_label(entry: _Entry) -> str:
    return spec_of(entry.label, entry.facts | {"readout": ""}).with_readout(entry.choices["readout"]).label


def _place(entry: _Entry) -> tuple[Any, ...]:
    scene, lightness, seed, readout = (entry.choices[key] for key in CHOICES)
    return READOUTS.index(readout), seed, np.nan_to_num(lightness), list(SCENES).index(scene)


def _variants(entries: list[_Entry]) -> list[_Entry]:
    """An entry for each variant. A baseline has no readout, so it makes a variant only where no model does."""
    models = [each for each in entries if each.facts["paradigm"] != "baseline"]
    folders = {each.folder for each in models}
    return sorted([*models, *(each for each in entries if each.folder not in folders)], key=_place)


def build_cube(study: Study, experiments: Iterable[EncoderExperiment]) -> xr.Dataset | None:
    previous = previous_cube(study.cube)
    found: dict[str, dict[str, _Entry]] = {}
    measured = {(entry.label, entry.variant): entry for each in experiments for entry in _measured(each)}
    for entry in (*(_stored(study, previous, measured) if previous else ()), *measured.values()):
        found.setdefault(entry.label, {})[entry.variant] = entry
    if not found:
        return None
    in_order = sorted(found, key=lambda label: place_in_training(label, next(iter(found[label].values())).facts))
    labels = stable_order(previous.encoder.values if previous else (), in_order)
    rows = {label: _of_one_model(study, list(found[label].values())) for label in labels}
    variants = {each.variant: each for each in _variants([each for row in rows.values() for each in row])}
    variants = {name: variants[name] for name in stable_order(previous.variant.values if previous else (), variants)}

    def entry_for(row: list[_Entry], variant: _Entry) -> _Entry | None:
        key = "folder" if row[0].facts["paradigm"] == "baseline" else "variant"
        return next((each for each in reversed(row) if getattr(each, key) == getattr(variant, key)), None)

    table = [entry_for(row, variant) for row in rows.values() for variant in variants.values()]
    protocol, shape = Protocol.parse(study.settings()), (len(rows), len(variants))
    iou = np.stack([each.cells["iou"] if each else np.full(protocol.shape, np.nan) for each in table])
    variables: dict[str, Any] = {
        "iou": (("encoder", "variant", *protocol.axes), iou.reshape(shape + protocol.shape)),
        "miou": (("encoder", "variant"), iou.reshape(*shape, -1).mean(axis=2)),
    }
    for name in ("chance", "ceiling"):
        variables[name] = (("variant", *protocol.axes), np.stack([each.cells[name] for each in variants.values()]))
    for name, blank in _BY_VARIANT.items():
        values = column([each.facts.get(name, blank) if each else blank for each in table])
        variables[name] = (("encoder", "variant"), values.reshape(shape))
    coords = {key: ("variant", column([each.choices[key] for each in variants.values()])) for key in CHOICES}
    results = {
        label: Result({}, {key: value for key, value in row[-1].facts.items() if key in _BY_ENCODER})
        for label, row in rows.items()
    }
    axes = {"variant": column(list(variants)), **cell_coordinates(protocol)}
    return encoder_cube(variables, axes | coords, results, study.settings())
