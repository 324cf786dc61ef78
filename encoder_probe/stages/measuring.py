"""From a loaded encoder to a result: its identity, its embedder, and the steps of its measurement."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from encoder_probe.color.spaces import Floats
from encoder_probe.hashing import sha256
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.devices import choose_device, device_name
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.encoders.continuity import traced
from encoder_probe.models.encoders.embedder import TRIAL_COLORS, Embedder
from encoder_probe.models.encoders.usage import usage
from encoder_probe.models.encoders.vetting import vetted_fingerprint
from encoder_probe.models.options import CENTRED, PLAIN, EncoderOptions
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stimuli.scenes import FLAT, Scene
from encoder_probe.store import fingerprint
from encoder_probe.store.results import Arrays, Facts, Provenance, Result

_TRIAL_IMAGES = 512
_TRIAL_SIZE = (224, 224)


def _versions(model: ModelSpec) -> str:
    names = filter(None, ("encoder_probe", "torch", registry.BACKENDS.get(model.backend)))
    return ", ".join(f"{name} {version(name)}" for name in names)


def _jump_in(scene: Scene, embedder: Embedder) -> str:
    """Say what can make the image of a user's own scene jump with the colour. Ours are affine, and then clipped."""
    if not (own := scene.own):
        return ""
    colors = torch.tensor(TRIAL_COLORS, device=embedder.device)
    _, jump = traced(lambda srgb: own.draw(srgb, embedder.encoder.size), colors)
    return jump and f"in the scene, {jump}"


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
        facts = yield from cast(
            "Generator[float, None, Facts | None]", measure(self.embedder, self.settings, self.arrays)
        )
        self.provenance = self.provenance.updated(facts or {})

    @property
    def result(self) -> Result:
        return Result(self.arrays, self.provenance)


class Identified:
    """A loaded encoder on its device, which has been hashed and vetted. Several measurements may share it."""

    def __init__(self, model: ModelSpec, encoder: Encoder, options: EncoderOptions) -> None:
        metric = "" if options.needed_part == "decoder" else "euclidean" if encoder.euclidean else "cosine"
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
        embedder = self._embedder.changed(scene=scene, precision=settings.precision if is_plain else "fp32")
        facts = {"precision": settings.precision, "precision_error": np.nan if is_plain else 0.0}
        if asked in CENTRED and settings.precision != asked:
            facts["precision_guard"] = f"ran in fp32, since {asked} is for the exact solver"
        return Measurement(embedder, settings, self.provenance.updated(facts | settings.per_row()))


def trial_run(
    measure: Callable[[Embedder, Any, Arrays], Iterator[float]], settings: EncoderSettings
) -> tuple[str, Arrays | None]:
    """Run the user's own experiment on a fixed linear encoder, for its first few hundred images.

    Return a hash of what it drew and measured, and its arrays if it came to its end.
    """
    seen: list[Floats] = []

    def embed(_: nn.Module, images: Tensor) -> Tensor:
        seen.append(fingerprint.fold(images.flatten(1).double().numpy()) / np.sqrt(images[0].numel() / 32))
        return torch.from_numpy(1 + seen[-1])

    encoder = Encoder(nn.Identity(), Normalisation.of(_TRIAL_SIZE), "trial", embed, flat_maps=False)
    arrays: Arrays = {}
    is_whole = True
    for _ in measure(Embedder(encoder, torch.device("cpu"), "fp32", 16), settings, arrays):
        if sum(map(len, seen)) >= _TRIAL_IMAGES:
            is_whole = False
            break
    numbers = [np.asarray(each) for _, each in sorted(arrays.items())]
    numbers = [np.nan_to_num(each.astype(float), posinf=0, neginf=0) for each in numbers if each.dtype.kind in "biuf"]
    # Each is scaled to about 1, by a power of two so that a change of its scale still shows.
    scales = [np.frexp(1.1 * np.abs(each).max(initial=0))[1] for each in numbers]
    measured = [np.ldexp(each, -scale).ravel() for each, scale in zip(numbers, scales, strict=True)]
    drawn = [each.ravel() for each in seen]
    hashes = [fingerprint.rounded_hash(np.concatenate([[1], *parts])) for parts in (drawn, [scales, *measured])]
    return sha256(repr(hashes))[:16], arrays if is_whole else None
