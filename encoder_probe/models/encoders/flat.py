"""Feature maps of flat patches, with their repeated rows and columns stored once.

A convolution of a flat patch is flat too, except near the edges, where it meets the padding. That rim
widens with each layer, but until it fills the map the same operation on a smaller map gives the same
values. `FlatMap` does so unseen by the model. Any operation without a rule here gets the full map.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from encoder_probe.models.private import (
    NO_TORCH_FUNCTION,
    TO_COPY,
    make_wrapper_subclass,
    schema_of,
    tree_leaves,
    tree_map_only,
)

aten = torch.ops.aten


class Run(NamedTuple):
    """Along one axis, places `start` to `stop` − 1 are alike. Only the first of them is stored."""

    start: int
    stop: int

    @property
    def hidden(self) -> int:
        return max(self.stop - self.start - 1, 0)


Runs = tuple[Run, ...]  # rows, columns
_UNFOLDED = (Run(0, 0), Run(0, 0))


class FlatMap(Tensor):
    """N×C×H×W, channels-last unless made contiguous. `core` is the same without the hidden rows and columns."""

    core: Tensor
    runs: Runs
    __torch_function__ = NO_TORCH_FUNCTION

    def __new__(cls, core: Tensor, runs: Runs, channels_last: bool = True) -> "FlatMap":
        count, channels = core.shape[:2]
        height, width = (side + run.hidden for side, run in zip(core.shape[2:], runs, strict=True))
        strides = (height * width * channels, 1, width * channels, channels) if channels_last else None
        self = make_wrapper_subclass(
            cls, (count, channels, height, width), strides, dtype=core.dtype, device=core.device
        )
        self.core = core
        self.runs = runs
        return self

    @classmethod
    def filled(cls, pixel: Tensor, size: Sequence[int]) -> "FlatMap":
        """Make one from N×C values."""
        return cls(pixel[:, :, None, None], tuple(Run(0, side) for side in size))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"FlatMap({tuple(self.shape)}, {self.runs})"

    def hiding(self, runs: Sequence[Run]) -> Tensor:
        """Give it as a plain tensor that leaves out only `runs`, which lie within this map's own."""
        table = self.core.permute(0, 2, 3, 1)
        for axis, (own, wanted) in enumerate(zip(self.runs, runs, strict=True), start=1):
            if extra := own.hidden - wanted.hidden:
                places = torch.arange(table.shape[axis] + extra, device=table.device)
                table = table.index_select(axis, places - (places - own.start).clamp(0, extra))
        return table.contiguous().permute(0, 3, 1, 2)

    def full(self) -> Tensor:
        if self.runs is _UNFOLDED:
            return self.core
        table = self.hiding(_UNFOLDED)
        return table.contiguous() if self.is_contiguous() else table

    def _unfold(self) -> Tensor:
        self.core = self.full()
        self.runs = _UNFOLDED
        return self.core

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        rule = _RULES.get(op, _pointwise if torch.Tag.pointwise in op.tags else None)
        if rule and (result := rule(op, args, kwargs)) is not None:
            return result
        # A view or an in-place change must share memory with the map, so the map itself unfolds for good.
        shares = any(argument.alias_info for argument in schema_of(op).arguments)
        args, kwargs = tree_map_only(FlatMap, FlatMap._unfold if shares else FlatMap.full, (args, kwargs))
        return op(*args, **kwargs)


def core_of(tensor: Tensor) -> Tensor:
    """Give the values that are stored: all of a plain tensor's."""
    return tensor.core if isinstance(tensor, FlatMap) else tensor


def runs_of(tensor: Tensor) -> Runs:
    return tensor.runs if isinstance(tensor, FlatMap) else _UNFOLDED


def with_core(like: Tensor, core: Tensor) -> Tensor:
    """Let `core` stand for the same rows and columns as the core of `like` does."""
    return _wrap(core, runs_of(like))


def _wrap(core: Tensor, runs: Runs, channels_last: bool = True) -> Tensor:
    return FlatMap(core, runs, channels_last) if any(run.hidden for run in runs) else core


def _common(maps: Sequence[FlatMap]) -> Runs:
    by_axis = zip(*(each.runs for each in maps), strict=True)
    return tuple(Run(max(run.start for run in runs), min(run.stop for run in runs)) for runs in by_axis)


def _pointwise(op: Any, args: Any, kwargs: Any) -> Any:
    """Treat every place alike, as long as the plain operands are the same at every place."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    maps = [tensor for tensor in tensors if isinstance(tensor, FlatMap)]
    plain = [tensor for tensor in tensors if not isinstance(tensor, FlatMap)]
    if (
        any(tensor.ndim > 4 or tensor.shape[-2:].numel() != 1 for tensor in plain)
        or any(each.shape[2:] != maps[0].shape[2:] or each.runs is _UNFOLDED for each in maps)
        or torch.Tag.nondeterministic_seeded in op.tags
        or "out" in kwargs
        or len(schema_of(op).returns) != 1
    ):
        return None
    runs = _common(maps)
    core_args, core_kwargs = tree_map_only(FlatMap, lambda each: each.hiding(runs), (args, kwargs))
    core = op(*core_args, **core_kwargs)
    if schema_of(op).is_mutable:
        args[0].core, args[0].runs = core, runs
        return args[0]
    return _wrap(core, runs, kwargs.get("memory_format") != torch.contiguous_format)


def _sliding(op: Any, args: Any, kwargs: Any, kernel: Any, stride: Any, padding: Any, dilation: Any) -> Any:
    """Leave out all but one of the outputs whose windows lie wholly inside a run, and their inputs."""
    source, *rest = args
    if not isinstance(source, FlatMap) or any(isinstance(each, FlatMap) for each in rest):
        return None
    runs, skipped = [], []
    for axis, run in enumerate(source.runs):
        size, step, pad, gap = (setting[axis % len(setting)] for setting in (kernel, stride, padding, dilation))
        reach = gap * (size - 1) + 1
        runs.append(Run(-((run.start + pad) // -step), (run.stop + pad - reach) // step + 1))
        skipped.append(Run(run.start, run.start + 1 + runs[-1].hidden * step))
    return _wrap(op(source.hiding(skipped), *rest, **kwargs), tuple(runs))


def _convolution(op: Any, args: Any, kwargs: Any) -> Any:
    _, weight, _, stride, padding, dilation, transposed, *_ = args
    return None if transposed else _sliding(op, args, kwargs, weight.shape[2:], stride, padding, dilation)


def _window(args: Any) -> tuple[Any, Any, Any]:
    """Give a pool's kernel, stride and padding, with aten's defaults."""
    kernel, stride, padding = (*args[1:4], None, None)[:3]
    return kernel, stride or kernel, padding or [0]


def _average_pool(op: Any, args: Any, kwargs: Any) -> Any:
    return _sliding(op, args, kwargs, *_window(args), [1])


def _max_pool(op: Any, args: Any, kwargs: Any) -> Any:
    """Pool the core.

    max_pool2d comes here too, and drops the indices. Those of a smaller map would be wrong, so none are given.
    """
    values = _sliding(lambda *a, **k: op(*a, **k)[0], args, kwargs, *_window(args), args[4] if len(args) > 4 else [1])
    return None if values is None else (values, values.new_empty(0, dtype=torch.long))


def _batch_norm(op: Any, args: Any, kwargs: Any) -> Any:
    source, training = args[0], args[5]
    if training:  # the statistics would be the map's own
        return None
    core, *rest = op(source.core, *args[1:], **kwargs)
    return _wrap(core, source.runs), *rest


def _group_norm(op: Any, args: Any, kwargs: Any) -> Any:
    """Take the statistics from the full map. What was alike stays alike."""
    source = args[0]
    # The channels-last kernel takes the variance as a difference of squares, which a flat map cancels out.
    table, *rest = op(source.full().contiguous(), *args[1:], **kwargs)
    for axis, run in enumerate(source.runs, start=2):
        if run.hidden:
            head, _, tail = table.tensor_split((run.start + 1, run.stop), axis)
            table = torch.cat([head, tail], axis)
    return _wrap(table, source.runs), *rest


def _pad(op: Any, args: Any, kwargs: Any) -> Any:
    source, widths = args[:2]
    if len(widths) != 4 or min(widths) < 0:
        return None
    runs = tuple(Run(run.start + by, run.stop + by) for run, by in zip(source.runs, widths[-2::-2], strict=True))
    return _wrap(op(source.core, *args[1:], **kwargs), runs)


def _join_channels(op: Any, args: Any, kwargs: Any) -> Any:
    maps = args[0]
    if tuple(args[1:]) != (1,) or not all(isinstance(each, FlatMap) for each in maps):
        return None
    runs = _common(maps)
    return _wrap(op([each.hiding(runs) for each in maps], 1), runs)


# A rule returns None where it does not apply.
_RULES: dict[Any, Callable[[Any, Any, Any], Any]] = {
    aten.convolution.default: _convolution,
    aten.avg_pool2d.default: _average_pool,
    aten.max_pool2d_with_indices.default: _max_pool,
    aten.native_batch_norm.default: _batch_norm,
    aten.cudnn_batch_norm.default: _batch_norm,
    aten.miopen_batch_norm.default: _batch_norm,
    aten.native_group_norm.default: _group_norm,
    aten.constant_pad_nd.default: _pad,
    aten.cat.default: _join_channels,
    # Pointwise, but not tagged so.
    TO_COPY: _pointwise,
    aten.gelu_.default: _pointwise,
    aten.hardswish.default: _pointwise,
    aten.hardswish_.default: _pointwise,
}
