"""`timm:NAME`: builds timm models as a checkpoint states them, and finds what timm's own loading passes over."""

import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from timm.data import resolve_model_data_config
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from encoder_probe.errors import ProbeError, UnknownModel, describe, did_you_mean
from encoder_probe.models.encoders.base import Encoder, Normalisation, refusing_size
from encoder_probe.models.encoders.stated import Stated
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.private import timm_published_config
from encoder_probe.models.weights import files, hub
from encoder_probe.models.weights.checkpoint_files import read_checkpoint
from encoder_probe.models.weights.tensor_loading import Leftovers, all_of, copy_tensors, shapes_of

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_PROJECTED = "projected image embedding"
_CONTRASTIVE = re.compile(r"clip|_pe_core")
_PROJECTS_WITH_BIAS = re.compile(r"eva|vitamin|resnet")  # the others are published with zeros for it
# Where timm's head is not as wide as the projection in the file that it names.
_TRUE_WIDTHS = {"vitamin_base_224.datacomp1b_clip": 512}


def _as_published(model: Any, lacking: list[str], spare: list[str]) -> tuple[list[str], list[str]]:
    """Excuse the two ways in which timm's own files are known to differ from its models."""
    architecture = model.pretrained_cfg.get("architecture", "")
    tag = model.pretrained_cfg.get("tag")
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


def _is_registry_name(name: str) -> bool:
    return "/" not in name and not Path(name).is_dir()


def _check_registry_name(name: str) -> None:
    known = timm.list_pretrained()
    if "." not in name:  # timm then takes the architecture's default tag
        known = sorted({item.split(".")[0] for item in known})
    if name not in known:
        hub.refuse_file(name)
        raise UnknownModel(f"timm has no pretrained model {name!r}.{did_you_mean(name, known)}")


def head_width(name: str) -> int:
    """Give the outputs of a registry name's published head."""
    config = timm.get_pretrained_cfg(name)
    return _TRUE_WIDTHS.get(f"{name.partition('.')[0]}.{config.tag}", config.num_classes)


def locate(name: str) -> hub.Snapshot:
    if not _is_registry_name(name):
        return hub.locate(name, _WEIGHTS, [("config.json",)], is_id=name.startswith("timm/"))
    _check_registry_name(name)
    config = timm.get_pretrained_cfg(name)
    if not config.hf_hub_id:
        raise ProbeError(f"timm keeps {name} outside the hub. Load it in a python: factory instead.")
    names = _WEIGHTS
    if filename := config.hf_hub_filename:
        safe = filename.replace("pytorch_model.bin", "model.safetensors")
        names = (str(Path(safe).with_suffix(".safetensors")), filename)
    return hub.locate(config.hf_hub_id, names, is_id=True)


def _pre_logits(model: Any, images: Tensor) -> Tensor:
    return model.forward_head(model.forward_features(images), pre_logits=True)


def last_layer(model: Any, images: Tensor) -> Tensor:
    features = model.forward_features(images)
    if getattr(features, "ndim", 0) != 4:
        return features
    layout = str(getattr(model, "output_fmt", ""))
    channels_last = layout.endswith("NHWC") or features.shape[1] != features.shape[3] == model.num_features
    return features.movedim(3, 1) if channels_last else features


def _head_is_projection(model: Any, is_published: bool) -> bool:
    """Tell a contrastive tower's projection from a fine-tuned one's classifier, which timm keeps in the same place."""
    config = model.pretrained_cfg
    architecture = config.get("architecture", "")
    tag = config.get("tag") or ""
    if not (_CONTRASTIVE.search(f"{architecture}.{tag}") and model.num_classes):
        return False
    if re.search(r"in\d+k|inat", tag) or config.get("label_names"):
        return False
    if is_published:
        return True
    published = timm_published_config(f"{architecture}.{tag}".rstrip("."))
    if _PROJECTS_WITH_BIAS.match(architecture):
        return published is not None and model.num_classes == published.num_classes
    head = model.get_classifier()
    return not any(each.any() for name, each in head.named_parameters() if name.endswith("bias"))


def adapt(model: Any, *, projects: bool | None = None, is_published: bool = False) -> Encoder:
    data = resolve_model_data_config(model)
    size = getattr(getattr(model, "patch_embed", None), "img_size", None) if not is_published else None
    normalise = Normalisation.of(size if isinstance(size, tuple) else data["input_size"][1:], data["mean"], data["std"])
    if _head_is_projection(model, is_published) if projects is None else projects:
        return Encoder(model, normalise, _PROJECTED, last_layer=last_layer)
    return Encoder(model, normalise, "pooled pre-classifier features", _pre_logits, last_layer)


def resized(encoder: Encoder, side: int | None) -> Encoder:
    """Run a trained model at another size. timm resamples the positions of one that was built for its own."""
    if not side or side == max(encoder.size):
        return encoder
    if set_input_size := getattr(encoder.model, "set_input_size", None):
        with refusing_size((side, side)):
            set_input_size(img_size=(side, side))
    return encoder.at_size((side, side))


def _from_folder(snapshot: hub.Snapshot, *, is_published: bool) -> Encoder:
    source = f"local-dir:{snapshot.folder}"
    stated = Stated.by(read_checkpoint(snapshot.weights))
    try:
        # timm would resample the positions of a model that was built at another size than its config says.
        bare, size = (None, {}) if is_published else for_checkpoint(source, {}, stated, None)
        try:
            model, left = pretrained(source, snapshot.weights, **size)
        except RuntimeError:  # as for a model that was saved compiled or wrapped
            model = bare or timm.create_model(source)
            left = copy_tensors(model, stated.checkpoint, all_of(model))
    except (RuntimeError, KeyError) as error:
        raise ProbeError(f"timm cannot load {snapshot.weights} as its config.json says ({describe(error)}).") from error
    encoder = adapt(model, is_published=is_published)
    return replace(encoder.at_size(size.get("img_size") or (None if is_published else stated.size)), leftovers=[left])


def load(name: str, options: EncoderOptions) -> Encoder:
    snapshot = locate(name)
    if not _is_registry_name(name):
        encoder = _from_folder(snapshot, is_published=name.startswith("timm/"))
    else:
        overlay = {"file": str(snapshot.weights), "custom_load": snapshot.weights.suffix == ".npz"}
        overlay["num_classes"] = head_width(name)
        model, left = pretrained(name, snapshot.weights, pretrained_cfg_overlay=overlay)
        encoder = replace(adapt(model, is_published=True), leftovers=[left])
    return resized(encoder, options.input_size).found_at(snapshot)


def locate_untrained(name: str) -> hub.Snapshot | None:
    """Find its configuration, or None where timm itself has the architecture."""
    if not _is_registry_name(name):
        return hub.locate(name, ("config.json",))
    if "." in name or not timm.is_model(name):
        _check_registry_name(name)
    return None


def load_untrained(name: str, options: EncoderOptions, stated: Stated | None = None) -> Encoder:
    snapshot = locate_untrained(name)
    source = f"local-dir:{snapshot.folder}" if snapshot else name
    arguments = {}
    if not snapshot and timm.get_pretrained_cfg(name):
        arguments["num_classes"] = head_width(name)  # the tag's head may be a projection, and so part of the readout
    model, size = for_checkpoint(source, arguments, stated, options.input_size)
    projects = None
    has_weights = snapshot and (snapshot.revision or files.find_weights(snapshot.folder, _WEIGHTS))
    if has_weights and _CONTRASTIVE.search(str(model.pretrained_cfg)):  # a fresh head's bias says nothing of the head
        projects = _from_folder(locate(name), is_published=name.startswith("timm/")).readout == _PROJECTED
    return adapt(model, projects=projects, is_published=not snapshot).at_size(size.get("img_size"))
