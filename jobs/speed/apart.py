"""Runs a function in a process of its own, whose allocator nothing has tuned yet."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def apart(function: Callable[..., T], *arguments: Any) -> T:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["timm", function.__module__])  # which spares each process the imports
    with ProcessPoolExecutor(
        1, context, initializer=torch.set_num_threads, initargs=(torch.get_num_threads(),)
    ) as pool:
        return pool.submit(function, *arguments).result()
