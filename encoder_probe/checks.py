"""Validation of single settings. Each function returns the clean value or raises ProbeError."""

import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from encoder_probe.errors import ProbeError, did_you_mean

T = TypeVar("T")


def one_of(key: str, value: object, options: Collection[str]) -> str:
    text = str(value).lower()
    if text not in options:
        raise ProbeError(f"{key}={value} is not one of {', '.join(options)}.{did_you_mean(text, options)}")
    return text


def number(key: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise ProbeError(f"{key} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value) + 0.0  # turns -0.0 into 0.0


def integer(key: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise ProbeError(f"{key} must be a whole number from {low} to {high}, not {value!r}.")
    return int(value)


def optional(check: Callable[..., T], key: str, value: Any, *limits: float) -> T | None:
    return None if value is None else check(key, value, *limits)


def flag(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ProbeError(f"{key} must be true or false, not {value!r}.")
    return value


def as_list(key: str, value: Any) -> list[Any]:
    """A non-empty list; a single value counts as a list of one."""
    is_sequence = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    items = list(value) if is_sequence else [] if value is None else [value]
    if not items:
        raise ProbeError(f"{key} is empty; give at least one value.")
    return items


def some_of(key: str, value: Any, options: Collection[str]) -> set[str]:
    """None stands for all."""
    return set(options) if value is None else {one_of(key, item, options) for item in as_list(key, value)}


def known_keys(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise ProbeError(f"Unknown {kind} {key!r}.{did_you_mean(str(key), known)}")
