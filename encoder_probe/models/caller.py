"""A call from Python leaves the caller's module and global state as they were."""

import logging
import os
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)

# While it is set, the allocator is not tuned, since that cannot be undone.
is_guest = ContextVar("is_guest", default=False)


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


def uncompiled() -> AbstractContextManager[object]:
    """Run compiled modules eagerly, so that they gain no graphs. Importing the compiler would take seconds."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    python = random.getstate()
    numpy = np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def _keeping_what_imports_change() -> Iterator[None]:
    handlers = list(logging.root.handlers)
    environment = set(os.environ)
    try:
        with np.printoptions(), warnings.catch_warnings():
            yield
    finally:
        logging.root.handlers[:] = handlers
        for name in set(os.environ) - environment:
            del os.environ[name]


@contextmanager
def as_guest() -> Iterator[None]:
    token = is_guest.set(True)
    try:
        with _keeping_random_state(), _keeping_what_imports_change(), uncompiled():
            yield
    finally:
        is_guest.reset(token)
