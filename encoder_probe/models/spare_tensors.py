"""Decides whether a tensor that a file has and the model lacks belongs to a head or another tower, by its place.

Any other would have changed the embedding. docs/own-models.md states the rule.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor, nn

from encoder_probe.models.tensor_names import parents, shared_prefixes, unwrapped

Shapes = Mapping[str, Sequence[int]]
_MASK_TOKEN = "mask_token"  # it lies where a prompt would, and stands in for hidden patches in training alone
_COLOR_CHANNELS = 3


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name)


class Layout:
    """A model's modules, and which of them reach the embedding. A module's path ends in a dot."""

    def __init__(self, model: nn.Module, names: Mapping[str, Tensor], used: set[int]) -> None:
        modules = {f"{unwrapped(name)}.": module for name, module in model.named_modules() if name}
        needed = {name: each for name, each in names.items() if id(each) in used and isinstance(each, nn.Parameter)}
        self._buffers = {unwrapped(name) for name, _ in model.named_buffers()}
        self._busy = {path for name, each in names.items() if id(each) in used for path in parents(name)}
        self._idle = {path for name in names for path in parents(name)} - self._busy
        self._root = shared_prefixes(needed)[-1]
        whole_models = (path for path, each in modules.items() if hasattr(each, "base_model_prefix"))
        backbones = (path for path, each in modules.items() if hasattr(each, "forward_features"))
        self._tops = {*shared_prefixes(needed), *whole_models, *backbones}
        # A module without parameters may be a slot for an optional layer. Those after the last layer are a head's.
        paths = list(modules)
        last = max((place for place, path in enumerate(paths) if path in self._busy), default=-1)
        self._slots = set(paths[: last + 1]) - self._busy - self._idle
        self._head_slots = {path for path in paths[last + 1 :] if not re.search(r"\.\d+\.", f".{path}")}
        self._widths = {each.shape[0] for each in needed.values() if each.ndim in (1, 4)} | {_COLOR_CHANNELS}
        self._projections = {each.shape for name, each in needed.items() if name.count(".") == 1}
        self._has_tokens = any(isinstance(each, nn.LayerNorm) for each in modules.values())

    def _is_further_stage(self, path: str, shapes: Shapes) -> bool:
        siblings = [each for each in self._busy if _without_numbers(each) == _without_numbers(path)]
        if not siblings or not (number := path.split(".")[-2]).isdecimal():
            return bool(siblings)
        is_between = any(int(each.split(".")[-2] or 0) > int(number) for each in siblings if each[-2].isdecimal())
        return is_between or any(len(shape) > 2 for shape in shapes.values())

    def _is_head(self, shapes: Shapes) -> bool:
        """Tell a head, which leads out to a width of its own, from a block, which leads back into the backbone."""
        matrices = [shape for shape in shapes.values() if len(shape) in (2, 4)]
        if not matrices:
            return not any(shape and shape[-1] in self._widths for shape in shapes.values())
        reads, writes = {shape[1] for shape in matrices}, {shape[0] for shape in matrices}
        if not reads & self._widths:
            return True
        if len(matrices) == 1 and len(matrices[0]) == 2:  # without a bias, it may be a table of prompts
            is_another_towers = tuple(matrices[0]) in self._projections
            return len(shapes) > 1 or not self._has_tokens or is_another_towers
        fused = {width * count for width in reads for count in (1, 2, 3)}  # as queries, keys and values are
        return bool(writes - fused)

    def _joins_the_input(self, name: str, shape: Sequence[int]) -> bool:
        """Tell prompt tokens, a pattern that is added to the image, or a mixing of its channels."""
        is_tokens = len(shape) == 3 and self._has_tokens and shape[-1] in self._widths and "." not in name
        is_image = len(shape) in (3, 4) and shape[-3] == _COLOR_CHANNELS and min(shape[-2:]) > 1 and "." not in name
        is_mixing = len(shape) == 4 and shape[0] == shape[1] == _COLOR_CHANNELS and name.count(".") <= 2
        return name != _MASK_TOKEN and (is_tokens or is_image or is_mixing)

    def misplaced(self, spare: Shapes, beside: Shapes) -> Iterator[str]:
        """Yield the names that are no head's. `spare` has the model's naming, and `beside` lies outside the model."""
        yield from (name for name, shape in beside.items() if self._joins_the_input(name, shape))
        bare, modules = {}, dict[str, dict[str, Sequence[int]]]()
        for name, shape in spare.items():
            paths = parents(name)
            if name in self._buffers or name.rpartition(".")[2] == _MASK_TOKEN or self._idle.intersection(paths):
                continue
            within = max((path for path in paths if path in self._busy or path in self._slots), key=len, default="")
            rest = name.removeprefix(within)
            module = within + rest.partition(".")[0] + "."
            if within not in self._tops and module not in self._head_slots:
                yield name
            elif not name.startswith(self._root):
                yield from [name] if self._joins_the_input(rest, shape) else []
            elif "." in rest:
                modules.setdefault(module, {})[name] = shape
            else:
                bare[name] = shape
        head_widths = set()
        for path, shapes in modules.items():
            if self._is_further_stage(path, shapes) or not self._is_head(shapes):
                yield from shapes
            head_widths |= {side for shape in shapes.values() for side in shape[:2]} - self._widths
        yield from (name for name, shape in bare.items() if math.prod(shape) > 1 and shape[-1] not in head_widths)
