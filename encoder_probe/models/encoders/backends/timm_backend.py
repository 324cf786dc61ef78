"""`timm:NAME`: a model by its name in timm's registry, its id on the hub, or its folder."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from timm.data import resolve_model_data_config
from torch import Tensor

from encoder_probe.errors import ProbeError, UnknownModel, describe, did_you_mean
from encoder_probe.models.encoders.backends import timm_building
from encoder_probe.models.encoders.base import Encoder, Normalisation, refusing_size
from encoder_probe.models.encoders.stated import Size, Stated
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.private import timm_published_config
from encoder_probe.models.weights import files, hub
from encoder_probe.models.weights.checkpoint_files import read_checkpoint
from encoder_probe.models.weights.tensor_loading import Leftovers, all_of, copy_tensors

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_PROJECTED = "projected image embedding"
_CONTRASTIVE = re.compile(r"clip|_pe_core")
_PROJECTS_WITH_BIAS = re.compile(r"eva|vitamin|resnet")  # the others are published with zeros for it
# Where timm's head is not as wide as the projection in the file that it names.
_TRUE_WIDTHS = {"vitamin_base_224.datacomp1b_clip": 512}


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
    """Count the outputs of the published head of a model in timm's registry."""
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
        safetensors = Path(filename.replace("pytorch_model.bin", "model.safetensors")).with_suffix(".safetensors")
        names = (str(safetensors), filename)
    return hub.locate(config.hf_hub_id, names, is_id=True)


def _pre_logits(model: Any, images: Tensor) -> Tensor:
    return model.forward_head(model.forward_features(images), pre_logits=True)


def last_layer(model: Any, images: Tensor) -> Tensor:
    """Give N×tokens×C, or N×C×H×W even if the model puts its channels last."""
    features = model.forward_features(images)
    if getattr(features, "ndim", 0) != 4:
        return features
    layout = str(getattr(model, "output_fmt", ""))
    _, first_side, _, last_side = features.shape
    channels_last = layout.endswith("NHWC") or (last_side != first_side and last_side == model.num_features)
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
    biases = [parameter for name, parameter in head.named_parameters() if name.endswith("bias")]
    return not any(bias.any() for bias in biases)


def adapt(model: Any, *, projects: bool | None = None, is_published: bool = False) -> Encoder:
    """Make an encoder. `projects` says whether its head is a projection; by default that is read from the model."""
    data_config = resolve_model_data_config(model)
    size = data_config["input_size"][1:]
    built_for = timm_building.patch_embedding_size(model)
    if not is_published and isinstance(built_for, tuple):
        size = built_for
    normalise = Normalisation.of(size, data_config["mean"], data_config["std"])
    if projects is None:
        projects = _head_is_projection(model, is_published)
    if projects:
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


def _with_folders_weights(
    snapshot: hub.Snapshot, stated: Stated, *, is_published: bool
) -> tuple[Any, Leftovers, Size | None]:
    """Also give the `img_size` that the model had to be built for, if any."""
    source = f"local-dir:{snapshot.folder}"
    untrained = size = None
    if not is_published:  # timm would resample the positions of a model built at another size than its config says
        untrained, size = timm_building.untrained(source, {}, stated, None)
    arguments = {"img_size": size} if size else {}
    try:
        model, leftovers = timm_building.pretrained(source, snapshot.weights, **arguments)
    except RuntimeError:  # as for a model that was saved compiled or wrapped
        model = untrained or timm.create_model(source)
        leftovers = copy_tensors(model, stated.checkpoint, all_of(model))
    return model, leftovers, size


def _from_folder(snapshot: hub.Snapshot, *, is_published: bool) -> Encoder:
    stated = Stated.by(read_checkpoint(snapshot.weights))
    try:
        model, leftovers, size = _with_folders_weights(snapshot, stated, is_published=is_published)
    except (RuntimeError, KeyError) as error:
        raise ProbeError(f"timm cannot load {snapshot.weights} as its config.json says ({describe(error)}).") from error
    encoder = adapt(model, is_published=is_published)
    if not is_published:
        encoder = encoder.at_size(size or stated.size)
    return replace(encoder, leftovers=[leftovers])


def _from_registry(name: str, weights: Path) -> Encoder:
    overlay = {"file": str(weights), "custom_load": weights.suffix == ".npz", "num_classes": head_width(name)}
    model, leftovers = timm_building.pretrained(name, weights, pretrained_cfg_overlay=overlay)
    return replace(adapt(model, is_published=True), leftovers=[leftovers])


def load(name: str, options: EncoderOptions) -> Encoder:
    snapshot = locate(name)
    if _is_registry_name(name):
        encoder = _from_registry(name, snapshot.weights)
    else:
        encoder = _from_folder(snapshot, is_published=name.startswith("timm/"))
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
    model, size = timm_building.untrained(source, arguments, stated, options.input_size)
    projects = None
    has_weights = snapshot and (snapshot.revision or files.find_weights(snapshot.folder, _WEIGHTS))
    if has_weights and _CONTRASTIVE.search(str(model.pretrained_cfg)):  # a fresh head's bias says nothing of the head
        projects = _from_folder(locate(name), is_published=name.startswith("timm/")).readout == _PROJECTED
    return adapt(model, projects=projects, is_published=not snapshot).at_size(size)
