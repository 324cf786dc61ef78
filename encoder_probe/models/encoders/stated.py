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
from torch import Tensor, nn

from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.weights import files, hf_folders
from encoder_probe.models.weights.checkpoint_files import Checkpoint
from encoder_probe.models.weights.tensor_loading import namings
from encoder_probe.models.weights.tensor_names import tails, unwrapped

Size = tuple[int, int]
# The keys under which training scripts nest the settings that matter here.
_GROUPS = re.compile(
    r"model_(args|kwargs)|(pretrained|preprocess|vision|model)_cfg|data(_config|set)?|transforms?|args"
)
_CONFIGS = ("config.json", "open_clip_config.json", "preprocessor_config.json")
_STATISTIC = r"_?((image|img|pixel|input|data|dataset|imagenet|norm|normali[sz]e|normali[sz]ation)_)?{}"
_SIZES = ("force_image_size", "img_size", "image_size")
_POSITIONS = re.compile(r"pos(ition|itional)?_embed\w*(\.weight)?$")
_CAFFE_MEAN = (0.406, 0.456, 0.485)  # ImageNet's, in BGR order


def _flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Lift the settings out of their groups, with keys in lower case and no unset values. An outer setting wins."""
    settings = {str(key).lower(): value for key, value in settings.items()}
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and _GROUPS.fullmatch(key):
            nested |= _flattened(value)
    outer = {key: value for key, value in settings.items() if value not in (None, "None")}
    return nested | outer


def _json_in(path: Path) -> Any:
    files.check_usable(path)
    return json.loads(path.read_bytes())


def _processor_settings(weights: Path) -> Iterator[dict[str, Any]]:
    for folder in hf_folders.folders_of(weights):
        path = folder / "preprocessor_config.json"
        if not path.is_file():
            continue
        config = _json_in(path)
        if "image_mean" not in config:
            continue
        if config.get("do_normalize") is False:
            yield {"mean": [0], "std": [1]}
        else:
            yield {"mean": config.get("image_mean"), "std": config.get("image_std")}


def _config_settings(folder: Path) -> Iterator[dict[str, Any]]:
    """Take only the groups and timm's `architecture`. The other keys are for transformers to read."""
    for name in _CONFIGS:
        if (folder / name).is_file():
            config = _json_in(folder / name)
            yield {key: value for key, value in config.items() if _GROUPS.fullmatch(key) or key == "architecture"}


def _timm_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise ProbeError(f"{path} may state the checkpoint's preprocessing, and cannot be read.") from error


def _open_clip_settings(path: Path) -> dict[str, Any]:
    lines = re.findall(r"^(model|pretrained|image_mean|image_std|force_\w+): (.*)$", path.read_text(), re.MULTILINE)
    return {key: yaml.safe_load(value) for key, value in lines}


def _settings_beside(weights: Path, *, with_processor: bool) -> Iterator[dict[str, Any]]:
    """Yield the settings in the files near a checkpoint. Later ones take precedence."""
    if with_processor:
        yield from _processor_settings(weights)
    if weights.name in files.IN_A_FOLDER:
        yield from _config_settings(weights.parent)
    timm_arguments = weights.with_name("args.yaml")
    if timm_arguments.is_file():
        yield _timm_settings(timm_arguments)
    if weights.parent.name == "checkpoints":
        open_clip_parameters = weights.parent.with_name("params.txt")
        if open_clip_parameters.is_file():
            yield _open_clip_settings(open_clip_parameters)


def _size(value: object) -> Size | None:
    """Read a side, H×W or C×H×W as height and width."""
    sides: Any = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(sides) <= 3 or not all(type(side) is int and side > 0 for side in sides):
        return None
    if len(sides) == 1:
        return sides[0], sides[0]
    return sides[-2], sides[-1]


def _is_input_size_misleading(settings: Mapping[str, Any], checkpoint: Checkpoint) -> bool:
    input_size = settings.get("input_size")
    if type(input_size) is int and "input_size" not in checkpoint.settings.get("args", {}):
        return True  # outside a script's arguments, a single number is just as often a layer's width
    # timm saves the architecture's usual square size, whatever the model was built for.
    size = _size(input_size)
    if not settings.get("fixed_input_size") or size is None or size[0] != size[1]:
        return False
    return any(_POSITIONS.search(key) for key in checkpoint.tensors)


def _position_embeddings(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Yield those of the image tower, under every name that a file may give them."""
    for tensors in namings(model):
        for name, tensor in tensors.items():
            if _POSITIONS.search(name) and "text" not in name:
                yield name, tensor


def _side_for_positions(built: Tensor, saved: Tensor, built_for: int) -> int | None:
    """Scale the side that `built` is for to the grid of `saved`. None if that is the same grid, or no square one."""
    if saved.ndim != built.ndim:
        return None
    differing_axes = [axis for axis in range(built.ndim) if built.shape[axis] != saved.shape[axis]]
    if not differing_axes or differing_axes == [built.ndim - 1]:  # the last axis is the width
        return None
    built_count = math.prod(built.shape[axis] for axis in differing_axes)
    saved_count = math.prod(saved.shape[axis] for axis in differing_axes)
    built_grid = math.isqrt(built_count)
    other_tokens = built_count - built_grid**2  # class and register tokens
    patches = saved_count - other_tokens
    if patches <= 0 or math.isqrt(patches) ** 2 != patches:
        return None
    return math.isqrt(patches) * (built_for // built_grid)


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]


def _is_per_channel(value: Any) -> bool:
    """Check for a list of three numbers, or of one for all the channels."""
    if not isinstance(value, list | tuple) or len(value) not in (1, 3):
        return False
    return all(type(number) in (int, float) for number in value)


@dataclass(frozen=True)
class Stated:
    checkpoint: Checkpoint
    settings: dict[str, Any]  # of the training run
    wanted_set: str = ""  # which of the file's sets of weights the user named, if any

    @classmethod
    def by(cls, checkpoint: Checkpoint, wanted_set: str = "", *, with_processor: bool = False) -> "Stated":
        """Gather the settings. Those inside the file override those beside it, which may include a processor's."""
        beside = _settings_beside(checkpoint.path, with_processor=with_processor)
        inside = reversed(checkpoint.settings.values())
        settings: dict[str, Any] = {}
        for source in (*beside, *inside):
            settings |= _flattened(source)
        if _is_input_size_misleading(settings, checkpoint):
            del settings["input_size"]
        return cls(checkpoint, settings, wanted_set)

    @property
    def is_from_timms_script(self) -> bool:
        return "gp" in self.settings  # its argument for the global pooling

    @property
    def size(self) -> Size | None:
        keys = ("input_size", *_SIZES) if self.is_from_timms_script else (*_SIZES, "input_size")
        for key in keys:
            if size := _size(self.settings.get(key)):
                return size
        return None

    def size_of_positions(self, model: nn.Module, built_for: int) -> int | None:
        """Work out the image side from the file's position embeddings, where they differ from the model's."""
        saved_by_tail = {}
        for key, tensor in self.checkpoint.tensors.items():
            for tail in tails(unwrapped(key)):
                saved_by_tail[tail] = tensor
        for name, built in _position_embeddings(model):
            matches = [saved_by_tail[tail] for tail in tails(name) if tail in saved_by_tail]
            if not matches:
                continue
            side = _side_for_positions(built, matches[0], built_for)
            if side is not None:
                return side
        return None

    def _normalisation_buffers(self, model: nn.Module) -> dict[str, list[float]]:
        """Find the file's tensors that hold a mean or a deviation, and that the model has no buffer for."""
        model_buffers = {_last_part(name) for name, _ in model.named_buffers()}
        buffers = {}
        for key, tensor in self.checkpoint.tensors.items():
            name = _last_part(key)
            is_statistic = tensor.numel() == 3 and re.fullmatch(_STATISTIC.format("(mean|std)"), name)
            if is_statistic and name not in model_buffers:
                buffers[key] = tensor.flatten().tolist()
        return buffers

    def _statistic(self, word: str, buffers: Mapping[str, Any]) -> list[float] | None:
        """Find the "mean" or the "std" of the three channels, in the buffers or else in the settings."""
        for name, value in (*buffers.items(), *self.settings.items()):
            if _is_per_channel(value) and re.fullmatch(_STATISTIC.format(word), _last_part(name)):
                return np.broadcast_to(value, 3).tolist()
        return None

    def normalised(self, encoder: Encoder) -> tuple[Encoder, Checkpoint]:
        """Give a library's encoder the stated mean and deviation. Return the checkpoint without buffers of those."""
        buffers = self._normalisation_buffers(encoder.model)
        stated_mean = self._statistic("mean", buffers)
        stated_std = self._statistic("std", buffers)
        if stated_mean is None and stated_std is None:
            return encoder, self.checkpoint

        is_8_bit = max(stated_mean or stated_std or ()) > 1
        scale = 255 if is_8_bit else 1
        usual_std = 1 / encoder.normalise.matrix.sum(dim=0)
        usual_mean = -encoder.normalise.offset * usual_std
        mean = [value / scale for value in stated_mean] if stated_mean else usual_mean.tolist()
        std = [value / scale for value in stated_std] if stated_std else usual_std.tolist()
        if min(std) <= 0 or np.allclose(mean, _CAFFE_MEAN, atol=0.005):
            raise ProbeError(
                f"{self.checkpoint.path} states a mean of {np.round(mean, 3)} and a deviation of {np.round(std, 3)}, "
                "which are not those of RGB images. Do its preprocessing in a python: factory."
            )
        tensors = {key: tensor for key, tensor in self.checkpoint.tensors.items() if key not in buffers}
        normalise = Normalisation.of(encoder.size, mean, std)
        return replace(encoder, normalise=normalise), replace(self.checkpoint, tensors=tensors)
