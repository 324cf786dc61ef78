"""Runs a vision tower once for each distinct tile.

A processor cuts an image into tiles, and in drawn stimuli many are plain background, or come again in other questions.
"""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor

from encoder_probe.hashing import sha256
from encoder_probe.models.private import tensors_in, tree_map, tree_map_only

_MOST_BYTES = 512 << 20


def _tile_count(tensors: list[Tensor]) -> int:
    """Return N if these are N×3×H×W pixels, with any other tensors that have a row for each tile. Else return 0."""
    counts = {len(tensor) if tensor.ndim else 0 for tensor in tensors}
    has_pixels = any(tensor.ndim == 4 and tensor.shape[1] == 3 for tensor in tensors)
    return counts.pop() if has_pixels and len(counts) == 1 else 0


def _rows(values: Any, indices: list[int]) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor[indices], values)


def _key(inputs: Any) -> str:
    def hashed(tensor: Tensor) -> tuple[Any, ...]:
        raw_bytes = tensor.flatten().view(torch.uint8).numpy().tobytes()
        return tensor.shape, sha256(raw_bytes)

    return repr(tree_map_only(Tensor, hashed, inputs))


def _joined(*parts: Any) -> Any:
    return torch.cat(parts) if isinstance(parts[0], Tensor) else parts[0]


class TileReuse:
    """A context in which a tower's `forward` is cached by tile. The tower must be on the CPU, and must not change."""

    def __init__(self, tower: torch.nn.Module) -> None:
        self._tower = tower
        self._forward = tower.forward
        self._outputs: OrderedDict[str, Any] = OrderedDict()  # the last used comes last
        self._is_by_tile = True  # some towers join all their tiles into one sequence
        self._has_seen_several = False

    def __enter__(self) -> None:
        self._tower.forward = self._reusing

    def __exit__(self, *_: object) -> None:
        self._tower.forward = self._forward

    def _reusing(self, *args: Any, **kwargs: Any) -> Any:
        inputs = (args, kwargs)
        count = _tile_count(tensors_in(inputs))
        if not (count and self._is_by_tile):
            return self._forward(*args, **kwargs)
        keys = [_key(_rows(inputs, [index])) for index in range(count)]
        new_tiles = {key: index for index, key in enumerate(keys) if key not in self._outputs}
        to_run = sorted(new_tiles.values())
        if count > 1 and len(to_run) < 2 and not self._has_seen_several:
            to_run = list(range(count))  # one tile alone cannot show whether the outputs go by tile
        if to_run:
            new_args, new_kwargs = _rows(inputs, to_run)
            output = self._forward(*new_args, **new_kwargs)
            if any(tensor.shape[:1] != (len(to_run),) for tensor in tensors_in(output)):
                self._is_by_tile = False
                return output if len(to_run) == count else self._forward(*args, **kwargs)
            self._has_seen_several |= len(to_run) > 1
            for row, index in enumerate(to_run):
                self._outputs[keys[index]] = _rows(output, [row])
        joined = tree_map(_joined, *(self._outputs[key] for key in keys))
        self._forget_oldest(keys)
        return joined

    def _forget_oldest(self, just_used: list[str]) -> None:
        for key in just_used:
            self._outputs.move_to_end(key)
        tile_bytes = sum(tensor.nbytes for tensor in tensors_in(self._outputs[just_used[0]]))
        while len(self._outputs) * tile_bytes > _MOST_BYTES:
            self._outputs.popitem(last=False)
