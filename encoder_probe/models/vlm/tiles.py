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
    """Give N, if these are N×3×H×W pixels and other tensors with a row for each tile. Otherwise give 0."""
    counts = {len(each) if each.ndim else 0 for each in tensors}
    has_pixels = any(each.ndim == 4 and each.shape[1] == 3 for each in tensors)
    return counts.pop() if has_pixels and len(counts) == 1 else 0


def _rows(values: Any, places: list[int]) -> Any:
    return tree_map_only(Tensor, lambda each: each[places], values)


def _key(inputs: Any) -> str:
    def hashed(tensor: Tensor) -> tuple[Any, ...]:
        return tensor.shape, sha256(tensor.flatten().view(torch.uint8).numpy().tobytes())

    return repr(tree_map_only(Tensor, hashed, inputs))


def _joined(*parts: Any) -> Any:
    return torch.cat(parts) if isinstance(parts[0], Tensor) else parts[0]


class TileReuse:
    """While it is entered, it stands in for the `forward` of a tower on the CPU, whose weights must not change."""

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
        keys = [_key(_rows(inputs, [place])) for place in range(count)]
        new_tiles = {key: place for place, key in enumerate(keys) if key not in self._outputs}
        places = sorted(new_tiles.values())
        if count > 1 and len(places) < 2 and not self._has_seen_several:
            places = list(range(count))  # one tile alone cannot show whether the outputs go by tile
        if places:
            new_args, new_kwargs = _rows(inputs, places)
            output = self._forward(*new_args, **new_kwargs)
            if any(each.shape[:1] != (len(places),) for each in tensors_in(output)):
                self._is_by_tile = False
                return output if len(places) == count else self._forward(*args, **kwargs)
            self._has_seen_several |= len(places) > 1
            self._outputs.update((keys[place], _rows(output, [row])) for row, place in enumerate(places))
        joined = tree_map(_joined, *(self._outputs[key] for key in keys))
        self._keep_latest(keys)
        return joined

    def _keep_latest(self, used: list[str]) -> None:
        for key in used:
            self._outputs.move_to_end(key)
        tile_bytes = sum(each.nbytes for each in tensors_in(self._outputs[used[0]]))
        while len(self._outputs) * tile_bytes > _MOST_BYTES:
            self._outputs.popitem(last=False)
