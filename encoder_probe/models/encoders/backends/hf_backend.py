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
from encoder_probe.models.weights.checkpoint_files import Checkpoint, read_checkpoint
from encoder_probe.models.weights.tensor_loading import Leftovers, after_from_pretrained

_VIDEO_PROCESSOR = "video_preprocessor_config.json"
_WITH_TRAINED_ENDS = ("ForImageClassification", "VisionModelWithProjection", hf_towers.BLIP_RETRIEVAL)


def _is_timm(folder: Path) -> bool:
    return "pretrained_cfg" in json.loads((folder / "config.json").read_bytes())


def _locate_base_of(adapter_name: str, folder: Path, weights: Sequence[str]) -> list[hub.Snapshot]:
    adapter_config = json.loads((folder / files.ADAPTER_CONFIG).read_bytes())
    base_name = adapter_config.get("base_model_name_or_path")
    if not base_name or Path(base_name).resolve() == folder.resolve():
        advice = f"Give that as the encoder, and weights={adapter_name}."
        raise ProbeError(f"The adapter {adapter_name} names no base model. {advice}")
    try:
        return locate(base_name, weights)
    except ProbeError as error:
        advice = f"If it has moved, give it as the encoder, and weights={adapter_name}."
        raise ProbeError(f"{adapter_name} is an adapter of {base_name}. {error} {advice}") from error


def locate(name: str, weights: Sequence[str] = files.TRANSFORMERS_WEIGHTS) -> list[hub.Snapshot]:
    """Find the base model's files, and then its adapter's if it has one."""
    name = hf_folders.inside_sentence_transformer(name)
    snapshot = hub.locate(name, (*files.TRANSFORMERS_WEIGHTS, *files.ADAPTER_WEIGHTS, *weights))
    adapter = []
    if files.is_adapter(snapshot.folder):
        adapter = [hub.locate(name, files.ADAPTER_WEIGHTS, [(files.ADAPTER_CONFIG,)])]
    is_adapter_alone = snapshot.weights.name in files.ADAPTER_WEIGHTS
    if is_adapter_alone:
        return _locate_base_of(name, snapshot.folder, weights) + adapter
    base = hub.locate(name, weights, [("config.json",)])
    if not _is_timm(base.folder):  # any other model needs a processor too
        processor_configs = (*hub.PROCESSOR_CONFIGS, _VIDEO_PROCESSOR)
        base = hub.locate(name, weights, [processor_configs])
    return [base, *adapter]


def _model_class(config: Any) -> Any:
    """Choose the checkpoint's own class where AutoModel would drop a trained pooling or projection."""
    name = (config.architectures or [""])[0]
    if config.model_type == "timm_wrapper" and config.num_labels:
        name = "TimmWrapperForImageClassification"
    if name.endswith(_WITH_TRAINED_ENDS) and hasattr(transformers, name):
        return getattr(transformers, name)
    if hf_towers.is_vlm(config):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModel


def _has_video_processor(folder: Path) -> bool:
    return (folder / _VIDEO_PROCESSOR).is_file() or hf_folders.has_processor(folder)


def _processor(model: Any, folders: Sequence[Path], trust: dict[str, bool]) -> Any:
    """Load the processor of the last folder that has one, since a checkpoint or an adapter may bring its own."""
    if hf_inputs.takes_video(model):
        with_processor = [folder for folder in folders if _has_video_processor(folder)]
        return transformers.AutoVideoProcessor.from_pretrained(with_processor[-1], **trust)
    with_processor = [folder for folder in folders if hf_folders.has_processor(folder)]
    if not with_processor:
        return None
    processor = transformers.AutoImageProcessor.from_pretrained(with_processor[-1], **trust)
    trained_options = hf_folders.trained_options(folders)
    applicable = trained_options.keys() & processor.to_dict()
    hf_folders.set_options([processor], {key: trained_options[key] for key in applicable})
    return processor


def _text_tower(
    model: Any, folders: Sequence[Path], trust: dict[str, bool], options: EncoderOptions
) -> TextTower | None:
    if options.needed_part == "text" and text_towers.has_text_tower(model):
        return text_towers.of_transformers(model.config, folders, trust)
    return None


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
    leftovers = after_from_pretrained(model, weights, info)
    if any(name.startswith("pooler.") for name in leftovers.lacking):
        model.pooler = None
    return model, leftovers


def _refuse_other_base_weights(adapter_folder: Path) -> None:
    weights = hf_folders.training_notes(adapter_folder).get("base_weights")
    if weights:
        raise ProbeError(f"The adapter leaves the tower as it was. Name its base model, with weights={weights}.")


def load(name: str, options: EncoderOptions, adapter: Path | None = None) -> Encoder:
    snapshots = locate(name)
    if adapter:
        snapshots.append(hub.locate(str(adapter), files.ADAPTER_WEIGHTS))
    base = snapshots[0]
    folders = [snapshot.folder for snapshot in snapshots]
    adapter_folders = folders[1:]
    for adapter_folder in adapter_folders:
        _refuse_other_base_weights(adapter_folder)
    with (
        hub.transformers_loading(name, options.trust_remote_code) as trust,
        adapters.without_adapter(base.folder) as folder,
    ):
        model, base_leftovers = _with_weights(folder, base.weights, trust)
        processor = _processor(model, folders, trust)
        text = _text_tower(model, folders, trust, options)
    leftovers = [base_leftovers]
    for adapter_folder in adapter_folders:
        leftovers.append(adapters.merge_adapter(model, adapter_folder, with_text=bool(text)))
    revisions = [snapshot.revision for snapshot in snapshots]
    revision = " + ".join(revisions) if all(revisions) else ""
    encoder = hf_readouts.adapt(model, processor, options.input_size, text)
    return replace(encoder.found_at(base), leftovers=leftovers, revision=revision)


def locate_untrained(name: str) -> list[hub.Snapshot]:
    """Find its files, with the weights if there are any, since the readout depends on whether they have a pooler."""
    if Path(name).expanduser().is_dir():  # a folder may have only the config
        return locate(name, (*files.TRANSFORMERS_WEIGHTS, "config.json"))
    return locate(name)


def _fresh(config: Any, trust: dict[str, bool]) -> Any:
    model_class = _model_class(config)
    if hasattr(model_class, "from_config"):
        return model_class.from_config(config, dtype=torch.float32, **trust)
    return transformers_from_config(model_class, config)


def _side(config: Any) -> int | None:
    side = getattr(hf_inputs.vision_config(config), "image_size", None)
    return side if isinstance(side, int) else None


def _stated_config(base: Any, stated: Stated, trust: dict[str, bool]) -> Any:
    """Take the checkpoint's own config, with the head of the base, which decides the readout."""
    weights = stated.checkpoint.path
    path = weights.with_name("config.json")
    if weights.name not in files.IN_A_FOLDER or not path.is_file():
        return base
    if json.loads(path.read_bytes()).get("model_type") != base.model_type:
        return base
    config = _config(weights.parent, trust)
    config.architectures = base.architectures
    config.id2label = base.id2label
    config.label2id = base.label2id
    return config


def _has_pooler_weights(checkpoint: Checkpoint) -> bool:
    return any("pooler." in key for key in checkpoint.tensors)


def _keeps_pooler(folder: Path, weights: Path, stated: Stated | None, trust: dict[str, bool]) -> bool:
    """Keep a pooler only if the checkpoint and the pretrained model have one, so that all are read alike."""
    if stated and not _has_pooler_weights(stated.checkpoint):
        return False
    if weights.name == "config.json":  # there are no pretrained weights
        return True
    with torch.random.fork_rng(devices=[]):
        pretrained, _ = _with_weights(folder, weights, trust)
    return getattr(pretrained, "pooler", True) is not None


def load_untrained(name: str, options: EncoderOptions, stated: Stated | None = None) -> Encoder:
    snapshots = locate_untrained(name)
    base = snapshots[0]
    checkpoint_folders = hf_folders.folders_of(stated.checkpoint.path) if stated else []
    folders = [snapshot.folder for snapshot in snapshots] + checkpoint_folders
    with (
        hub.transformers_loading(name, options.trust_remote_code) as trust,
        adapters.without_adapter(base.folder) as folder,
    ):
        config = _config(folder, trust)
        usual_side = _side(config)
        if stated:
            config = _stated_config(config, stated, trust)
        keeps_pooler = _keeps_pooler(folder, base.weights, stated, trust)
        model = _fresh(config, trust)
        built_for = _side(config)
        side = stated.size_of_positions(model, built_for) if stated and built_for else options.input_size
        if side and built_for:
            hf_inputs.vision_config(config).image_size = side
            model = _fresh(config, trust)
        processor = _processor(model, folders, trust)
        text = _text_tower(model, folders, trust, options)
    if not keeps_pooler and any(key.startswith("pooler.") for key in model.state_dict()):
        model.pooler = None
    # If the checkpoint has another size than the base model and no processor, the base's processor has the wrong size.
    checkpoint_has_processor = any(hf_folders.has_processor(folder) for folder in checkpoint_folders)
    is_resized = side or (_side(config) != usual_side and not checkpoint_has_processor)
    return hf_readouts.adapt(model, processor, _side(config) if is_resized else None, text)


def adapt_loaded(model: Any, options: EncoderOptions) -> Encoder:
    """Adapt a model that the user has loaded, in place. Its processor is read from the folder that it came from."""
    if hasattr(model, "timm_model"):
        return hf_readouts.adapt(model, None)
    name = model.name_or_path
    if not name:
        raise ProbeError(
            f"This {type(model).__name__} was not loaded from a folder or the hub, so how it normalises images is "
            "unknown. Save it with its image processor and use hf:FOLDER, or wrap it in a module that normalises."
        )
    snapshots = locate(name)
    folders = [snapshot.folder for snapshot in snapshots]
    with hub.transformers_loading(name, options.trust_remote_code) as trust:
        processor = _processor(model, folders, trust)
        text = _text_tower(model, folders, trust, options)
    model.config.mask_ratio = 0.0
    has_pooler = getattr(model, "pooler", None) is not None and list(model.pooler.parameters())
    if has_pooler and not _has_pooler_weights(read_checkpoint(snapshots[0].weights)):
        model.pooler = None  # from_pretrained made it up
    return hf_readouts.adapt(model, processor, options.input_size, text)
