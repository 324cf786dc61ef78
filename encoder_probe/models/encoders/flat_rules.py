"""How each operation on whole tensors is done on folded ones. A rule returns None where it does not apply."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from math import ceil, prod
from typing import Any

import torch
from torch import Tensor

from encoder_probe.models.encoders.folded import CHANNELS_LAST, NO_RUN, Folded, Order, Run, Runs, laid_out, shared_run
from encoder_probe.models.private import TO_COPY, schema_of

aten = torch.ops.aten

Rule = Callable[[Any, Any, Any], Any]  # takes the operation, its arguments and its named arguments

# Pointwise, but not tagged so.
_POINTWISE = (TO_COPY, aten.gelu_.default, aten.hardswish.default, aten.hardswish_.default)


def _with_defaults(args: Sequence[Any], *defaults: Any) -> list[Any]:
    """Add the last arguments, which the dispatcher leaves out where they have their defaults."""
    return [*args, *defaults[len(args) :]]


def _in_order(tensor: Tensor) -> Order:
    return tuple(range(tensor.ndim))


def _is_image(source: Any) -> bool:
    """Check for an N×C×H×W map that is folded only along H and W."""
    return isinstance(source, Folded) and len(source.runs) == 4 and source.axes <= {2, 3}


def shared_runs(operands: Iterable[Any]) -> Runs:
    """Give the runs that all the tensors among the operands share, once they are broadcast."""
    by_axis: dict[int, list[Run]] = {}  # axes count from the end, as in broadcasting
    for operand in operands:
        if not isinstance(operand, Folded | Tensor):
            continue
        runs = operand.runs if isinstance(operand, Folded) else [NO_RUN] * operand.ndim
        for axis, (side, run) in enumerate(zip(operand.shape, runs, strict=True), start=-len(runs)):
            along_axis = by_axis.setdefault(axis, [])
            if side > 1:  # an axis of length 1 is broadcast, and so fits any run
                along_axis.append(run)
    return tuple(shared_run(by_axis[axis] or [NO_RUN]) for axis in sorted(by_axis))


def _hiding(operand: Any, runs: Runs) -> Any:
    if not isinstance(operand, Folded):
        return operand
    aligned = zip(operand.shape, runs[-len(operand.runs) :], strict=True)
    return operand.hiding([run if side > 1 else NO_RUN for side, run in aligned])


def _pointwise_order(core: Tensor, operands: Sequence[Any], memory_format: Any) -> Order:
    """Lay the result out as the call asks, or else like the first folded operand of its rank."""
    if memory_format == torch.channels_last:
        return CHANNELS_LAST
    if memory_format != torch.contiguous_format:
        for operand in operands:
            if isinstance(operand, Folded) and len(operand.runs) == core.ndim:
                return operand.order
    return _in_order(core)


def pointwise(op: Any, args: Any, kwargs: Any) -> Any:
    operands = [*args, *kwargs.values()]
    runs = shared_runs(operands)
    if not any(run.hidden for run in runs):
        return None
    core_args = [_hiding(operand, runs) for operand in args]
    core_kwargs = {key: _hiding(operand, runs) for key, operand in kwargs.items()}
    core = op(*core_args, **core_kwargs)
    return Folded(core, runs, _pointwise_order(core, operands, kwargs.get("memory_format")))


def _sliding(op: Any, args: Any, kwargs: Any, kernel: Any, stride: Any, padding: Any, dilation: Any) -> Any:
    """Convolve or pool. Windows that lie wholly inside a run all give the same output, so only one is computed."""
    source, *rest = args
    if not _is_image(source) or any(isinstance(argument, Folded) for argument in rest):
        return None
    output_runs = [NO_RUN, NO_RUN]
    skipped_inputs = [NO_RUN, NO_RUN]
    for axis, run in enumerate(source.runs[2:]):
        # A setting has one number for each axis, or one for both.
        size, step, pad, gap = (setting[axis % len(setting)] for setting in (kernel, stride, padding, dilation))
        reach = gap * (size - 1) + 1
        first_inside = ceil((run.start + pad) / step)
        last_inside = (run.stop + pad - reach) // step
        output_run = Run(first_inside, last_inside + 1)
        output_runs.append(output_run)
        skipped_inputs.append(Run(run.start, run.start + 1 + output_run.hidden * step))
    smaller_map = laid_out(source.hiding(skipped_inputs), CHANNELS_LAST)
    return Folded(op(smaller_map, *rest, **kwargs), tuple(output_runs), CHANNELS_LAST)


def _convolution(op: Any, args: Any, kwargs: Any) -> Any:
    _, weight, _, stride, padding, dilation, transposed, *_ = args
    if transposed:
        return None
    return _sliding(op, args, kwargs, weight.shape[2:], stride, padding, dilation)


def linear(function: Any, args: Any, kwargs: Any) -> Any:
    """Take F.linear itself, since by the time it reaches the dispatcher, its leading axes have been merged."""
    source = args[0]
    if not isinstance(source, Folded) or source.runs[-1].hidden:
        return None
    core = function(source.core, *args[1:], **kwargs)
    return Folded(core, source.runs, _in_order(core))


def _window(args: Any) -> tuple[Any, Any, Any]:
    """Give a pool's kernel, stride and padding, with aten's defaults."""
    _, kernel, stride, padding, *_ = _with_defaults(args, None, None, None, [0])
    return kernel, stride or kernel, padding


def _average_pool(op: Any, args: Any, kwargs: Any) -> Any:
    return _sliding(op, args, kwargs, *_window(args), [1])


def _max_pool(op: Any, args: Any, kwargs: Any) -> Any:
    """Pool the core.

    max_pool2d comes here too, and drops the indices. Those of a smaller map would be wrong, so none are given.
    """

    def values_only(*pool_args: Any, **pool_kwargs: Any) -> Tensor:
        return op(*pool_args, **pool_kwargs)[0]

    dilation = args[4] if len(args) > 4 else [1]
    values = _sliding(values_only, args, kwargs, *_window(args), dilation)
    if values is None:
        return None
    return values, values.core.new_empty(0, dtype=torch.long)


def _batch_norm(op: Any, args: Any, kwargs: Any) -> Any:
    source = args[0]
    training = args[5]
    if training or not _is_image(source):  # in training, the statistics would be the core's own
        return None
    core, *rest = op(source.core, *args[1:], **kwargs)
    return source._replace(core=core), *rest


def _layer_norm(op: Any, args: Any, kwargs: Any) -> Any:
    source, normalised_shape = args[:2]
    if not isinstance(source, Folded):
        return None
    first_normalised_axis = len(source.runs) - len(normalised_shape)
    if max(source.axes, default=-1) >= first_normalised_axis:
        return None
    outputs = op(source.core, *args[1:], **kwargs)
    return tuple(Folded(output, source.runs, _in_order(output)) for output in outputs)


def _group_norm(op: Any, args: Any, kwargs: Any) -> Any:
    """Centre the map before its variance is taken. A difference of squares would cancel out on a flat one."""
    source, weight, bias, images, channels, pixels, groups, epsilon = args
    if not _is_image(source):
        return None
    counts = source.counts((2, 3))

    def group_mean(values: Tensor) -> Tensor:
        return (values * counts).sum((2, 3)).view(images, groups, -1).mean(2) / pixels

    def by_channel(values: Tensor) -> Tensor:
        return values.repeat_interleave(channels // groups, 1)[..., None, None]

    mean = group_mean(source.core)
    centred = source.core - by_channel(mean)
    scale = (group_mean(centred.square()) + epsilon).rsqrt()
    gain = by_channel(scale)
    if weight is not None:
        gain = gain * weight[:, None, None]
    core = centred.mul_(gain)
    if bias is not None:
        core.add_(bias[:, None, None])
    return source._replace(core=core.to(source.core.dtype)), mean, scale


def _reduced(source: Folded, dims: Sequence[int] | None, keepdim: bool, reduce: Callable[..., Tensor]) -> Any:
    """Call `reduce(counts, axes)`, whose result keeps the axes. What is not summed over stays folded."""
    rank = len(source.runs)
    axes = sorted(dim % rank for dim in dims or range(rank))
    core = reduce(source.counts(axes), axes).to(source.core.dtype)
    if keepdim:
        runs = tuple(NO_RUN if axis in axes else run for axis, run in enumerate(source.runs))
        return Folded(core, runs, source.order)
    other_axes = [axis for axis in range(rank) if axis not in axes]
    runs = tuple(source.runs[axis] for axis in other_axes)
    order = tuple(other_axes.index(axis) for axis in source.order if axis in other_axes)
    return Folded(core.squeeze(axes), runs, order)


def _sum(op: Any, args: Any, kwargs: Any, *, is_mean: bool = False) -> Any:
    source, dims, keepdim = _with_defaults(args, None, None, False)
    if kwargs.get("dtype") not in (None, source.core.dtype) or not source.core.is_floating_point():
        return None

    def reduce(counts: Tensor, axes: list[int]) -> Tensor:
        weighted = source.core * counts if counts.ndim else source.core
        total = weighted.sum(axes, keepdim=True)
        if is_mean:
            return total / prod(source.shape[axis] for axis in axes)
        return total

    return _reduced(source, dims, keepdim, reduce)


def _norm(op: Any, args: Any, kwargs: Any) -> Any:
    source, power, dims, keepdim = _with_defaults(args, None, 2, None, False)
    if power != 2 or kwargs.get("dtype"):
        return None

    def reduce(counts: Tensor, axes: list[int]) -> Tensor:
        return (source.core.square() * counts).sum(axes, keepdim=True).sqrt()

    return _reduced(source, dims, keepdim, reduce)


def _pad(op: Any, args: Any, kwargs: Any) -> Any:
    source, widths = args[:2]
    if min(widths, default=0) < 0:
        return None
    # `widths` has a pair, before and after, for each padded axis, and starts with the last axis.
    unpadded_axes = len(source.runs) - len(widths) // 2
    shifts = [0] * unpadded_axes + list(widths[-2::-2])
    runs = tuple(Run(run.start + shift, run.stop + shift) for run, shift in zip(source.runs, shifts, strict=True))
    return Folded(op(source.core, *args[1:], **kwargs), runs, source.order)


def _join(op: Any, args: Any, kwargs: Any) -> Any:
    parts, dim = _with_defaults(args, None, 0)
    if not all(isinstance(part, Folded) for part in parts):
        return None
    runs_by_axis = zip(*(part.runs for part in parts), strict=True)
    runs = [shared_run(along_axis) for along_axis in runs_by_axis]
    runs[dim] = NO_RUN
    cores = [part.hiding(runs) for part in parts]
    return Folded(op(cores, dim), tuple(runs), parts[0].order)


_RULES: dict[Any, Rule] = {
    aten.convolution.default: _convolution,
    aten.avg_pool2d.default: _average_pool,
    aten.max_pool2d_with_indices.default: _max_pool,
    aten.native_batch_norm.default: _batch_norm,
    aten.cudnn_batch_norm.default: _batch_norm,
    aten.miopen_batch_norm.default: _batch_norm,
    aten.native_layer_norm.default: _layer_norm,
    aten.native_group_norm.default: _group_norm,
    aten.sum.dim_IntList: _sum,
    aten.mean.dim: partial(_sum, is_mean=True),
    aten.linalg_vector_norm.default: _norm,
    aten.constant_pad_nd.default: _pad,
    aten.cat.default: _join,
}


@cache
def rule_for(op: Any) -> Rule | None:
    schema = schema_of(op)
    is_pointwise = torch.Tag.pointwise in op.tags or op in _POINTWISE
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    has_out = any(argument.is_out for argument in schema.arguments)
    if is_pointwise and not is_random and not has_out and len(schema.returns) == 1:
        return pointwise
    return _RULES.get(op)
