"""Switches a module between train and eval mode, and hands a caller's module back as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, TypeVar

from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def is_exported(module: nn.Module) -> bool:
    """Tell a module from torch.export, which has a `train` of its own that raises."""
    return hasattr(module, "graph") and "train" in vars(module)


def set_mode(model: Module, *, training: bool) -> Module:
    """Call `train`, which may merge weights or clear a cache. An exported part keeps the mode of its export."""
    refusals = {each: vars(each).pop("train") for each in model.modules() if is_exported(each)}
    try:
        model.train(training)
    finally:
        for module, refusal in refusals.items():
            vars(module)["train"] = refusal
    return model


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {name: copy(value) if type(value) is dict else value for name, value in vars(module).items()}


@contextmanager
def restoring(model: nn.Module) -> Iterator[None]:
    """Restore modes, devices, buffers, and whatever a `train` method of the model's own may change."""
    modes = {module: module.training for module in model.modules()}
    attributes = {each: _attributes(each) for each in modes if type(each).train is not nn.Module.train}
    buffers = [(module, name, each) for module in modes for name, each in module.named_buffers(recurse=False)]
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    memory = {each: each.data for each in (*model.parameters(), *model.buffers(), *gradients)}
    learning = {each: each.requires_grad for each in model.parameters()}
    # Unmerging rounds the weights, and a quantisation observer learns in eval mode too.
    changeable = [*model.buffers(), *(each for module in attributes for each in module.parameters())]
    values: dict[Tensor, Tensor] = {each: each.detach().to("cpu", copy=True) for each in dict.fromkeys(changeable)}
    try:
        yield
    finally:
        for module, training in modes.items():  # parents come first
            if module.training != training:
                set_mode(module, training=training)
        for module, own in attributes.items():
            vars(module).clear()
            vars(module).update(own)
        for module, name, buffer in buffers:
            if getattr(module, name) is not buffer:
                setattr(module, name, buffer)
        for tensor, data in memory.items():
            tensor.data = data
        for tensor, value in values.items():
            if not tensor.detach().cpu().equal(value):
                tensor.data = tensor.data.copy_(value) if tensor.shape == value.shape else value.to(tensor.device)
        for parameter, learns in learning.items():
            parameter.requires_grad_(learns)
