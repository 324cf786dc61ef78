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

# True during a call from the user's Python. The allocator is then not tuned, since that cannot be undone.
is_guest = ContextVar("is_guest", default=False)


def is_exported(module: nn.Module) -> bool:
    """Check whether a module comes from torch.export, which replaces its `train` with one that raises."""
    return hasattr(module, "graph") and "train" in vars(module)


def set_mode(model: Module, *, training: bool) -> Module:
    """Call `train`, which may merge weights or clear a cache. An exported part keeps the mode of its export."""
    exported = [module for module in model.modules() if is_exported(module)]
    raising_methods = {module: vars(module).pop("train") for module in exported}
    try:
        model.train(training)
    finally:
        for module, method in raising_methods.items():
            vars(module)["train"] = method
    return model


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {name: copy(value) if type(value) is dict else value for name, value in vars(module).items()}


class _SavedState:
    """Everything in a model that running it may change."""

    def __init__(self, model: nn.Module) -> None:
        modules = list(model.modules())
        parameters = list(model.parameters())
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        with_custom_train = [module for module in modules if type(module).train is not nn.Module.train]

        self._modes = {module: module.training for module in modules}
        self._attributes = {module: _attributes(module) for module in with_custom_train}
        self._buffers = {module: dict(module.named_buffers(recurse=False)) for module in modules}
        self._data = {tensor: tensor.data for tensor in (*parameters, *model.buffers(), *gradients)}
        self._requires_grad = {parameter: parameter.requires_grad for parameter in parameters}

        # These may change in place: a quantisation observer learns in eval mode too, and unmerging rounds the weights.
        changeable: list[Tensor] = list(model.buffers())
        for module in with_custom_train:
            changeable.extend(module.parameters())
        self._values = {tensor: tensor.detach().to("cpu", copy=True) for tensor in dict.fromkeys(changeable)}

    def restore(self) -> None:
        self._restore_modules()
        self._restore_tensors()

    def _restore_modules(self) -> None:
        for module, training in self._modes.items():  # parents come first
            if module.training != training:
                set_mode(module, training=training)
        for module, attributes in self._attributes.items():
            vars(module).clear()
            vars(module).update(attributes)
        for module, buffers in self._buffers.items():
            for name, buffer in buffers.items():
                if getattr(module, name) is not buffer:
                    setattr(module, name, buffer)

    def _restore_tensors(self) -> None:
        for tensor, data in self._data.items():
            tensor.data = data
        for tensor, value in self._values.items():
            if tensor.detach().cpu().equal(value):
                continue
            if tensor.shape == value.shape:
                tensor.data = tensor.data.copy_(value)
            else:
                tensor.data = value.to(tensor.device)
        for parameter, requires_grad in self._requires_grad.items():
            parameter.requires_grad_(requires_grad)


@contextmanager
def restoring(model: nn.Module) -> Iterator[None]:
    """Restore modes, devices, buffers, and whatever a custom `train` method may change."""
    saved = _SavedState(model)
    try:
        yield
    finally:
        saved.restore()


def uncompiled() -> AbstractContextManager[object]:
    """Run compiled modules eagerly, so that they gain no graphs. Importing the compiler would take seconds."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    return torch.compiler.set_stance("force_eager")


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    try:
        with torch.random.fork_rng(range(gpus)):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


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
    """Run in the caller's process, and leave its random state, logging, warnings and environment as they were."""
    token = is_guest.set(True)
    try:
        with _keeping_random_state(), _keeping_what_imports_change(), uncompiled():
            yield
    finally:
        is_guest.reset(token)
