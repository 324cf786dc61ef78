"""A tensor whose runs of equal rows, columns or other slices are stored once."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor


class Run(NamedTuple):
    """Along one axis, the slices from `start` to `stop` − 1 are equal. Only the first of them is stored."""

    start: int
    stop: int

    @property
    def hidden(self) -> int:
        return max(self.stop - self.start - 1, 0)


Runs = tuple[Run, ...]  # one for each axis
Order = tuple[int, ...]  # the axes as they lie in memory, from the outermost

NO_RUN = Run(0, 0)
CHANNELS_LAST = (0, 2, 3, 1)


def shared_run(runs: Iterable[Run]) -> Run:
    starts, stops = zip(*runs, strict=True)
    return Run(max(starts), min(stops))


def _inverse(order: Order) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def laid_out(tensor: Tensor, order: Order) -> Tensor:
    return tensor.permute(order).contiguous().permute(_inverse(order))


class Folded(NamedTuple):
    core: Tensor  # without the hidden slices
    runs: Runs
    order: Order  # of the whole tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side + run.hidden for side, run in zip(self.core.shape, self.runs, strict=True))

    @property
    def strides(self) -> list[int]:
        shape = self.shape
        sides = [shape[axis] for axis in self.order]
        return [prod(sides[depth + 1 :]) for depth in _inverse(self.order)]

    @property
    def axes(self) -> set[int]:
        """The axes along which some slices are hidden."""
        return {axis for axis, run in enumerate(self.runs) if run.hidden}

    def counts(self, axes: Iterable[int]) -> Tensor:
        """Give how many values along these axes each stored one stands for, in a shape that broadcasts to the core."""
        counts = torch.ones((), device=self.core.device)
        for axis in self.axes.intersection(axes):
            run = self.runs[axis]
            indices = torch.arange(self.core.shape[axis], device=self.core.device)
            along_axis = 1 + run.hidden * (indices == run.start)
            later_axes = [1] * (self.core.ndim - axis - 1)
            counts = counts * along_axis.view(-1, *later_axes)
        return counts

    def hiding(self, runs: Sequence[Run]) -> Tensor:
        """Give a core that leaves out only `runs`, which lie within this tensor's own."""
        revealed = [self.runs[axis].hidden - runs[axis].hidden for axis in self.order]
        if not any(revealed):
            return self.core
        # Number the blocks of memory inside the last axis that grows, repeat the numbers, and copy in one step.
        table = self.core.permute(self.order)
        depth = max(axis for axis, count in enumerate(revealed) if count) + 1
        outer_shape = table.shape[:depth]
        blocks = torch.arange(prod(outer_shape), device=table.device).view(outer_shape)
        for axis, count in enumerate(revealed):
            if count:
                run = self.runs[self.order[axis]]
                indices = torch.arange(table.shape[axis] + count, device=table.device)
                repeats = (indices - run.start).clamp(0, count)
                blocks = blocks.index_select(axis, indices - repeats)
        table = table.flatten(0, depth - 1).index_select(0, blocks.flatten())
        return table.unflatten(0, blocks.shape).permute(_inverse(self.order))

    def full(self) -> Tensor:
        return self.hiding([NO_RUN] * len(self.runs))
