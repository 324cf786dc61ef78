"""Builds timm models: with published weights, noting what timm's loading skips, or as a checkpoint states them."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import timm
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.encoders.stated import Size, Stated
from encoder_probe.models.weights.tensor_loading import Leftovers, shapes_of


def _without_known_gaps(model: Any, lacking: list[str], spare: list[str]) -> tuple[list[str], list[str]]:
    """Excuse the two ways in which timm's own files are known to differ from its models."""
    architecture = model.pretrained_cfg.get("architecture", "")
    tag = model.pretrained_cfg.get("tag")
    if tag == "fcmae" or architecture.endswith("_fl"):  # pretrained with no head, whose norm starts as a plain one
        lacking = [name for name in lacking if not name.startswith("head.norm.")]
    if architecture.startswith("dla"):  # the original has projections that it never runs
        spare = [name for name in spare if ".project." not in name]
    return lacking, spare


def pretrained(source: str, weights: Path, **arguments: Any) -> tuple[Any, Leftovers]:
    """Create the model with its weights, and list what did not match.

    timm loads some models leniently, and only logs the mismatches. It builds and loads in one call, so we hook every
    module as it is built, and read torch's own lists.
    """
    reports: dict[nn.Module, tuple[Any, list[str], list[str]]] = {}
    watched: set[nn.Module] = set()

    def note(module: nn.Module, state: Any, prefix: str, *rest: Any) -> None:
        if not prefix:
            _metadata, _strict, missing_keys, unexpected_keys, *_ = rest
            reports[module] = (state, missing_keys, unexpected_keys)  # torch goes on to fill the two lists

    with ExitStack() as hooks:

        def watch(parent: nn.Module, *_: object) -> None:
            if parent not in watched:
                watched.add(parent)
                hooks.enter_context(parent.register_load_state_dict_pre_hook(note))

        hooks.enter_context(register_module_module_registration_hook(watch))
        model = timm.create_model(source, pretrained=True, **arguments)
    state, lacking, spare = reports.get(model, ({}, [], []))
    lacking, spare = _without_known_gaps(model, lacking, spare)
    shapes = shapes_of({name: state[name] for name in spare})
    return model, Leftovers(weights, model, model.state_dict(keep_vars=True), lacking, spare=shapes)


def patch_embedding_size(model: Any) -> Any:
    """Give the image size that the model's patch embedding was built for, or None."""
    patch_embedding = getattr(model, "patch_embed", None)
    return getattr(patch_embedding, "img_size", None)


def _stated_arguments(stated: Stated) -> dict[str, Any]:
    settings = stated.settings
    arguments = {}
    if "architecture" in settings or timm.is_model(str(settings.get("model"))):
        arguments = settings.get("model_args", {}) | settings.get("model_kwargs", {})
        arguments.pop("num_classes", None)  # a classifier must not pass for the projection of the named tag
    if settings.get("gp"):
        arguments["global_pool"] = settings["gp"]
    return arguments


def _follow_stated_name(model: Any, stated: Stated) -> None:
    """Refuse another architecture, which may have the same tensors, and take the preprocessing of a stated tag."""
    name = stated.settings.get("architecture") or stated.settings.get("model")
    if not isinstance(name, str) or not timm.is_model(name) or stated.wanted_set:
        return
    if name.partition(".")[0] != model.pretrained_cfg.get("architecture"):
        raise ProbeError(f"{stated.checkpoint.path} was trained as {name}. Use encoder=timm:{name}.")
    has_default_tag = stated.is_from_timms_script and "." not in name  # the script takes it when none is named
    if has_default_tag or name in timm.list_pretrained():
        config = timm.get_pretrained_cfg(name)
        model.pretrained_cfg |= {"mean": config.mean, "std": config.std, "input_size": config.input_size}


def _has_same_positions(model: Any, stated: Stated) -> bool:
    positions = getattr(model, "pos_embed", None)
    shape = getattr(positions, "shape", None)
    return any(key.endswith("pos_embed") and tensor.shape == shape for key, tensor in stated.checkpoint.tensors.items())


def _size_to_build_for(model: Any, built_for: int, stated: Stated | None, side: int | None) -> Size | None:
    """Go by the checkpoint's position embeddings, then by the user's `side`, and then by the stated size."""
    if stated is None:
        return (side, side) if side else None
    if fitting_side := stated.size_of_positions(model, built_for):
        is_oblong = stated.size and min(stated.size) != max(stated.size)
        return stated.size if is_oblong else (fitting_side, fitting_side)
    if _has_same_positions(model, stated):
        return None  # whatever size it was shown in training, it resampled its positions
    return (side, side) if side else stated.size


def untrained(
    source: str, arguments: dict[str, Any], stated: Stated | None, side: int | None
) -> tuple[Any, Size | None]:
    """Create a model that the checkpoint's weights fit. Also give the `img_size` that it needed, if it needed one."""
    if stated:
        arguments = arguments | _stated_arguments(stated)
    try:
        model = timm.create_model(source, **arguments)
    except TypeError as error:
        raise ProbeError(f"timm cannot build it with the stated arguments ({describe(error)}).") from error
    built_for = patch_embedding_size(model) or model.pretrained_cfg["input_size"][1:]
    size = _size_to_build_for(model, built_for[-1], stated, side)
    if not model.pretrained_cfg.get("fixed_input_size"):
        size = None
    if size and size != tuple(built_for):
        model = timm.create_model(source, **arguments | {"img_size": size})
    if stated:
        _follow_stated_name(model, stated)
    return model, size
