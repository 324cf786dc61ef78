"""A call from Python runs in the caller's process, and leaves its global state as it was."""

import logging
import os
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import numpy as np
import torch

# While it is set, the allocator is not tuned, since that cannot be undone.
is_guest = ContextVar("is_guest", default=False)


def uncompiled() -> AbstractContextManager[object]:
    """Run compiled modules eagerly, so that they gain no graphs. Importing the compiler would take seconds."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def _keeping_what_imports_change() -> Iterator[None]:
    handlers, environment = list(logging.root.handlers), set(os.environ)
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
