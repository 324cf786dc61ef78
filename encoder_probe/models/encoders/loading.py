"""From a model's spec to a loaded encoder: its architecture, its weights, its readout and its metric."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch

from encoder_probe.errors import NoTextTower, ProbeError, UnknownModel, WeightsUnavailable, did_you_mean
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.caller import restoring
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.backends import python_backend
from encoder_probe.models.encoders.base import Encoder, refusing_size
from encoder_probe.models.encoders.checkpoints import load_checkpoint
from encoder_probe.models.encoders.readouts import with_image_as_embedding, with_readout
from encoder_probe.models.encoders.stated import Stated
from encoder_probe.models.encoders.untrained import start_scales_at_one
from encoder_probe.models.encoders.usage import used_tensors
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.weights import adapters, checkpoint_paths, files
from encoder_probe.models.weights.checkpoint_files import read_checkpoint, refuse_rivals


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator for the CPU, where models are built. The caller's state comes back."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _pretrained(spec: ModelSpec, options: EncoderOptions) -> Encoder:
    """Load the published weights, or the user's module, and merge any adapters into it."""
    adapter = registry.adapter_of(spec)
    if registry.loader_name(spec) == "hf":  # that backend merges adapters itself, before it takes a tower out
        return registry.backend(spec).load(spec.name, options, adapter)
    if spec.module is None:
        encoder = registry.backend(spec).load(spec.name, options)
    else:
        module = deepcopy(spec.module) if spec.checkpoint else spec.module
        encoder = python_backend.from_module(module, options)

    adapter_folders = []
    model_folder = Path(spec.name).expanduser()
    if files.is_adapter(model_folder):
        adapter_folders.append(model_folder)
    if adapter:
        adapter_folders.append(adapter)
    for folder in adapter_folders:
        encoder.leftovers.append(adapters.merge_adapter(encoder.model, folder, with_text=bool(encoder.text)))
    return encoder


def _build(spec: ModelSpec, options: EncoderOptions, stated: Stated | None) -> Encoder:
    """Build the encoder. A checkpoint's weights are loaded later."""
    seed = spec.untrained_seed
    with seeded(seed or 0):  # so that a head which the weights lack is also the same in every run
        if spec.backend in registry.USERS_OWN or not spec.weights or registry.adapter_of(spec):
            encoder = _pretrained(spec, options)
            if seed is not None:
                encoder = python_backend.untrained(encoder)
        else:
            encoder = registry.backend(spec).load_untrained(spec.name, options, stated)
    if seed is not None:
        raised_scales = start_scales_at_one(encoder.model)
        return replace(encoder, revision=f"untrained:{seed}", facts=encoder.facts | {"raised_scales": raised_scales})
    return replace(encoder, revision="") if spec.weights else encoder


def _read_checkpoint(spec: ModelSpec, options: EncoderOptions) -> Stated:
    path, wanted_set = checkpoint_paths.split(spec.checkpoint)
    checkpoint = read_checkpoint(path, trusted=options.trust_remote_code)
    if path.is_dir():
        refuse_rivals(checkpoint.path)
    with_processor = registry.loader_name(spec) != "hf"  # that backend loads the whole processor itself
    return Stated.by(checkpoint, wanted_set, with_processor=with_processor)


def _with_stated_input(encoder: Encoder, stated: Stated | None, side: int | None) -> tuple[Encoder, Stated | None]:
    """Apply the user's input size or else the checkpoint's, and the checkpoint's normalisation."""
    if encoder.is_users_own or encoder.is_baseline:
        return encoder, stated
    size = stated.size if stated else None
    if side and side != max(size or encoder.size):
        size = (side, side)
    if size:
        encoder = encoder.at_size(size)
    if side or size:
        with refusing_size(encoder.size):
            used_tensors(encoder)  # only as a trial pass
    if stated is None:
        return encoder, None
    encoder, checkpoint = stated.normalised(encoder)
    return encoder, replace(stated, checkpoint=checkpoint)


def _load_model(spec: ModelSpec, options: EncoderOptions) -> tuple[Encoder, Stated | None]:
    """Do the part of loading that is the same for every readout."""
    stated = _read_checkpoint(spec, options) if spec.checkpoint else None
    side = registry.input_size(spec)
    try:
        encoder = _build(spec, options.model_copy(update={"input_size": side}), stated)
    except (WeightsUnavailable, UnknownModel) as error:
        if spec.source in registry.described():  # we know the name, so it is not misspelt, whatever the hub says
            raise WeightsUnavailable(str(error)) from error
        hint = did_you_mean(spec.source, registry.described()) if spec.backend in ("hf", "diffusers") else ""
        raise type(error)(f"{error}{hint}") from error
    if options.needed_part == "decoder":
        encoder = with_image_as_embedding(encoder)
    return _with_stated_input(encoder, stated, side)


def _finished(encoder: Encoder, stated: Stated | None, spec: ModelSpec) -> Encoder:
    """Set the readout, and then load a checkpoint's weights, since the readout decides which of them are needed."""
    if spec.readout:
        with restoring(encoder.model):
            encoder = with_readout(encoder, spec.readout)
    if stated and not registry.adapter_of(spec):
        encoder = load_checkpoint(encoder, stated.checkpoint, stated.wanted_set)
    if any(encoder.leftovers):
        used_ids = set(map(id, used_tensors(encoder)))
        for leftovers in encoder.leftovers:
            leftovers.refuse(used_ids)
    counters = stated.checkpoint.counters if stated else {}
    euclidean = encoder.euclidean or bool(spec.metric)
    return replace(encoder, leftovers=[], facts=encoder.facts | counters, euclidean=euclidean)


def _check_text_tower(encoder: Encoder, options: EncoderOptions) -> None:
    if options.needed_part == "text" and not (encoder.text or encoder.is_baseline):
        raise NoTextTower


def load(spec: ModelSpec, options: EncoderOptions) -> Encoder:
    """Load an encoder, with the text tower or decoder that `options.needed_part` asks for, if it has one."""
    encoder, stated = _load_model(spec, options)
    return _finished(encoder, stated, spec)


@contextmanager
def opened(spec: ModelSpec, options: EncoderOptions, readouts: Iterable[str]) -> Iterator[Callable[[str], Encoder]]:
    """Load a model once for several readouts. Asking for one that it lacks raises. A caller's module is restored."""
    model, stated = _load_model(spec, options)
    _check_text_tower(model, options)
    encoders: dict[str, Encoder | ProbeError] = {}
    for readout in sorted(readouts):  # all now, while the model is on the host
        try:
            encoders[readout] = _finished(model, stated, replace(spec, readout=readout))
        except ProbeError as error:
            encoders[readout] = error
    del stated  # to free the checkpoint's tensors

    def encoder_with(readout: str) -> Encoder:
        encoder_or_error = encoders[readout]
        if isinstance(encoder_or_error, ProbeError):
            raise encoder_or_error
        return encoder_or_error

    restoring_callers_module = nullcontext() if spec.module is None else restoring(model.model)
    with restoring_callers_module:
        yield encoder_with
