"""From a model's spec to a loaded encoder: its architecture, its weights, its readout and its metric."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from encoder_probe.errors import NoTextTower, ProbeError, UnknownModel, WeightsUnavailable, describe, did_you_mean
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.caller import restoring, set_mode
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.backends import python_backend
from encoder_probe.models.encoders.base import Encoder, refusing_size
from encoder_probe.models.encoders.checkpoints import load_checkpoint
from encoder_probe.models.encoders.stated import Stated
from encoder_probe.models.encoders.untrained import start_scales_at_one
from encoder_probe.models.encoders.usage import used_tensors
from encoder_probe.models.options import ROUND_TRIP_READOUT, EncoderOptions
from encoder_probe.models.weights import adapters, checkpoint_paths
from encoder_probe.models.weights.checkpoint_files import read_checkpoint, refuse_rivals

_CLASS_TOKEN = r"cls_token\d*|class_token|class_embedding"
_LEADING_TOKENS = rf"{_CLASS_TOKEN}|(reg|register|dist|distillation|storage)_tokens?"


def _count_tokens(model: nn.Module, names: str, width: int) -> int:
    """Count the learned tokens that the model puts before its patches."""
    found = (each for name, each in model.named_parameters() if re.fullmatch(names, name.rpartition(".")[2]))
    return sum(each.numel() // width for each in found if each.shape[-1] == width)


def with_readout(encoder: Encoder, readout: str, *, any_first_token: bool = False) -> Encoder:
    """Change its readout. `any_first_token` takes the user's word that the first token is a class token."""
    last_layer = encoder.last_layer
    lacks = f"It has no readout={readout}"
    try:
        with torch.no_grad():
            device = next(encoder.model.parameters(), torch.empty(0)).device
            pixels = encoder.normalise(torch.zeros(1, 3, *encoder.size)).to(device)
            trial = last_layer(set_mode(encoder.model, training=False), pixels)
    except Exception as error:
        raise ProbeError(f"{lacks}: its last layer cannot be read ({describe(error)}).") from error
    if not isinstance(trial, Tensor) or trial.ndim not in (3, 4) or len(trial) != 1:
        got = tuple(trial.shape) if isinstance(trial, Tensor) else f"a {type(trial).__name__}"
        raise ProbeError(f"{lacks}: for one image its last layer gives {got}, and not N×tokens×C or N×C×H×W.")
    has_tokens = trial.ndim == 3
    width = trial.shape[-1]
    leading = _count_tokens(encoder.model, _LEADING_TOKENS, width) if has_tokens else 0
    if readout == "cls" and not (has_tokens and (any_first_token or _count_tokens(encoder.model, _CLASS_TOKEN, width))):
        raise ProbeError(f"{lacks}, since it has no class token. Use readout=mean or readout=flatten.")
    if readout == "mean" and leading >= trial.shape[1]:
        raise ProbeError(f"{lacks}, since its last layer has no patch tokens. Use readout=cls.")

    def read(model: nn.Module, images: Tensor) -> Tensor:
        features = last_layer(model, images)
        if readout == "mean":
            return features[:, leading:].mean(dim=1) if has_tokens else features.mean(dim=(2, 3))
        return features[:, 0] if readout == "cls" else features.reshape(len(features), -1)

    return replace(encoder, readout_fn=read)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator for the CPU, where models are built. The caller's state comes back."""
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
        encoder.leftovers.append(adapters.merge_adapter(encoder.model, folder, with_text=bool(encoder.text)))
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
    if seed is not None:
        facts = encoder.facts | {"raised_scales": start_scales_at_one(encoder.model)}
        return replace(encoder, revision=f"untrained:{seed}", facts=facts)
    return replace(encoder, revision="") if spec.weights else encoder


def _read(spec: ModelSpec, options: EncoderOptions) -> Stated:
    path, wanted_set = checkpoint_paths.split(spec.checkpoint)
    checkpoint = read_checkpoint(path, trusted=options.trust_remote_code)
    if path.is_dir():
        refuse_rivals(checkpoint.path)
    return Stated.by(checkpoint, wanted_set, with_processor=registry.loader_name(spec) != "hf")  # hf loads it whole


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
            used_tensors(encoder)
    if stated is None:
        return encoder, None
    encoder, checkpoint = stated.normalised(encoder)
    return encoder, replace(stated, checkpoint=checkpoint)


def _from_images_to_images(encoder: Encoder) -> Encoder:
    """Make the image that it gives back its embedding."""
    trip = encoder.readout_fn

    def flattened(model: nn.Module, images: Tensor) -> Tensor:
        output = trip(model, images)
        if not isinstance(output, Tensor) or output.shape != images.shape or not output.is_floating_point():
            got = f"{tuple(output.shape)} of {output.dtype}" if isinstance(output, Tensor) else type(output).__name__
            advice = " Choose an input_size that its downsampling divides." * (encoder.readout == ROUND_TRIP_READOUT)
            raise ProbeError(f"It must give back float images of the shape {tuple(images.shape)}, not {got}.{advice}")
        return output.flatten(1)

    return replace(encoder, readout_fn=flattened, euclidean=True, flat_maps=False)


def _load_model(spec: ModelSpec, options: EncoderOptions) -> tuple[Encoder, Stated | None]:
    """Do the part of loading that is the same for every readout."""
    stated = _read(spec, options) if spec.checkpoint else None
    side = registry.input_size(spec)
    try:
        encoder = _build(spec, options.model_copy(update={"input_size": side}), stated)
    except (WeightsUnavailable, UnknownModel) as error:
        if spec.source in registry.described():  # no misspelling, whatever the hub says
            raise WeightsUnavailable(str(error)) from error
        hint = did_you_mean(spec.source, registry.described()) if spec.backend in ("hf", "diffusers") else ""
        raise type(error)(f"{error}{hint}") from error
    return _with_stated_input(
        _from_images_to_images(encoder) if options.needed_part == "decoder" else encoder, stated, side
    )


def _finished(encoder: Encoder, stated: Stated | None, spec: ModelSpec) -> Encoder:
    """Give it its readout, and then a checkpoint's weights, since the readout decides which of them it needs."""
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


def _check_text_tower(encoder: Encoder, options: EncoderOptions) -> None:
    if options.needed_part == "text" and not (encoder.text or encoder.is_baseline):
        raise NoTextTower


def load(spec: ModelSpec, options: EncoderOptions) -> Encoder:
    """Load it with what `options` keeps, as far as it has that."""
    return _finished(*_load_model(spec, options), spec)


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
    del stated  # a checkpoint's tensors

    def encoder_with(readout: str) -> Encoder:
        if isinstance(found := encoders[readout], ProbeError):
            raise found
        return found

    with restoring(model.model) if spec.module is not None else nullcontext():
        yield encoder_with
