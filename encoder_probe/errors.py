"""Errors that a user can act on. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class ProbeError(Exception):
    """Bad input, or something the user must put right. The message names the cause."""


class StopSweep(ProbeError):
    """A fault that every other model of the sweep would meet too."""


class WeightsUnavailable(ProbeError):
    """The weights are gated, missing or out of reach."""


class NonFinite(ProbeError):
    """An embedding held NaN or infinity, or had no direction."""

    def __init__(self) -> None:
        super().__init__("The encoder gave a NaN, infinite or all-zero embedding, so it has no cosine distance.")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known names, or an empty string."""
    by_lower = {item.lower(): item for item in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0.6)
    return f" Did you mean {', '.join(by_lower[item] for item in near)}?" if near else ""


def describe(error: BaseException) -> str:
    """One line for any exception; a foreign one keeps its type."""
    text = " ".join(str(error).split())
    if isinstance(error, ProbeError):
        return text
    return f"{type(error).__name__}: {text[:400]}".removesuffix(": ")
