"""From a loaded encoder to a result: its identity, its embedder, and the steps of its measurement."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, cast

import numpy as np
import torch

from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.devices import choose_device, device_name
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.continuity import traced
from encoder_probe.models.encoders.embedder import TRIAL_COLORS, Embedder
from encoder_probe.models.encoders.usage import usage
from encoder_probe.models.encoders.vetting import vetted_fingerprint
from encoder_probe.models.options import CENTRED, PLAIN, EncoderOptions
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stimuli.scenes import FLAT, Scene
from encoder_probe.store.results import Arrays, Facts, Provenance, Result


def _versions(model: ModelSpec) -> str:
    names = ["encoder_probe", "torch"]
    if library := registry.BACKENDS.get(model.backend):
        names.append(library)
    return ", ".join(f"{name} {version(name)}" for name in names)


def _jump_in(scene: Scene, embedder: Embedder) -> str:
    """Say what can make the image of a user's own scene jump with the colour. Ours are affine, and then clipped."""
    users_scene = scene.users_scene
    if not users_scene:
        return ""
    colors = torch.tensor(TRIAL_COLORS, device=embedder.device)
    _, jump = traced(lambda srgb: users_scene.draw(srgb, embedder.encoder.size), colors)
    return f"in the scene, {jump}" if jump else ""


def _metric(encoder: Encoder, options: EncoderOptions) -> str:
    if options.needed_part == "decoder":  # it gives images, and no embeddings
        return ""
    return "euclidean" if encoder.euclidean else "cosine"


@dataclass
class Measurement:
    """One encoder under one set of settings, in which no `auto` is left. `arrays` holds what is known so far."""

    embedder: Embedder
    settings: EncoderSettings
    provenance: Provenance
    arrays: Arrays = field(default_factory=dict)

    def resume(self, checkpoint: Result) -> None:
        """Go on from a checkpoint, with the solver and the arithmetic that made it."""
        earlier = checkpoint.provenance.to_json()
        choices = [key for key in ("precision", "solver") if key in type(self.settings).model_fields]
        self.settings = self.settings.model_copy(update={key: earlier[key] for key in choices})
        of_this_run = ("versions", "precision_setting", "fingerprint", "device", "group", "control")
        self.provenance = self.provenance.updated({key: earlier[key] for key in earlier if key not in of_this_run})
        self.arrays = checkpoint.arrays

    def steps(self, measure: Callable[[Embedder, Any, Arrays], Iterator[float]]) -> Generator[float]:
        """Do what is left, and yield the share done at each moment that is fit for saving."""
        steps = measure(self.embedder, self.settings, self.arrays)
        facts = yield from cast("Generator[float, None, Facts | None]", steps)
        self.provenance = self.provenance.updated(facts or {})

    @property
    def result(self) -> Result:
        return Result(self.arrays, self.provenance)


class Identified:
    """A loaded encoder on its device, which has been hashed and vetted. Several measurements may share it."""

    def __init__(self, model: ModelSpec, encoder: Encoder, options: EncoderOptions) -> None:
        metric = _metric(encoder, options)
        if model.is_baseline:  # it costs little, so it runs alike everywhere
            options = EncoderOptions(device="cpu")
        device = choose_device(options.device)
        digest = encoder.digest()
        self._model = model
        self._embedder = Embedder(encoder, device, "fp32", options.batch_size)
        vetted = "" if model.is_baseline else vetted_fingerprint(self._embedder)
        self._usage = usage(encoder)
        facts = registry.facts(model) | {"parameters": self._usage.parameters, "activation": encoder.activation}
        facts |= model.design | encoder.facts
        if model.checkpoint:
            facts["series"] = model.series
        if model.input_size and model.backend not in registry.OPEN_SIZES:
            facts["input_size_setting"] = model.input_size
        self.provenance = Provenance(
            encoder_name=model.source,
            weights=model.weights,
            readout=model.readout or encoder.readout,
            metric=metric,
            input_size=max(encoder.size),
            revision=encoder.revision or f"sha256:{digest[:16]}",
            weights_sha256=digest,
            fingerprint=vetted,
            precision_setting=options.precision,
            device=device_name(device),
            versions=_versions(model),
        ).updated(facts)

    def measurement(self, settings: EncoderSettings) -> Measurement:
        asked = self.provenance.precision_setting
        settings = settings.model_copy(update={"precision": asked})
        scene = FLAT if self._model.is_baseline else Scene(settings.protocol)  # a baseline sees the colour itself
        jump = self._usage.jump or _jump_in(scene, self._embedder)
        settings = settings.resolved(self._model, self._usage.multiply_adds, jump, on_gpu=self._embedder.on_gpu)
        is_plain = settings.precision in PLAIN
        # A centred precision starts from an fp32 embedder, which checks it.
        embedder = self._embedder.changed(scene=scene, precision=settings.precision if is_plain else "fp32")
        facts = {"precision": settings.precision, "precision_error": np.nan if is_plain else 0.0}
        if asked in CENTRED and settings.precision != asked:
            facts["precision_guard"] = f"ran in fp32, since {asked} is for the exact solver"
        return Measurement(embedder, settings, self.provenance.updated(facts | settings.per_row()))
