"""Builds timm models as a checkpoint states them, and finds what timm's own loading passes over."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import timm
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.encoders.stated import Stated
from encoder_probe.models.tensor_loading import Leftovers, shapes_of


def _as_published(model: Any, lacking: list[str], spare: list[str]) -> tuple[list[str], list[str]]:
    """Excuse the two ways in which timm's own files are known to differ from its models."""
    architecture, tag = model.pretrained_cfg.get("architecture", ""), model.pretrained_cfg.get("tag")
    if tag == "fcmae" or architecture.endswith("_fl"):  # pretrained with no head, whose norm starts as a plain one
        lacking = [name for name in lacking if not name.startswith("head.norm.")]
    if architecture.startswith("dla"):  # the original has projections that it never runs
        spare = [name for name in spare if ".project." not in name]
    return lacking, spare


def pretrained(source: str, weights: Path, **arguments: Any) -> tuple[Any, Leftovers]:
    """Create the model with its weights. timm loads some leniently, and only logs what did not match."""
    reports: dict[nn.Module, tuple[Any, list[str], list[str]]] = {}
    watched: set[nn.Module] = set()

    def note(module: nn.Module, state: Any, prefix: str, *rest: Any) -> None:
        if not prefix:
            reports[module] = (state, rest[2], rest[3])  # torch goes on to fill the two lists

    with ExitStack() as hooks:

        def watch(parent: nn.Module, *_: object) -> None:
            if parent not in watched:
                watched.add(parent)
                hooks.enter_context(parent.register_load_state_dict_pre_hook(note))

        hooks.enter_context(register_module_module_registration_hook(watch))
        model = timm.create_model(source, pretrained=True, **arguments)
    state, lacking, spare = reports.get(model, ({}, [], []))
    lacking, spare = _as_published(model, lacking, spare)
    shapes = shapes_of({name: state[name] for name in spare})
    return model, Leftovers(weights, model, model.state_dict(keep_vars=True), lacking, spare=shapes)


def _stated_arguments(stated: Stated) -> dict[str, Any]:
    settings = stated.settings
    is_timms = "architecture" in settings or timm.is_model(str(settings.get("model")))
    arguments = settings.get("model_args", {}) | settings.get("model_kwargs", {}) if is_timms else {}
    arguments.pop("num_classes", None)  # a classifier must not pass for the projection of the named tag
    return arguments | ({"global_pool": settings["gp"]} if settings.get("gp") else {})


def _follow_stated_name(model: Any, stated: Stated) -> None:
    """Refuse another architecture, which may have the same tensors, and take the preprocessing of a stated tag."""
    name = stated.settings.get("architecture") or stated.settings.get("model")
    if not isinstance(name, str) or not timm.is_model(name) or stated.wanted_set:
        return
    if name.partition(".")[0] != model.pretrained_cfg.get("architecture"):
        raise ProbeError(f"{stated.checkpoint.path} was trained as {name}. Use encoder=timm:{name}.")
    is_from_timms_script = "gp" in stated.settings  # which takes the default tag's where none is named
    if (is_from_timms_script and "." not in name) or name in timm.list_pretrained():
        config = timm.get_pretrained_cfg(name)
        model.pretrained_cfg |= {"mean": config.mean, "std": config.std, "input_size": config.input_size}


def _has_same_positions(model: Any, stated: Stated) -> bool:
    shape = getattr(getattr(model, "pos_embed", None), "shape", None)
    return any(key.endswith("pos_embed") and each.shape == shape for key, each in stated.checkpoint.tensors.items())


def for_checkpoint(
    source: str, arguments: dict[str, Any], stated: Stated | None, side: int | None
) -> tuple[Any, dict[str, tuple[int, int]]]:
    """Create the untrained model, and return it with the `img_size` that it had to be built for, if any."""
    arguments = arguments | (_stated_arguments(stated) if stated else {})
    try:
        model = timm.create_model(source, **arguments)
    except TypeError as error:
        raise ProbeError(f"timm cannot build it with the stated arguments ({describe(error)}).") from error
    built_for = getattr(getattr(model, "patch_embed", None), "img_size", None) or model.pretrained_cfg["input_size"][1:]
    size = (side, side) if side else stated.size if stated else None
    if stated and (fitting := stated.size_of_positions(model, built_for[-1])):
        size = stated.size if stated.size and min(stated.size) != max(stated.size) else (fitting, fitting)
    elif stated and _has_same_positions(model, stated):
        size = None  # whatever size it was shown, it resampled its positions
    sized = {"img_size": size} if size and model.pretrained_cfg.get("fixed_input_size") else {}
    if sized and size != tuple(built_for):
        model = timm.create_model(source, **arguments | sized)
    if stated:
        _follow_stated_name(model, stated)
    return model, sized
