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
    if trained_with_quick != bool(open_clip.get_model_config(architecture).get("quick_gelu")):
        right = f"{architecture}-quickgelu" if trained_with_quick else architecture.removesuffix("-quickgelu")
        raise ProbeError(
            f"{name} would run with another activation (GELU or QuickGELU) than it was trained with. "
            f"Use open_clip:{right}/{tag}."
        )
    return entry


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
    return hub.locate(repo, _WEIGHTS if filename in ("", _WEIGHTS[1]) else (filename,), is_id=True)


def _image_embedding(tower: nn.Module, images: Tensor) -> Tensor:
    output = tower(images)
    if isinstance(output, dict):
        return output["pooled"]
    return output[0] if isinstance(output, tuple) else output  # CoCa adds its tokens


def _last_layer(tower: Any, images: Tensor) -> Tensor:
    if hasattr(tower, "trunk"):
        return timm_backend.last_layer(tower.trunk, images)
    seen: list[Tensor] = []
    last = tower.transformer if hasattr(tower, "transformer") else tower.layer4
    with last.register_forward_hook(lambda _, __, output: seen.append(output)):
        tower(images)
    # Under attentional pooling, the final norm belongs to the pooled tokens.
    return tower.ln_post(seen[0]) if hasattr(tower, "ln_post") and tower.attn_pool is None else seen[0]


def adapt(model: Any) -> Encoder:
    config = open_clip.get_model_preprocess_cfg(model)
    size = (config["size"],) * 2 if isinstance(config["size"], int) else config["size"]
    normalise = Normalisation.of(size, config["mean"], config["std"])
    return Encoder(
        getattr(model, "visual", model), normalise, "projected image embedding", _image_embedding, _last_layer
    )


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
    """Download that of an architecture whose tokenizer has a repository of its own."""
    config = open_clip.get_model_config(architecture := name.partition("/")[0]) or {}
    if config.get("text_cfg", {}).get("hf_tokenizer_name"):
        text_towers.of_open_clip(architecture)


def _mean_and_std(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: entry[key] for key in ("mean", "std") if key in entry}


def load(name: str, options: EncoderOptions) -> Encoder:
    snapshot, entry = locate(name), registry_entry(name)
    source = f"local-dir:{snapshot.folder}" if entry is None else name.partition("/")[0]
    if entry is None:
        try:
            model = open_clip.create_model(source, require_pretrained=True, force_image_size=options.input_size)
        except RuntimeError:  # as for a model that was saved compiled or wrapped
            return load_checkpoint(load_untrained(name, options), read_checkpoint(snapshot.weights)).found_at(snapshot)
    else:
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


def locate_untrained(name: str) -> hub.Snapshot | None:
    """Find its configuration, or None where open_clip itself has the architecture."""
    return None if _is_architecture(name) or registry_entry(name) else hub.locate(name, ("open_clip_config.json",))


def _fresh(name: str, **options: Any) -> Any:
    """Build it without open_clip's warning of random weights, which is wrong where a checkpoint follows."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        return open_clip.create_model(
            name, load_weights=False, pretrained_image=False, pretrained_text=False, **options
        )
    finally:
        logging.disable(before)


def _stated_options(name: str, stated: Stated) -> dict[str, Any]:
    """Follow the settings of open_clip's training script."""
    settings = stated.settings
    options = dict[str, Any]()
    if (trained_as := str(settings.get("model")).replace("/", "-")) in open_clip.list_models():
        if (_is_architecture(name) or registry_entry(name)) and trained_as != name.partition("/")[0]:
            raise ProbeError(
                f"{stated.checkpoint.path} was trained as {trained_as}. Use encoder=open_clip:{trained_as}."
            )
        if entry := open_clip.get_pretrained_cfg(trained_as, str(settings.get("pretrained"))):
            options["force_preprocess_cfg"] = _mean_and_std(entry)
    if settings.get("force_quick_gelu") is True or settings.get("quick_gelu") is True:
        options["force_quick_gelu"] = True
    return options


def load_untrained(name: str, options: EncoderOptions, stated: Stated | None = None) -> Encoder:
    snapshot = locate_untrained(name)
    source = f"local-dir:{snapshot.folder}" if snapshot else name.partition("/")[0]
    entry = None if snapshot or _is_architecture(name) else registry_entry(name)
    arguments = {"force_preprocess_cfg": _mean_and_std(entry or {})} | (_stated_options(name, stated) if stated else {})
    encoder = adapt(model := _fresh(source, **arguments))
    size = options.input_size or (stated and (stated.size or stated.size_of_positions(encoder.model, encoder.size[0])))
    return _for_stage(_fresh(source, **arguments, force_image_size=size) if size else model, source, options)
