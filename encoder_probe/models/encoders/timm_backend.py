"""`timm:NAME.TAG`, `timm:OWNER/REPO` or `timm:FOLDER`."""

import re
from pathlib import Path
from typing import Any

import timm
from timm.data import resolve_model_data_config
from torch import Tensor

from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.models import hub
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.options import EncoderOptions

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
# timm keeps a contrastive tower's projection where a classifier would be; its width tells them apart.
_PROJECTION_WIDTHS = (256, 512, 640, 768, 1024, 1152, 1280, 1536)
_CONTRASTIVE = re.compile(r"clip|_pe_core")


def _is_registry_name(name: str) -> bool:
    return "/" not in name and not Path(name).is_dir()


def _check_registry_name(name: str) -> None:
    known = timm.list_pretrained()
    if "." not in name:  # timm then takes the architecture's default tag
        known = sorted({item.split(".")[0] for item in known})
    if name not in known:
        raise ProbeError(f"timm has no pretrained model {name!r}.{did_you_mean(name, known)}")


def locate(name: str) -> hub.Snapshot:
    if not _is_registry_name(name):
        return hub.locate(name, _WEIGHTS, [("config.json",)])
    _check_registry_name(name)
    config = timm.get_pretrained_cfg(name)
    if not config.hf_hub_id:
        raise ProbeError(f"timm keeps {name} outside the hub. Load it in a python: factory instead.")
    names = _WEIGHTS
    if filename := config.hf_hub_filename:
        safe = filename.replace("pytorch_model.bin", "model.safetensors")
        names = (str(Path(safe).with_suffix(".safetensors")), filename)
    return hub.locate(config.hf_hub_id, names)


def _pre_logits(model: Any, images: Tensor) -> Tensor:
    return model.forward_head(model.forward_features(images), pre_logits=True)


def last_layer(model: Any, images: Tensor) -> Tensor:
    features = model.forward_features(images)
    if getattr(features, "ndim", 0) != 4:
        return features
    layout = str(getattr(model, "output_fmt", ""))
    channels_last = layout.endswith("NHWC") or features.shape[1] != features.shape[3] == model.num_features
    return features.movedim(3, 1) if channels_last else features


def adapt(model: Any) -> Encoder:
    data = resolve_model_data_config(model)
    normalise = Normalisation.of(data["input_size"][1:], data["mean"], data["std"])
    config = model.pretrained_cfg
    name = f"{config.get('architecture')}.{config.get('tag')}"
    if _CONTRASTIVE.search(name) and model.num_classes in _PROJECTION_WIDTHS:
        return Encoder(model, normalise, "projected image embedding", last_layer=last_layer)
    return Encoder(model, normalise, "pooled pre-classifier features", _pre_logits, last_layer)


def load(name: str, options: EncoderOptions) -> Encoder:
    snapshot = locate(name)
    # The classifier stays on: without it timm loads leniently, and a missing layer would stay random.
    if _is_registry_name(name):
        overlay = {"file": str(snapshot.weights), "custom_load": snapshot.weights.suffix == ".npz"}
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
    else:
        model = timm.create_model(f"local-dir:{snapshot.folder}", pretrained=True)
    return adapt(model).found_at(snapshot)


def locate_untrained(name: str) -> hub.Snapshot | None:
    """None where timm itself has the architecture."""
    if not _is_registry_name(name):
        return hub.locate(name, ("config.json",))
    if "." in name or not timm.is_model(name):
        _check_registry_name(name)
    return None


def load_untrained(name: str, options: EncoderOptions) -> Encoder:
    if snapshot := locate_untrained(name):
        return adapt(timm.create_model(f"local-dir:{snapshot.folder}")).found_at(snapshot)
    # The tag's head may be a projection, which is part of the readout.
    config = timm.get_pretrained_cfg(name)
    return adapt(timm.create_model(name, num_classes=config and config.num_classes))
