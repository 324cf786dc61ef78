"""A tensor whose runs of equal rows, columns or other slices are stored once."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor


class Run(NamedTuple):
    """Along one axis, places `start` to `stop` − 1 are alike. Only the first of them is stored."""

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
    core: Tensor  # without the hidden places
    runs: Runs
    order: Order  # of the whole tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side + run.hidden for side, run in zip(self.core.shape, self.runs, strict=True))

    @property
    def strides(self) -> list[int]:
        shape = self.shape
        sides = [shape[axis] for axis in self.order]
        return [prod(sides[place + 1 :]) for place in _inverse(self.order)]

    @property
    def axes(self) -> set[int]:
        """Give those that hide something."""
        return {axis for axis, run in enumerate(self.runs) if run.hidden}

    def counts(self, axes: Iterable[int]) -> Tensor:
        """Give how many places along these axes each stored one stands for, in a shape that broadcasts to the core."""
        counts = torch.ones((), device=self.core.device)
        for axis in self.axes.intersection(axes):
            run = self.runs[axis]
            places = torch.arange(self.core.shape[axis], device=self.core.device)
            along_axis = 1 + run.hidden * (places == run.start)
            counts = counts * along_axis.view(-1, *[1] * (self.core.ndim - axis - 1))
        return counts

    def hiding(self, runs: Sequence[Run]) -> Tensor:
        """Give a core that leaves out only `runs`, which lie within this tensor's own."""
        extra = [self.runs[axis].hidden - runs[axis].hidden for axis in self.order]
        if not any(extra):
            return self.core
        # Whole blocks of memory are copied, in one step, by their numbers.
        table = self.core.permute(self.order)
        depth = max(place for place, count in enumerate(extra) if count) + 1
        blocks = torch.arange(prod(table.shape[:depth]), device=table.device).view(table.shape[:depth])
        for place, count in enumerate(extra):
            if count:
                places = torch.arange(table.shape[place] + count, device=table.device)
                repeats = (places - self.runs[self.order[place]].start).clamp(0, count)
                blocks = blocks.index_select(place, places - repeats)
        table = table.flatten(0, depth - 1).index_select(0, blocks.flatten())
        return table.unflatten(0, blocks.shape).permute(_inverse(self.order))

    def full(self) -> Tensor:
        return self.hiding([NO_RUN] * len(self.runs))
