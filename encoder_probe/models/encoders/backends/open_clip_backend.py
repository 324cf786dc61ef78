"""`open_clip:ARCH/TAG`, `open_clip:OWNER/REPO` or `open_clip:FOLDER`."""

import logging
from pathlib import Path
from typing import Any

import open_clip
from torch import Tensor, nn

from encoder_probe.errors import ProbeError, UnknownModel, WeightsUnavailable, did_you_mean
from encoder_probe.models.encoders.backends import text_towers, timm_backend
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.encoders.checkpoints import load_checkpoint
from encoder_probe.models.encoders.stated import Stated
from encoder_probe.models.options import TEXT_READOUT, EncoderOptions
from encoder_probe.models.weights import files, hub
from encoder_probe.models.weights.checkpoint_files import read_checkpoint

_WEIGHTS = files.OPEN_CLIP_WEIGHTS


def registry_entry(name: str) -> dict[str, Any] | None:
    """Find open_clip's record of ARCH/TAG; None where the name can only be a folder or a hub id."""
    architecture, _, tag = name.partition("/")
    if Path(name).expanduser().is_dir() or (tag and architecture not in open_clip.list_models()):
        return None
    entry = open_clip.get_pretrained_cfg(architecture, tag)
    if not entry:
        raise UnknownModel(f"open_clip has no ARCH/TAG {name!r}.{_near_names(name)}")
    trained_with_quick = bool(entry.get("quick_gelu"))
    built_with_quick = bool(open_clip.get_model_config(architecture).get("quick_gelu"))
    if trained_with_quick != built_with_quick:
        right = f"{architecture}-quickgelu" if trained_with_quick else architecture.removesuffix("-quickgelu")
        raise ProbeError(
            f"{name} would run with another activation (GELU or QuickGELU) than it was trained with. "
            f"Use open_clip:{right}/{tag}."
        )
    return entry


def _architecture(name: str) -> str:
    return name.partition("/")[0]


def _near_names(name: str) -> str:
    return did_you_mean(name, map("/".join, open_clip.list_pretrained()))


def locate(name: str) -> hub.Snapshot:
    entry = registry_entry(name)
    if entry is None:
        try:
            return hub.locate(name, _WEIGHTS, [("open_clip_config.json",)])
        except (WeightsUnavailable, UnknownModel) as error:
            raise type(error)(f"{error}{_near_names(name)}") from error
    if not entry.get("hf_hub"):
        raise ProbeError(f"open_clip keeps {name} outside the hub. Load it in a python: factory instead.")
    repo, _, filename = entry["hf_hub"].rpartition("/")
    has_usual_name = filename in ("", _WEIGHTS[1])
    return hub.locate(repo, _WEIGHTS if has_usual_name else (filename,), is_id=True)


def _image_embedding(tower: nn.Module, images: Tensor) -> Tensor:
    output = tower(images)
    if isinstance(output, dict):
        return output["pooled"]
    return output[0] if isinstance(output, tuple) else output  # CoCa adds its tokens


def _last_layer(tower: Any, images: Tensor) -> Tensor:
    if hasattr(tower, "trunk"):
        return timm_backend.last_layer(tower.trunk, images)
    outputs: list[Tensor] = []
    last = tower.transformer if hasattr(tower, "transformer") else tower.layer4
    with last.register_forward_hook(lambda _, __, output: outputs.append(output)):
        tower(images)
    # Under attentional pooling, the final norm belongs to the pooled tokens.
    if hasattr(tower, "ln_post") and tower.attn_pool is None:
        return tower.ln_post(outputs[0])
    return outputs[0]


def adapt(model: Any) -> Encoder:
    config = open_clip.get_model_preprocess_cfg(model)
    size = config["size"]
    if isinstance(size, int):
        size = (size, size)
    normalise = Normalisation.of(size, config["mean"], config["std"])
    tower = getattr(model, "visual", model)
    return Encoder(tower, normalise, "projected image embedding", _image_embedding, _last_layer)


def _encode_image(model: Any, images: Tensor) -> Tensor:
    return model.encode_image(images)


def _for_stage(model: Any, source: str, options: EncoderOptions) -> Encoder:
    """Keep the text tower too, if the stage needs it. `source` names the model to open_clip."""
    encoder = adapt(model)
    if options.needed_part != "text":
        return encoder
    text = text_towers.of_open_clip(source)
    return Encoder(model, encoder.normalise, TEXT_READOUT, _encode_image, text=text, image_part=lambda: encoder)


def fetch_tokenizer(name: str) -> None:
    """Download the tokenizer, if the architecture keeps it in a repository of its own."""
    architecture = _architecture(name)
    config = open_clip.get_model_config(architecture) or {}
    if config.get("text_cfg", {}).get("hf_tokenizer_name"):
        text_towers.of_open_clip(architecture)


def _mean_and_std(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: entry[key] for key in ("mean", "std") if key in entry}


def load(name: str, options: EncoderOptions) -> Encoder:
    snapshot = locate(name)
    entry = registry_entry(name)
    if entry is None:
        source = f"local-dir:{snapshot.folder}"
        try:
            model = open_clip.create_model(source, require_pretrained=True, force_image_size=options.input_size)
        except RuntimeError:  # as for a model that was saved compiled or wrapped
            untrained = load_untrained(name, options)
            return load_checkpoint(untrained, read_checkpoint(snapshot.weights)).found_at(snapshot)
    else:
        source = _architecture(name)
        # Given a file rather than a tag, open_clip forgets the tag's normalisation.
        model = open_clip.create_model(
            source,
            pretrained=str(snapshot.weights),
            force_preprocess_cfg=_mean_and_std(entry),
            force_image_size=options.input_size,
            require_pretrained=True,
        )
    return _for_stage(model, source, options).found_at(snapshot)


def _is_architecture(name: str) -> bool:
    return name in open_clip.list_models() and not Path(name).is_dir()


def _is_built_in(name: str) -> bool:
    """Check for ARCH or ARCH/TAG, which open_clip can build without any file."""
    return _is_architecture(name) or bool(registry_entry(name))


def locate_untrained(name: str) -> hub.Snapshot | None:
    """Find its configuration, or None where open_clip itself has the architecture."""
    if _is_built_in(name):
        return None
    return hub.locate(name, ("open_clip_config.json",))


def _fresh(name: str, **options: Any) -> Any:
    """Build it without open_clip's warning of random weights, which is wrong where a checkpoint follows."""
    disabled_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        return open_clip.create_model(
            name, load_weights=False, pretrained_image=False, pretrained_text=False, **options
        )
    finally:
        logging.disable(disabled_level)


def _stated_arguments(name: str, stated: Stated) -> dict[str, Any]:
    """Turn the settings of open_clip's training script into arguments for `create_model`."""
    settings = stated.settings
    arguments: dict[str, Any] = {}
    trained_as = str(settings.get("model")).replace("/", "-")
    if trained_as in open_clip.list_models():
        if _is_built_in(name) and trained_as != _architecture(name):
            raise ProbeError(
                f"{stated.checkpoint.path} was trained as {trained_as}. Use encoder=open_clip:{trained_as}."
            )
        if entry := open_clip.get_pretrained_cfg(trained_as, str(settings.get("pretrained"))):
            arguments["force_preprocess_cfg"] = _mean_and_std(entry)
    if settings.get("force_quick_gelu") is True or settings.get("quick_gelu") is True:
        arguments["force_quick_gelu"] = True
    return arguments


def load_untrained(name: str, options: EncoderOptions, stated: Stated | None = None) -> Encoder:
    snapshot = locate_untrained(name)
    source = f"local-dir:{snapshot.folder}" if snapshot else _architecture(name)
    entry = None if snapshot or _is_architecture(name) else registry_entry(name)
    arguments = {"force_preprocess_cfg": _mean_and_std(entry or {})}
    if stated:
        arguments |= _stated_arguments(name, stated)
    model = _fresh(source, **arguments)
    at_usual_size = adapt(model)
    size: int | tuple[int, int] | None = options.input_size
    if stated and not size:
        size = stated.size or stated.size_of_positions(at_usual_size.model, at_usual_size.size[0])
    if size:
        model = _fresh(source, **arguments, force_image_size=size)
    return _for_stage(model, source, options)
