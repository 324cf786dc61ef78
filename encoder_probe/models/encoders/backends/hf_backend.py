"""`hf:ID_OR_FOLDER`: transformers vision models, the vision towers of others, and PEFT adapters of either."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.backends import hf_inputs, hf_readouts, hf_towers, text_towers
from encoder_probe.models.encoders.base import Encoder, TextTower
from encoder_probe.models.encoders.stated import Stated
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.private import transformers_from_config
from encoder_probe.models.weights import adapters, files, hf_folders, hub
from encoder_probe.models.weights.checkpoint_files import read_checkpoint
from encoder_probe.models.weights.tensor_loading import Leftovers, after_from_pretrained

_VIDEO_PROCESSOR = "video_preprocessor_config.json"
_WITH_TRAINED_ENDS = ("ForImageClassification", "VisionModelWithProjection", hf_towers.BLIP_RETRIEVAL)


def _is_timm(folder: Path) -> bool:
    return "pretrained_cfg" in json.loads((folder / "config.json").read_bytes())


def locate(name: str, weights: Sequence[str] = files.TRANSFORMERS_WEIGHTS) -> list[hub.Snapshot]:
    """Find the base model's files, and then its adapter's if it has one."""
    name = hf_folders.inside_sentence_transformer(name)
    found = hub.locate(name, (*files.TRANSFORMERS_WEIGHTS, *files.ADAPTER_WEIGHTS, *weights))
    adapter = []
    if adapters.is_adapter(found.folder):
        adapter = [hub.locate(name, files.ADAPTER_WEIGHTS, [(files.ADAPTER_CONFIG,)])]
    if found.weights.name in files.ADAPTER_WEIGHTS:
        base = json.loads((found.folder / files.ADAPTER_CONFIG).read_bytes()).get("base_model_name_or_path")
        if not base or Path(base).resolve() == found.folder.resolve():
            raise ProbeError(f"The adapter {name} names no base model. Give that as the encoder, and weights={name}.")
        try:
            return locate(base, weights) + adapter
        except ProbeError as error:
            advice = f"If it has moved, give it as the encoder, and weights={name}."
            raise ProbeError(f"{name} is an adapter of {base}. {error} {advice}") from error
    found = hub.locate(name, weights, [("config.json",)])
    processors = (*hub.PROCESSOR_CONFIGS, _VIDEO_PROCESSOR)
    return [found if _is_timm(found.folder) else hub.locate(name, weights, [processors]), *adapter]


def _model_class(config: Any) -> Any:
    """Choose the checkpoint's own class where AutoModel would drop a trained pooling or projection."""
    name = (config.architectures or [""])[0]
    if config.model_type == "timm_wrapper" and config.num_labels:
        name = "TimmWrapperForImageClassification"
    if name.endswith(_WITH_TRAINED_ENDS) and hasattr(transformers, name):
        return getattr(transformers, name)
    return transformers.AutoModelForImageTextToText if hf_towers.is_vlm(config) else transformers.AutoModel


def _processor(model: Any, folders: Sequence[Path], trust: dict[str, bool]) -> Any:
    """Load that of the last folder that has one: a checkpoint or an adapter may have been trained with its own."""
    if hf_inputs.takes_video(model):
        having = [each for each in folders if (each / _VIDEO_PROCESSOR).is_file() or hf_folders.has_processor(each)]
        return transformers.AutoVideoProcessor.from_pretrained(having[-1], **trust)
    if not (own := list(filter(hf_folders.has_processor, folders))):
        return None
    processor = transformers.AutoImageProcessor.from_pretrained(own[-1], **trust)
    options = hf_folders.trained_options(folders)
    hf_folders.set_options([processor], {key: options[key] for key in options.keys() & processor.to_dict()})
    return processor


def _text_tower(
    model: Any, folders: Sequence[Path], trust: dict[str, bool], options: EncoderOptions
) -> TextTower | None:
    is_wanted = options.needed_part == "text" and text_towers.has_text_tower(model)
    return text_towers.of_transformers(model.config, folders, trust) if is_wanted else None


def _config(folder: Path, trust: dict[str, bool]) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, **trust)
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0  # MAE hides random patches even in eval mode
    if hf_towers.is_vlm(config):
        hf_towers.shrink_language_model(config)
    return config


def _with_weights(folder: Path, weights: Path, trust: dict[str, bool]) -> tuple[Any, Leftovers]:
    """Load the model without the pooler that transformers would invent."""
    config = _config(folder, trust)
    model, info = _model_class(config).from_pretrained(
        folder, config=config, variant=files.variant(weights), dtype=torch.float32, output_loading_info=True, **trust
    )
    left = after_from_pretrained(model, weights, info)
    if any(name.startswith("pooler.") for name in left.lacking):
        model.pooler = None
    return model, left


def load(name: str, options: EncoderOptions, adapter: Path | None = None) -> Encoder:
    snapshots = locate(name) + ([hub.locate(str(adapter), files.ADAPTER_WEIGHTS)] if adapter else [])
    base, *own_adapters = snapshots
    for weights in filter(None, (hf_folders.training_notes(each.folder).get("base_weights") for each in own_adapters)):
        raise ProbeError(f"The adapter leaves the tower as it was. Name its base model, with weights={weights}.")
    with (
        hub.transformers_loading(name, options.trust_remote_code) as trust,
        adapters.without_adapter(base.folder) as folder,
    ):
        model, left = _with_weights(folder, base.weights, trust)
        processor = _processor(model, folders := [each.folder for each in snapshots], trust)
        text = _text_tower(model, folders, trust, options)
    leftovers = [left, *(adapters.merge_adapter(model, each.folder, with_text=bool(text)) for each in own_adapters)]
    revisions = [each.revision for each in snapshots]
    revision = " + ".join(revisions) if all(revisions) else ""
    encoder = hf_readouts.adapt(model, processor, options.input_size, text)
    return replace(encoder.found_at(base), leftovers=leftovers, revision=revision)


def locate_untrained(name: str) -> list[hub.Snapshot]:
    """Find its files, with the weights if there are any, since the readout depends on whether they have a pooler."""
    return locate(name, (*files.TRANSFORMERS_WEIGHTS, *["config.json"] * Path(name).expanduser().is_dir()))


def _fresh(config: Any, trust: dict[str, bool]) -> Any:
    kind = _model_class(config)
    if hasattr(kind, "from_config"):
        return kind.from_config(config, dtype=torch.float32, **trust)
    return transformers_from_config(kind, config)


def _side(config: Any) -> int | None:
    side = getattr(getattr(config, "vision_config", config), "image_size", None)
    return side if isinstance(side, int) else None


def _stated_config(base: Any, stated: Stated, trust: dict[str, bool]) -> Any:
    """Take the checkpoint's own config, with the head of the base, which decides the readout."""
    weights = stated.checkpoint.path
    if weights.name not in files.IN_A_FOLDER or not (path := weights.with_name("config.json")).is_file():
        return base
    if json.loads(path.read_bytes()).get("model_type") != base.model_type:
        return base
    config = _config(weights.parent, trust)
    config.architectures, config.id2label, config.label2id = base.architectures, base.id2label, base.label2id
    return config


def load_untrained(name: str, options: EncoderOptions, stated: Stated | None = None) -> Encoder:
    base, *_ = snapshots = locate_untrained(name)
    own_folders = hf_folders.folders_of(stated.checkpoint.path) if stated else []
    with (
        hub.transformers_loading(name, options.trust_remote_code) as trust,
        adapters.without_adapter(base.folder) as folder,
    ):
        config = _config(folder, trust)
        usual_side = _side(config)
        config = _stated_config(config, stated, trust) if stated else config
        has_pooler = not stated or any("pooler." in key for key in stated.checkpoint.tensors)
        if has_pooler and base.weights.name != "config.json":
            with torch.random.fork_rng(devices=[]):
                has_pooler = getattr(_with_weights(folder, base.weights, trust)[0], "pooler", True) is not None
        model = _fresh(config, trust)
        built_for = _side(config)
        side = stated.size_of_positions(model, built_for) if stated and built_for else options.input_size
        if side and built_for:
            getattr(config, "vision_config", config).image_size = side
            model = _fresh(config, trust)
        processor = _processor(model, folders := [*(each.folder for each in snapshots), *own_folders], trust)
        text = _text_tower(model, folders, trust, options)
    if not has_pooler and any(key.startswith("pooler.") for key in model.state_dict()):
        model.pooler = None
    is_resized = side or (_side(config) != usual_side and not any(map(hf_folders.has_processor, own_folders)))
    return hf_readouts.adapt(model, processor, _side(config) if is_resized else None, text)


def adapt_loaded(model: Any, options: EncoderOptions) -> Encoder:
    """Adapt a model that the user has loaded, which this may change. Its preprocessing is where it came from."""
    if hasattr(model, "timm_model"):
        return hf_readouts.adapt(model, None)
    if not (name := model.name_or_path):
        raise ProbeError(
            f"This {type(model).__name__} was not loaded from a folder or the hub, so how it normalises images is "
            "unknown. Save it with its image processor and use hf:FOLDER, or wrap it in a module that normalises."
        )
    snapshots = locate(name)
    with hub.transformers_loading(name, options.trust_remote_code) as trust:
        processor = _processor(model, folders := [each.folder for each in snapshots], trust)
        text = _text_tower(model, folders, trust, options)
    model.config.mask_ratio = 0.0
    has_pooler = getattr(model, "pooler", None) is not None and list(model.pooler.parameters())
    if has_pooler and not any("pooler." in key for key in read_checkpoint(snapshots[0].weights).tensors):
        model.pooler = None  # from_pretrained made it up
    return hf_readouts.adapt(model, processor, options.input_size, text)
