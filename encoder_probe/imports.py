"""Imports that wait until they are needed, and imports of the user's own code."""

import importlib.util
import re
from dataclasses import dataclass
from typing import Any

from encoder_probe.errors import ProbeError, UnknownModel, describe, did_you_mean


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ProbeError(f"This needs {module}, which comes with an extra: pip install '.[{extra}]'")


@dataclass(frozen=True)
class Deferred:
    """Stands for a module of functions, which is imported when one of them is first called.

    Under `TYPE_CHECKING`, import the module itself by the same name, so that mypy checks every use.
    """

    module: str

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not name.islower():  # a class or a constant, which cannot wait
            return getattr(importlib.import_module(self.module), name)

        def call(*args: Any, **kwargs: Any) -> Any:
            function = getattr(importlib.import_module(self.module), name)
            return function(*args, **kwargs)

        return call


def deferred(package: str, *modules: str) -> list[Deferred]:
    return [Deferred(f"{package}.{name}") for name in modules]


def is_own_code(name: object) -> bool:
    return str(name).startswith("python:")


def import_named(name: str, kind: str) -> Any:
    """Import what `MODULE:NAME` names. `kind` says what it should be, for messages."""
    if not re.fullmatch("[^:]+:[^:]+", name):
        raise ProbeError(f"'python:{name}' should read python:MODULE:{kind.upper()}.")
    module_name, _, attribute = name.partition(":")
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        error_type = UnknownModel if is_absent else ProbeError
        advice = "It must be in the current folder or on PYTHONPATH."
        raise error_type(f"Cannot import {module_name} ({describe(error)}). {advice}") from error
    if not hasattr(module, attribute):
        raise UnknownModel(f"{module_name} has no {kind} {attribute!r}.{did_you_mean(attribute, dir(module))}")
    return getattr(module, attribute)
