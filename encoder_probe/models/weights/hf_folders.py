"""The files beside a transformers model's weights that say how it is to be run."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError, check_keys
from encoder_probe.models.weights import files, hub

TRAINING_NOTES = "training.json"  # in an adapter from stage=finetune


def folders_of(weights: Path) -> list[Path]:
    """List where a checkpoint's processor may lie, the nearest last. A Trainer may save it beside its checkpoints."""
    folder = weights.absolute().parent
    return [folder.parent, folder] if folder.name.startswith("checkpoint-") else [folder]


def has_processor(folder: Path) -> bool:
    return any((folder / name).is_file() for name in hub.PROCESSOR_CONFIGS)


def training_notes(folder: Path) -> dict[str, Any]:
    path = folder / TRAINING_NOTES
    if not path.is_file():
        return {}
    files.check_usable(path)
    notes = json.loads(path.read_bytes())
    return notes if isinstance(notes, dict) else {}


def trained_options(folders: Iterable[Path]) -> dict[str, Any]:
    """Collect the processor options that these adapters were trained with."""
    options: dict[str, Any] = {}
    for folder in folders:
        options |= training_notes(folder).get("processor", {})
    return options


def set_options(processors: Iterable[Any], options: dict[str, Any]) -> None:
    """Set each option on the last processor that has it. `from_pretrained` would silently ignore a misspelt one."""
    from transformers.image_utils import SizeDict

    owners = {key: owner for owner in processors for key in owner.to_dict()}
    check_keys("processor option", options, owners)
    for key, value in options.items():
        is_size = isinstance(value, dict) and isinstance(getattr(owners[key], key), SizeDict)
        setattr(owners[key], key, SizeDict(**value) if is_size else value)


def inside_sentence_transformer(name: str) -> str:
    """Return the folder of a sentence-transformers model's first module, or else the name as it is."""
    path = Path(name).expanduser() / "modules.json"
    if not path.is_file():
        return name
    files.check_usable(path)
    first, *others = json.loads(path.read_bytes())
    for module in others:
        if not module["type"].endswith(".Normalize"):
            raise ProbeError(f"{path} adds {module['type']} to the model. Load the whole of it in a python: factory.")
    return str(path.parent / first["path"])
