"""What a checkpoint and the files beside it state of the model's input and construction."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from torch import nn

from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.weights import files, hf_folders
from encoder_probe.models.weights.checkpoint_files import Checkpoint, tails, unwrapped
from encoder_probe.models.weights.tensor_loading import namings

Size = tuple[int, int]
_GROUPS = re.compile(
    r"model_(args|kwargs)|(pretrained|preprocess|vision|model)_cfg|data(_config|set)?|transforms?|args"
)
_CONFIGS = ("config.json", "open_clip_config.json", "preprocessor_config.json")
_STATISTIC = r"_?((image|img|pixel|input|data|dataset|imagenet|norm|normali[sz]e|normali[sz]ation)_)?{}"
_SIZES = ("force_image_size", "img_size", "image_size")
_POSITIONS = re.compile(r"pos(ition|itional)?_embed\w*(\.weight)?$")
_CAFFE_MEAN = (0.406, 0.456, 0.485)  # ImageNet's, in BGR order


def _with_groups(settings: Mapping[str, Any]) -> dict[str, Any]:
    settings = {str(key).lower(): value for key, value in settings.items()}
    groups = [each for key, each in settings.items() if isinstance(each, Mapping) and _GROUPS.fullmatch(key)]
    found = {key: value for key, value in settings.items() if value not in (None, "None")}
    return {key: value for group in groups for key, value in _with_groups(group).items()} | found


def _open_clip_settings(path: Path) -> dict[str, Any]:
    lines = re.findall(r"^(model|pretrained|image_mean|image_std|force_\w+): (.*)$", path.read_text(), re.MULTILINE)
    return {key: yaml.safe_load(value) for key, value in lines}


def _settings_beside(weights: Path, *, with_processor: bool) -> Iterator[dict[str, Any]]:
    for folder in hf_folders.folders_of(weights) if with_processor else ():
        if (path := folder / "preprocessor_config.json").is_file():
            files.check_usable(path)
            if "image_mean" in (config := json.loads(path.read_bytes())):
                is_plain = config.get("do_normalize") is False
                yield (
                    {"mean": [0], "std": [1]}
                    if is_plain
                    else {key: config.get(f"image_{key}") for key in ("mean", "std")}
                )
    for path in map(weights.with_name, _CONFIGS) if weights.name in files.IN_A_FOLDER else ():
        if path.is_file():
            files.check_usable(path)
            config = json.loads(path.read_bytes())  # whose own keys are transformers' to read
            yield {key: value for key, value in config.items() if _GROUPS.fullmatch(key) or key == "architecture"}
    if (path := weights.with_name("args.yaml")).is_file():  # timm's
        try:
            yield dict(yaml.safe_load(path.read_bytes()))
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise ProbeError(f"{path} may state the checkpoint's preprocessing, and cannot be read.") from error
    if weights.parent.name == "checkpoints" and (path := weights.parent.with_name("params.txt")).is_file():
        yield _open_clip_settings(path)


def _size(value: object) -> Size | None:
    sides: Any = value if isinstance(value, list | tuple) else [value]
    is_size = 0 < len(sides) <= 3 and all(type(side) is int and side > 0 for side in sides)
    return (sides[-2] if len(sides) > 1 else sides[-1], sides[-1]) if is_size else None


@dataclass(frozen=True)
class Stated:
    checkpoint: Checkpoint
    settings: dict[str, Any]  # of the training run
    wanted_set: str = ""

    @classmethod
    def by(cls, checkpoint: Checkpoint, wanted_set: str = "", *, with_processor: bool = False) -> "Stated":
        """Gather the settings. The file's own come before those beside it, which may include a processor's."""
        found: dict[str, Any] = {}
        beside = _settings_beside(checkpoint.path, with_processor=with_processor)
        for settings in (*beside, *reversed(checkpoint.settings.values())):
            found |= _with_groups(settings)
        if type(found.get("input_size")) is int and "input_size" not in checkpoint.settings.get("args", {}):
            del found["input_size"]  # outside a script's arguments, a single number is as often a layer's width
        has_positions = found.get("fixed_input_size") and any(map(_POSITIONS.search, checkpoint.tensors))
        if has_positions and len(set(_size(found.get("input_size")) or ())) == 1:
            del found["input_size"]  # timm saves the architecture's usual size, whatever the model was built for
        return cls(checkpoint, found, wanted_set)

    @property
    def size(self) -> Size | None:
        order = ("input_size", *_SIZES) if "gp" in self.settings else (*_SIZES, "input_size")  # as timm's script has it
        return next(filter(None, (_size(self.settings.get(key)) for key in order)), None)

    def size_of_positions(self, model: nn.Module, built_for: int) -> int | None:
        """Work out the image side from the file's position embeddings, where they differ from the model's."""
        saved = {tail: each for key, each in self.checkpoint.tensors.items() for tail in tails(unwrapped(key))}
        for name, own in (item for names in namings(model) for item in names.items() if _POSITIONS.search(item[0])):
            other = next((saved[tail] for tail in tails(name) if tail in saved), own)
            axes = [axis for axis in range(own.ndim) if other.ndim == own.ndim and own.shape[axis] != other.shape[axis]]
            if "text" in name or not axes or axes == [own.ndim - 1]:
                continue
            own_count, count = (math.prod(each.shape[axis] for axis in axes) for each in (own, other))
            own_grid = math.isqrt(own_count)
            patches = count - (own_count - own_grid**2)  # the rest are class and register tokens
            if patches > 0 and math.isqrt(patches) ** 2 == patches:
                return math.isqrt(patches) * (built_for // own_grid)
        return None

    def _statistic(self, word: str, buffers: Mapping[str, Any]) -> list[float] | None:
        for name, value in (*buffers.items(), *self.settings.items()):
            is_list = isinstance(value, list | tuple) and len(value) in (1, 3)
            is_numbers = is_list and all(type(each) in (int, float) for each in value)
            if is_numbers and re.fullmatch(_STATISTIC.format(word), name.rpartition(".")[2]):
                return np.broadcast_to(value, 3).tolist()
        return None

    def normalised(self, encoder: Encoder) -> tuple[Encoder, Checkpoint]:
        """Give a library's encoder the stated mean and deviation. Return the checkpoint without buffers of those."""
        own = {name.rpartition(".")[2] for name, _ in encoder.model.named_buffers()}
        buffers = {
            key: each.flatten().tolist()
            for key, each in self.checkpoint.tensors.items()
            if each.numel() == 3
            and re.fullmatch(_STATISTIC.format("(mean|std)"), name := key.rpartition(".")[2])
            and name not in own
        }
        mean, std = (self._statistic(word, buffers) for word in ("mean", "std"))
        if mean is None and std is None:
            return encoder, self.checkpoint
        scale = 255 if max(mean or std or ()) > 1 else 1
        usual_std = 1 / encoder.normalise.matrix.sum(dim=0)
        mean = [each / scale for each in mean] if mean else (-encoder.normalise.offset * usual_std).tolist()
        std = [each / scale for each in std] if std else usual_std.tolist()
        if min(std) <= 0 or np.allclose(mean, _CAFFE_MEAN, atol=0.005):
            raise ProbeError(
                f"{self.checkpoint.path} states a mean of {np.round(mean, 3)} and a deviation of {np.round(std, 3)}, "
                "which are not those of RGB images. Do its preprocessing in a python: factory."
            )
        tensors = {key: each for key, each in self.checkpoint.tensors.items() if key not in buffers}
        normalise = Normalisation.of(encoder.size, mean, std)
        return replace(encoder, normalise=normalise), replace(self.checkpoint, tensors=tensors)
