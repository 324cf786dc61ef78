"""Feature maps of flat patches, with their repeated rows and columns stored once.

A convolution of a flat patch is flat too, except near the edges, where it meets the padding. That rim
widens with each layer, but until it fills the map the same operation on a smaller map gives the same
values. `FlatMap` does that without the model noticing. Any operation without a rule gets the full map.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from encoder_probe.models.encoders.flat_rules import linear, pointwise, rule_for, shared_runs
from encoder_probe.models.encoders.folded import CHANNELS_LAST, NO_RUN, Folded, Run, laid_out
from encoder_probe.models.private import call_as_plain_tensors, make_wrapper_subclass, schema_of, tree_map_only

aten = torch.ops.aten

_VIEWS = {
    aten.alias.default,
    aten.permute.default,
    aten.transpose.int,
    aten.view.default,
    aten.slice.Tensor,
    aten.split.Tensor,
    aten.split_with_sizes.default,
}


class FlatMap(Tensor):
    """A tensor that looks like the full map, and stores only the core of `folded`."""

    _folded: Folded

    def __new__(cls, folded: Folded) -> "FlatMap":
        core = laid_out(folded.core, folded.order)  # so that it can be viewed wherever the whole can
        self = make_wrapper_subclass(cls, folded.shape, folded.strides, dtype=core.dtype, device=core.device)
        self._folded = folded._replace(core=core)
        return self

    @classmethod
    def filled(cls, pixel: Tensor, size: Sequence[int]) -> "FlatMap":
        """Make N×C×H×W from N×C values."""
        height, width = size
        runs = (NO_RUN, NO_RUN, Run(0, height), Run(0, width))
        return cls(Folded(pixel[:, :, None, None], runs, CHANNELS_LAST))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"FlatMap({tuple(self.shape)}, {self.folded.runs})"

    @property
    def folded(self) -> Folded:
        return self._folded

    def hide_only(self, runs: Sequence[Run]) -> None:
        """Store everything outside `runs` from now on, so that it can be changed in place there."""
        self._folded = Folded(self._folded.hiding(runs), tuple(runs), self._folded.order)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is F.linear and args:
            result = linear(function, [_as_folded(args[0]), *args[1:]], kwargs)
            if result is not None:
                return _as_tensor(result)
        return call_as_plain_tensors(function, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        result = _view(op, args) if op in _VIEWS else _by_rule(op, args, kwargs)
        if result is not None:
            return result
        # Any other view or in-place change must share memory with the map, so the map itself unfolds for good.
        shares_memory = any(argument.alias_info for argument in schema_of(op).arguments)
        args, kwargs = tree_map_only(FlatMap, _unfold if shares_memory else full, (args, kwargs))
        return op(*args, **kwargs)


class FlatView(FlatMap):
    """A view of a FlatMap. It takes its core from its source's each time, so that a change to either shows in both."""

    _source: FlatMap
    _take: Callable[[Tensor], Tensor]
    _axes: dict[int, int]  # from each folded axis of the source to the same axis in the view

    def __new__(cls, source: FlatMap, whole: Tensor, take: Callable[[Tensor], Tensor], axes: dict[int, int]) -> Any:
        self = make_wrapper_subclass(cls, whole.shape, whole.stride(), dtype=source.dtype, device=source.device)
        self._source = source
        self._take = take
        self._axes = axes
        return self

    @property
    def folded(self) -> Folded:
        source = self._source.folded
        strides = self.stride()
        runs = [NO_RUN] * len(strides)
        for source_axis, view_axis in self._axes.items():
            runs[view_axis] = source.runs[source_axis]
        order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
        return Folded(self._take(source.core), tuple(runs), tuple(order))

    def hide_only(self, runs: Sequence[Run]) -> None:
        source_runs = [NO_RUN] * self._source.ndim
        for source_axis, view_axis in self._axes.items():
            source_runs[source_axis] = runs[view_axis]
        self._source.hide_only(source_runs)


def core_of(tensor: Tensor) -> Tensor:
    """Give the values that are stored: all of a plain tensor's."""
    return tensor.folded.core if isinstance(tensor, FlatMap) else tensor


def with_core(like: Tensor, core: Tensor) -> Tensor:
    """Make a tensor that is folded as `like` is, and stores `core`."""
    if not isinstance(like, FlatMap):
        return core
    return _as_tensor(like.folded._replace(core=core))


def is_whole_along(tensor: Tensor, axis: int) -> bool:
    return not (isinstance(tensor, FlatMap) and tensor.folded.runs[axis].hidden)


def full(flat_map: FlatMap) -> Tensor:
    return flat_map.folded.full()


def _unfold(flat_map: FlatMap) -> Tensor:
    flat_map.hide_only([NO_RUN] * flat_map.ndim)
    return flat_map.folded.core


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, Folded):
        return value
    return FlatMap(value) if value.axes else laid_out(value.core, value.order)


def _as_folded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_folded, value))
    return value.folded if isinstance(value, FlatMap) else value


def _by_rule(op: Any, args: Any, kwargs: Any) -> Any:
    """Run the operation on the folded maps. Give None if no rule applies."""
    rule = rule_for(op)
    if rule is None:
        return None
    named = {key: _as_folded(value) for key, value in kwargs.items()}
    is_in_place = rule is pointwise and schema_of(op).is_mutable
    if is_in_place and isinstance(args[0], FlatMap):
        operands = [*map(_as_folded, args), *named.values()]
        args[0].hide_only(shared_runs(operands))
    result = rule(op, list(map(_as_folded, args)), named)
    if result is None:
        return None
    if is_in_place:
        return args[0]
    if type(result) is tuple:  # not isinstance, since a Folded is a tuple too
        return tuple(map(_as_tensor, result))
    return _as_tensor(result)


def _reshaped(shape: Sequence[int], axes: dict[int, int], core: Tensor) -> Tensor:
    sides = list(shape)
    for source_axis, view_axis in axes.items():
        sides[view_axis] = core.shape[source_axis]
    return core.view(sides)


def _part(op: Any, settings: Sequence[Any], index: int, core: Tensor) -> Tensor:
    result = op(core, *settings)
    return result[index] if isinstance(result, list) else result


def _core_viewer(
    op: Any, settings: Sequence[Any], index: int, shape: Sequence[int], axes: dict[int, int]
) -> Callable[[Tensor], Tensor]:
    """Make the function that takes the same view of a core. Only a reshape needs other arguments for that."""
    if op is aten.view.default:
        return partial(_reshaped, shape, axes)
    return partial(_part, op, settings, index)


def _moved_axes(source: Tensor, view: Tensor, folded_axes: set[int]) -> dict[int, int] | None:
    """Find each folded axis in a view, by its length and its stride. Give None if the view cuts or joins one."""
    view_axes = {(view.shape[axis], view.stride(axis)): axis for axis in range(view.ndim)}
    moved = {}
    for axis in folded_axes:
        side_and_stride = (source.shape[axis], source.stride(axis))
        if side_and_stride not in view_axes:
            return None
        moved[axis] = view_axes[side_and_stride]
    return moved


def _view(op: Any, args: Any) -> Any:
    """Keep a view folded if it leaves the folded axes whole. Otherwise give None."""
    source, *settings = args
    folded_axes = source.folded.axes
    if not folded_axes:
        return None
    # A tensor without values shows what the operation does to the full map's shape and strides.
    outline = torch.empty_strided(source.shape, source.stride(), device="meta")
    result = op(outline, *settings)
    is_split = isinstance(result, list)
    outlines = result if is_split else [result]
    views = []
    for index, whole in enumerate(outlines):
        axes = _moved_axes(outline, whole, folded_axes)
        if axes is None:
            return None
        take = _core_viewer(op, settings, index, whole.shape, axes)
        views.append(FlatView(source, whole, take, axes))
    return views if is_split else views[0]
