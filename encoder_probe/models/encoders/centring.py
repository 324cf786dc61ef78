"""Centred half precision. Every linear map and convolution becomes

    y = fp32(W·x₀ + b) + half(W·(x − x₀))

where x₀ is that layer's input for an anchor: a colour near the one being embedded. Only the small difference is
rounded. The identity holds for any x₀, so a poor anchor costs accuracy and never correctness.
"""

from collections.abc import Hashable, Iterable
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.flat import core_of, runs_of, with_core
from encoder_probe.models.encoders.linear_maps import BatchLayout, Call, Interception, find_layout
from encoder_probe.models.encoders.shortcuts import Forward

# Rows of a batch, and their anchors' slots: one for all of the rows, or one each.
Pieces = list[tuple[slice, int | Tensor]]

_MAX_PIECES = 4  # beyond this, one gather is cheaper than a call for each anchor
_CALIBRATION_COLORS = ((0.8, 0.3, 0.2), (0.2, 0.45, 0.7))
_TINY = 1e-30
# Rounding in the first layers acts like a change of the colour itself, and costs the most accuracy. So the maps in
# the first share of the multiply-adds stay in fp32, and under bf16 those in the second keep their tokens' mean in fp32.
_FP32_SHARE, _EARLY_SHARE = 0.025, 0.2
_MANY_TOKENS = 32


class HalfUnusable(ProbeError):
    """The message says why this model cannot go on in centred half precision."""


def _is_same_memory(first: Tensor, second: Tensor) -> bool:
    return first is second or (first.data_ptr(), first.stride()) == (second.data_ptr(), second.stride())


def _table(row: Tensor, slots: int) -> Tensor:
    """`slots` copies of `row`, each laid out in memory as it is."""
    row = row.clone()
    return row.new_empty_strided((slots, *row.shape), (row.numel(), *row.stride())).copy_(row)


class _CentredMap:
    """One call in the forward pass: its weight in half, and its input and output for each anchor."""

    def __init__(self, call: Call, layout: BatchLayout, dtype: torch.dtype, early: bool) -> None:
        self._layout, self._weight, self._bias = layout, call.weight, call.bias
        self._image = (layout.by_image(core_of(call.x)).shape[1:], runs_of(call.x))
        self._tables: tuple[Tensor, ...] = ()
        # fp16 has little range, so each channel's weights and each image's difference are scaled to at most 1.
        self._gain, weight = None, call.weight
        if dtype == torch.float16:
            gain = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True).clamp_min(_TINY)
            self._gain, weight = gain.squeeze(1), weight / gain
        self._half_weight = weight.to(dtype)
        self._mean_apart = early and self._gain is None and call.function is F.linear
        self._mean_apart &= self._image[0][:-1].numel() >= _MANY_TOKENS

    def fits(self, call: Call, images: int) -> bool:
        """A model whose shapes depend on its data may make another call than the one calibrated."""
        core, (axis, outer, inner) = core_of(call.x), self._layout
        if core.ndim <= axis or core.shape[axis] != outer * images * inner:
            return False
        return (self._layout.by_image(core).shape[1:], runs_of(call.x)) == self._image

    def _set_nan_if_weights_changed(self, call: Call, output: Tensor) -> None:
        """Weights that are computed in each pass must come out the same. NaN says so without a wait for the GPU."""
        for now, then in ((call.weight, self._weight), (call.bias, self._bias)):
            if now is not None and then is not None and not _is_same_memory(now, then):
                output.masked_fill_((now != then).any(), torch.nan)

    def record(self, call: Call, slots: Tensor, capacity: int) -> Tensor:
        y = call.output()
        self._set_nan_if_weights_changed(call, core_of(y))
        rows = [self._layout.by_image(core_of(each)) for each in (call.x, y)]
        # Every slot starts as a true pair, for anchors whose own pass leaves this call out.
        self._tables = self._tables or tuple(_table(each[0], capacity) for each in rows)
        for table, each in zip(self._tables, rows, strict=True):
            table[slots] = each
        return y

    def apply(self, call: Call, pieces: Pieces) -> Tensor | None:
        if not self._tables:
            return None
        (inputs, outputs), by_image, x = self._tables, self._layout.by_image, core_of(call.x)
        half = torch.empty_like(x, dtype=self._half_weight.dtype)
        difference = by_image(half if self._gain is None and not self._mean_apart else torch.empty_like(x))
        x = by_image(x)
        for rows, slots in pieces:
            torch.sub(x[rows], inputs[slots], out=difference[rows])
        if self._gain is not None:
            within_image = tuple(range(1, difference.ndim))
            scale = torch.linalg.vector_norm(difference, torch.inf, within_image, keepdim=True).clamp_min(_TINY)
            torch.div(difference, scale, out=by_image(half))
            scale = scale * self._gain
        elif self._mean_apart:
            mean = difference.mean(tuple(range(1, difference.ndim - 1)), keepdim=True)
            torch.sub(difference, mean, out=by_image(half))
        y = call.run(with_core(call.x, half), self._half_weight, None)
        output = torch.empty_like(core_of(y), dtype=torch.float32)
        change, total = by_image(core_of(y)), by_image(output)
        for rows, slots in pieces:
            if self._gain is None:
                torch.add(outputs[slots], change[rows], out=total[rows])
            else:
                torch.addcmul(outputs[slots], change[rows], scale[rows], out=total[rows])
        if self._mean_apart:
            total += F.linear(mean, call.weight)
        self._set_nan_if_weights_changed(call, output)
        return with_core(y, output)


def _calibrate(forward: Forward, device: torch.device, dtype: torch.dtype) -> tuple[dict[Hashable, _CentredMap], int]:
    """The calls that can be centred, and the bytes that one anchor takes."""
    alone: dict[Hashable, Call] = {}
    work_until: dict[Hashable, int] = {}  # multiply-adds, up to and with that call
    maps: dict[Hashable, _CentredMap] = {}
    work = anchor_bytes = 0

    def keep(key: Hashable, call: Call) -> Tensor:
        nonlocal work
        alone[key], y = call._replace(x=core_of(call.x).clone()), call.output()
        work_until[key] = work = work + core_of(y).numel() * call.weight[0].numel()
        return y

    def compare(key: Hashable, call: Call) -> Tensor | None:
        nonlocal anchor_bytes
        if (first := alone.pop(key, None)) is None or work_until[key] <= _FP32_SHARE * work:
            return None
        for now, then in ((call.weight, first.weight), (call.bias, first.bias)):
            if now is not None and then is not None and not (_is_same_memory(now, then) or torch.equal(now, then)):
                return None  # they depend on the image
        layout = find_layout(first.x, core_of(call.x), call.x.ndim - 1 if call.function is F.linear else 1)
        if layout is None:
            return None
        maps[key], y = _CentredMap(call, layout, dtype, work_until[key] <= _EARLY_SHARE * work), call.output()
        anchor_bytes += first.x.nbytes + core_of(y).nbytes // 2
        return y

    colors = torch.tensor(_CALIBRATION_COLORS, device=device)
    for handle, batch in ((keep, colors[:1]), (compare, colors)):
        with Interception(handle):
            forward(batch)
    if not maps:
        raise HalfUnusable("it runs no fp32 linear map or convolution that can be centred")
    return maps, anchor_bytes


class Centring:
    """An encoder in one half type, with the anchors used last. Make and call it inside `computing_in("fp32")`."""

    def __init__(self, forward: Forward, device: torch.device, dtype: torch.dtype, memory: int, most: int) -> None:
        """It holds as many anchors as fit in `memory` bytes: at least one, and at most `most`."""
        self._forward, self._device = forward, device
        self._maps, anchor_bytes = _calibrate(forward, device, dtype)
        self.capacity = min(max(memory // anchor_bytes, 1), most)
        self.slots: dict[bytes, int] = {}  # by the anchor's colour; the longest unused comes first

    def reserve(self, anchors: Iterable[bytes]) -> list[bytes]:
        """Gives a slot to each of at most `capacity` anchors. Returns the new ones, which `record` must fill."""
        wanted = dict.fromkeys(anchors)
        new = [anchor for anchor in wanted if anchor not in self.slots]
        for anchor in wanted:
            if anchor in self.slots:
                self.slots[anchor] = self.slots.pop(anchor)
        for anchor in new:
            is_full = len(self.slots) == self.capacity
            self.slots[anchor] = self.slots.pop(next(iter(self.slots))) if is_full else len(self.slots)
        return new

    def _on_device(self, slots: NDArray[np.intp]) -> Tensor:
        return torch.from_numpy(slots).to(self._device, non_blocking=True)

    def _map_for(self, key: Hashable, call: Call, images: int) -> _CentredMap | None:
        found = self._maps.get(key)
        return found if found and found.fits(call, images) else None

    def record(self, srgb: Tensor, slots: NDArray[np.intp]) -> Tensor:
        """Embeds N×3 sRGB anchors in fp32, and keeps what each map saw and gave."""
        places = self._on_device(slots)

        def handle(key: Hashable, call: Call) -> Tensor | None:
            found = self._map_for(key, call, len(slots))
            return found.record(call, places, self.capacity) if found else None

        with Interception(handle):
            return self._forward(srgb)

    def embed(self, srgb: Tensor, slots: NDArray[np.intp]) -> Tensor:
        """Embeds N×3 sRGB, each colour centred on the anchor in its slot."""
        edges = [0, *(1 + np.flatnonzero(np.diff(slots))).tolist(), len(slots)]
        pieces: Pieces = [(slice(start, stop), int(slots[start])) for start, stop in pairwise(edges)]
        if len(pieces) > _MAX_PIECES:
            pieces = [(slice(None), self._on_device(slots))]

        def handle(key: Hashable, call: Call) -> Tensor | None:
            found = self._map_for(key, call, len(slots))
            return found.apply(call, pieces) if found else None

        with Interception(handle):
            return self._forward(srgb)
