"""Studies of made-up encoders. Their numbers load the machinery, and mean nothing."""

from pathlib import Path

import numpy as np

from encoder_probe import probe
from encoder_probe.experiments import find_stage
from encoder_probe.models.encoders import registry
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.records import Record
from encoder_probe.store.results import Provenance, Result
from encoder_probe.store.study import Store


def write_study(out: Path, labels: list[str], protocol: Protocol) -> None:
    """Write thresholds whose distances are noise around stretched CIELAB."""
    study = Store(out, "thresholds")
    stimuli = build_stimuli(protocol)
    roster = registry.roster()
    study.pin(protocol.to_json())
    offsets = stimuli.lab - stimuli.reference_lab[:, None]
    for index, label in enumerate(labels):
        random = np.random.default_rng(index)
        stretch = np.eye(3) + random.normal(0, random.uniform(0.1, 0.8), (len(offsets), 3, 3))
        distance = 1e-5 * ((offsets @ stretch) ** 2).sum(axis=-1) * random.lognormal(0, 0.02, offsets.shape[:2])
        is_adaptive = index % 2 == 1
        measured = random.random(distance.shape) < (0.1 if is_adaptive else 1)
        roster_model = registry.parse(roster[index % len(roster)])
        provenance = registry.facts(roster_model) | {
            **dict.fromkeys(("revision", "weights_sha256", "readout", "activation", "device", "versions"), "synthetic"),
            "parameters": int(10 ** random.uniform(6, 9)),
            "metric": "cosine",
            "input_size": 224,
            "solver": "adaptive" if is_adaptive else "exact",
            "precision": "fp32",
            "precision_guard": "",
        }
        arrays = {"distance": distance.astype(np.float32), "measured": measured}
        Result(arrays, Provenance.from_json(provenance | {"encoder_name": label})).save(study, label)
        Record(study, label).update(state="ended")


def write_copies(out: Path, labels: list[str], stage: str, baseline: str, **settings: object) -> None:
    """Measure a baseline, and store a slightly changed copy of it under each label."""
    probe(baseline, stage=stage, out=out, report=False, **settings)
    study = find_stage(stage).store(out)
    measured = Result.read(study, baseline)
    assert measured
    schema = find_stage(stage).schema
    scores = [
        name
        for name, variable in schema.stage_variables.items()
        if variable.units == "ΔE00" and "encoder" in variable.dims
    ]
    for index, label in enumerate(labels):
        factor = np.random.default_rng(index).uniform(1, 3)
        arrays = measured.arrays | {name: factor * measured.arrays[name] for name in scores if name in measured.arrays}
        provenance = measured.provenance.updated({"encoder_name": label, "paradigm": "unknown"})
        Result(arrays, provenance).save(study, label)
        Record(study, label).update(state="ended")
