"""From a model's spec to a loaded encoder: its architecture, its weights, its readout and its metric."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch

from encoder_probe.errors import ProbeError, UnknownModel, WeightsUnavailable, describe, did_you_mean
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models import adapters, checkpoint_paths
from encoder_probe.models.checkpoint_files import read_checkpoint
from encoder_probe.models.encoders import python_backend, registry
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.checkpoints import load_checkpoint
from encoder_probe.models.encoders.readouts import with_readout
from encoder_probe.models.encoders.stated import Stated
from encoder_probe.models.encoders.usage import used_tensors
from encoder_probe.models.module_state import restoring
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.rival_weights import refuse_rivals


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """torch's generator for the CPU, where models are built. The caller's state comes back."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _pretrained(spec: ModelSpec, options: EncoderOptions) -> Encoder:
    adapter = registry.adapter_of(spec)
    if registry.loader_name(spec) == "hf":  # which merges before it takes a tower out
        return registry.backend(spec).load(spec.name, options, adapter)
    if spec.module is not None:
        encoder = python_backend.from_module(deepcopy(spec.module) if spec.checkpoint else spec.module, options)
    else:
        encoder = registry.backend(spec).load(spec.name, options)
    beside = Path(spec.name).expanduser()
    for folder in filter(None, [beside if adapters.is_adapter(beside) else None, adapter]):
        encoder.leftovers.append(adapters.merge_adapter(encoder.model, folder))
    return encoder


def _build(spec: ModelSpec, options: EncoderOptions, stated: Stated | None) -> Encoder:
    """Build it with all but a checkpoint's weights."""
    seed = spec.untrained_seed
    with seeded(seed or 0):  # a head that the weights lack is the same in every run, too
        if spec.backend in registry.USERS_OWN or not spec.weights or registry.adapter_of(spec):
            encoder = _pretrained(spec, options)
            encoder = encoder if seed is None else python_backend.untrained(encoder)
        else:
            encoder = registry.backend(spec).load_untrained(spec.name, options, stated)
    return replace(encoder, revision="" if seed is None else f"untrained:{seed}") if spec.weights else encoder


def _read(spec: ModelSpec, options: EncoderOptions) -> Stated:
    path, wanted_set = checkpoint_paths.split(spec.checkpoint)
    checkpoint = read_checkpoint(path, trusted=options.trust_remote_code)
    if path.is_dir():
        refuse_rivals(checkpoint.path)
    return Stated.by(checkpoint, wanted_set, with_processor=registry.loader_name(spec) != "hf")  # hf loads it whole


def _with_stated_input(encoder: Encoder, stated: Stated | None, side: int | None) -> tuple[Encoder, Stated | None]:
    """Apply the user's input size or else the checkpoint's, and the checkpoint's normalisation."""
    if encoder.is_users_own:
        return encoder, stated
    size = stated.size if stated else None
    if side and side != max(size or encoder.size):
        size = (side, side)
    if size and size != encoder.size:
        encoder = encoder.at_size(size)
        try:
            used_tensors(encoder)
        except (RuntimeError, ValueError, AssertionError) as error:
            raise ProbeError(f"It cannot take images of {size[0]}×{size[1]} px ({describe(error)}).") from error
    if stated is None:
        return encoder, None
    encoder, checkpoint = stated.normalised(encoder)
    return encoder, replace(stated, checkpoint=checkpoint)


def load(spec: ModelSpec, options: EncoderOptions) -> Encoder:
    stated, side = _read(spec, options) if spec.checkpoint else None, registry.input_size(spec)
    try:
        encoder = _build(spec, options.model_copy(update={"input_size": side}), stated)
    except (WeightsUnavailable, UnknownModel) as error:
        if spec.source in registry.described():  # no misspelling, whatever the hub says
            raise WeightsUnavailable(str(error)) from error
        hint = did_you_mean(spec.source, registry.described()) if spec.backend in ("hf", "diffusers") else ""
        raise type(error)(f"{error}{hint}") from error
    encoder, stated = _with_stated_input(encoder, stated, side)
    if spec.readout:
        with restoring(encoder.model):
            encoder = with_readout(encoder, spec.readout, any_first_token=encoder.is_users_own)
    if stated and not registry.adapter_of(spec):
        encoder = load_checkpoint(encoder, stated.checkpoint, stated.wanted_set)
    if any(encoder.leftovers):
        used = set(map(id, used_tensors(encoder)))
        for left in encoder.leftovers:
            left.refuse(used)
    facts = encoder.facts | (stated.checkpoint.counters if stated else {})
    return replace(encoder, leftovers=[], facts=facts, euclidean=encoder.euclidean or bool(spec.metric))
