"""Judges the tensors of a file that the model has no place for.

A classifier or projection head may be ignored. Anything that was a part of the backbone, or changed its input, may not:
without it, another network would be measured.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor, nn

from encoder_probe.models.weights.tensor_names import parents, shared_prefixes, unwrapped

Shapes = Mapping[str, Sequence[int]]

_MASK_TOKEN = "mask_token"  # it looks like a prompt, but only stands in for hidden patches during training
_COLOR_CHANNELS = 3


def used_parameters(tensors: Mapping[str, Tensor], used: set[int]) -> dict[str, Tensor]:
    """Select the parameters whose ids are in `used`. Buffers are left out."""
    return {name: tensor for name, tensor in tensors.items() if id(tensor) in used and isinstance(tensor, nn.Parameter)}


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name)


class Layout:
    """A model's modules, and which of them reach the embedding. A module's path ends in a dot."""

    def __init__(self, model: nn.Module, tensors: Mapping[str, Tensor], used: set[int]) -> None:
        modules = {f"{unwrapped(name)}.": module for name, module in model.named_modules() if name}
        parameters = used_parameters(tensors, used)
        self._buffers = {unwrapped(name) for name, _ in model.named_buffers()}

        used_names = [name for name, tensor in tensors.items() if id(tensor) in used]
        self._used_modules = {path for name in used_names for path in parents(name)}
        self._unused_modules = {path for name in tensors for path in parents(name)} - self._used_modules

        # A head hangs on a module that holds the whole backbone, or on a library's whole model.
        around_backbone = shared_prefixes(parameters)
        self._backbone = around_backbone[-1]
        self._head_holders = set(around_backbone)
        for path, module in modules.items():
            if hasattr(module, "base_model_prefix") or hasattr(module, "forward_features"):
                self._head_holders.add(path)

        # A module without parameters may be a slot for an optional layer. Those after the last layer are a head's.
        paths = list(modules)
        last_used = max((index for index, path in enumerate(paths) if path in self._used_modules), default=-1)
        self._slots = set(paths[: last_used + 1]) - self._used_modules - self._unused_modules
        self._head_slots = {path for path in paths[last_used + 1 :] if not re.search(r"\.\d+\.", f".{path}")}

        self._widths = {tensor.shape[0] for tensor in parameters.values() if tensor.ndim in (1, 4)} | {_COLOR_CHANNELS}
        self._projection_shapes = {tensor.shape for name, tensor in parameters.items() if name.count(".") == 1}
        self._has_tokens = any(isinstance(module, nn.LayerNorm) for module in modules.values())

    def _is_further_stage(self, path: str, shapes: Shapes) -> bool:
        """Tell whether a spare module continues a numbered series of the backbone's, as layer5 follows layer4."""
        siblings = [other for other in self._used_modules if _without_numbers(other) == _without_numbers(path)]
        if not siblings:
            return False
        number = path.split(".")[-2]
        if not number.isdecimal():
            return True
        # In a plain Sequential, the head is numbered too. It comes last, and has no convolution.
        sibling_numbers = [int(sibling.split(".")[-2]) for sibling in siblings if sibling[-2].isdecimal()]
        is_before_a_sibling = any(other > int(number) for other in sibling_numbers)
        return is_before_a_sibling or any(len(shape) > 2 for shape in shapes.values())

    def _is_head(self, shapes: Shapes) -> bool:
        """Tell a head, which leads out to a width of its own, from a block, which leads back into the backbone."""
        matrices = [shape for shape in shapes.values() if len(shape) in (2, 4)]
        if not matrices:
            return not any(shape and shape[-1] in self._widths for shape in shapes.values())
        input_widths = {shape[1] for shape in matrices}
        output_widths = {shape[0] for shape in matrices}
        if not input_widths & self._widths:
            return True
        if len(matrices) == 1 and len(matrices[0]) == 2:  # one linear layer. Without a bias, it may be prompts.
            has_bias = len(shapes) > 1
            is_other_towers_projection = tuple(matrices[0]) in self._projection_shapes
            return has_bias or not self._has_tokens or is_other_towers_projection
        # A block may fuse two or three outputs of its input's width, as it does queries, keys and values.
        block_widths = {width * count for width in input_widths for count in (1, 2, 3)}
        return bool(output_widths - block_widths)

    def _joins_the_input(self, name: str, shape: Sequence[int]) -> bool:
        """Tell whether it is prompt tokens, a pattern that is added to the image, or a mixing of its channels."""
        if name == _MASK_TOKEN:
            return False
        depth = name.count(".")
        is_tokens = depth == 0 and len(shape) == 3 and self._has_tokens and shape[-1] in self._widths
        is_image = depth == 0 and len(shape) in (3, 4) and shape[-3] == _COLOR_CHANNELS and min(shape[-2:]) > 1
        is_mixing = depth <= 2 and len(shape) == 4 and shape[0] == shape[1] == _COLOR_CHANNELS
        return is_tokens or is_image or is_mixing

    def _cannot_matter(self, name: str) -> bool:
        is_mask_token = name.rpartition(".")[2] == _MASK_TOKEN
        is_in_unused_module = any(path in self._unused_modules for path in parents(name))
        return name in self._buffers or is_mask_token or is_in_unused_module

    def _holder(self, name: str) -> str:
        """Find the innermost of the model's modules that a spare tensor lies in."""
        holders = [path for path in parents(name) if path in self._used_modules or path in self._slots]
        return holders[-1] if holders else ""

    def _not_of_a_head(self, modules: Mapping[str, Shapes], lone_tensors: Shapes) -> Iterator[str]:
        """Judge, by their shapes, the spare modules and lone tensors that lie where a head would."""
        head_widths = set()
        for path, shapes in modules.items():
            if self._is_further_stage(path, shapes) or not self._is_head(shapes):
                yield from shapes
            for shape in shapes.values():
                head_widths |= set(shape[:2]) - self._widths
        for name, shape in lone_tensors.items():
            if math.prod(shape) > 1 and shape[-1] not in head_widths:
                yield name

    def misplaced(self, spare: Shapes, beside: Shapes) -> Iterator[str]:
        """Yield the names that may not be ignored. `spare` has the model's naming, and `beside` lies outside it."""
        for name, shape in beside.items():
            if self._joins_the_input(name, shape):
                yield name
        spare_modules: dict[str, dict[str, Sequence[int]]] = {}
        lone_tensors = {}
        for name, shape in spare.items():
            if self._cannot_matter(name):
                continue
            holder = self._holder(name)
            inner_name = name.removeprefix(holder)
            module = holder + inner_name.partition(".")[0] + "."
            if holder not in self._head_holders and module not in self._head_slots:
                yield name
            elif not name.startswith(self._backbone):
                if self._joins_the_input(inner_name, shape):
                    yield name
            elif "." in inner_name:
                spare_modules.setdefault(module, {})[name] = shape
            else:
                lone_tensors[name] = shape
        yield from self._not_of_a_head(spare_modules, lone_tensors)
