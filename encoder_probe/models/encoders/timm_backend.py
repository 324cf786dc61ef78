"""`timm:NAME.TAG`, `timm:OWNER/REPO` or `timm:FOLDER`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from timm.data import resolve_model_data_config
from torch import Tensor

from encoder_probe.errors import ProbeError, UnknownModel, describe, did_you_mean
from encoder_probe.models import files, hub
from encoder_probe.models.checkpoint_files import read_checkpoint
from encoder_probe.models.encoders import timm_loading
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.encoders.stated import Stated
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.tensor_loading import all_of, copy_tensors

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_PROJECTED = "projected image embedding"
_CONTRASTIVE = re.compile(r"clip|_pe_core")
_PROJECTS_WITH_BIAS = re.compile(r"eva|vitamin|resnet")  # the others are published with zeros for it


def _is_registry_name(name: str) -> bool:
    return "/" not in name and not Path(name).is_dir()


def _check_registry_name(name: str) -> None:
    known = timm.list_pretrained()
    if "." not in name:  # timm then takes the architecture's default tag
        known = sorted({item.split(".")[0] for item in known})
    if name not in known:
        hub.refuse_file(name)
        raise UnknownModel(f"timm has no pretrained model {name!r}.{did_you_mean(name, known)}")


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
    """timm keeps a contrastive tower's projection where a fine-tuned one has its classifier."""
    config = model.pretrained_cfg
    architecture, tag = config.get("architecture", ""), config.get("tag") or ""
    if not (_CONTRASTIVE.search(f"{architecture}.{tag}") and model.num_classes):
        return False
    if re.search(r"in\d+k|inat", tag) or config.get("label_names"):
        return False
    if is_published:
        return True
    published = timm.models._registry._model_pretrained_cfgs.get(f"{architecture}.{tag}".rstrip("."))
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


def _from_folder(snapshot: hub.Snapshot, *, is_published: bool) -> Encoder:
    source, stated = f"local-dir:{snapshot.folder}", Stated.by(read_checkpoint(snapshot.weights))
    try:
        # timm would resample the positions of a model that was built at another size than its config says.
        bare, size = (None, {}) if is_published else timm_loading.for_checkpoint(source, {}, stated, None)
        try:
            model, left = timm_loading.pretrained(source, snapshot.weights, **size)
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
        return _from_folder(snapshot, is_published=name.startswith("timm/")).found_at(snapshot)
    overlay = {"file": str(snapshot.weights), "custom_load": snapshot.weights.suffix == ".npz"}
    model, left = timm_loading.pretrained(name, snapshot.weights, pretrained_cfg_overlay=overlay)
    return replace(adapt(model, is_published=True), leftovers=[left]).found_at(snapshot)


def locate_untrained(name: str) -> hub.Snapshot | None:
    """None where timm itself has the architecture."""
    if not _is_registry_name(name):
        return hub.locate(name, ("config.json",))
    if "." in name or not timm.is_model(name):
        _check_registry_name(name)
    return None


def load_untrained(name: str, options: EncoderOptions, stated: Stated | None = None) -> Encoder:
    snapshot = locate_untrained(name)
    source, arguments = f"local-dir:{snapshot.folder}" if snapshot else name, {}
    if not snapshot and (config := timm.get_pretrained_cfg(name)):
        arguments["num_classes"] = config.num_classes  # the tag's head may be a projection, and so part of the readout
    model, size = timm_loading.for_checkpoint(source, arguments, stated, options.input_size)
    projects = None
    has_weights = snapshot and (snapshot.revision or files.find_weights(snapshot.folder, _WEIGHTS))
    if has_weights and _CONTRASTIVE.search(str(model.pretrained_cfg)):  # a fresh head's bias says nothing of the head
        projects = _from_folder(locate(name), is_published=name.startswith("timm/")).readout == _PROJECTED
    return adapt(model, projects=projects, is_published=not snapshot).at_size(size.get("img_size"))
