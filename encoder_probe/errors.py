"""Errors that a user can act on. The command line prints them without a traceback."""

import difflib
from collections.abc import Collection, Iterable

# Only PyTorch's own GPU allocator has a type for it. The others raise a plain RuntimeError.
_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",  # the CPU's allocator
    "alloc_failed",  # cuBLAS
    "allocation_failed",  # cuDNN
    "unable to find an engine",  # cuDNN, with no room for any engine's workspace
    "nvml_success ==",  # a MIG slice
)


class ProbeError(Exception):
    """Bad input, or something the user must put right. The message names the cause.

    Examples
    --------
    >>> from encoder_probe import ProbeError, probe
    >>> try:
    ...     probe("baseline:srgb", solver="fast")
    ... except ProbeError as error:
    ...     print(error)
    solver=fast is not one of auto, adaptive, exact.
    """


class StopSweep(ProbeError):
    """A fault that every other model of the sweep would meet too."""


class UnusableGpu(StopSweep):
    """PyTorch cannot run on this GPU. A sweep goes on only where the machine has another."""


class OutOfMemory(ProbeError):
    """The model does not fit, however small the batch."""


class ModelChanged(ProbeError):
    """The stored result is of other weights or code than the model has now."""


class DamagedCube(ProbeError):
    """A cube's files are there, and do not decode."""


class WeightsUnavailable(ProbeError):
    """The weights are gated, missing or out of reach."""


class UnknownModel(ProbeError):
    """Nothing goes by this name."""


class NoUntrained(ProbeError):
    """The model has no initialisation to go back to."""


class NoTextTower(ProbeError):
    def __init__(self) -> None:
        super().__init__(
            "It has no text tower with a known tokenizer. Name a model like CLIP, as hf: or open_clip:, "
            "or give your own module a method encode_text, from a list of prompts to N×D."
        )


class LacksPart(ProbeError):
    """One stage of a card needs a text tower or a decoder, and the model does not load with one."""


class GateFailed(ProbeError):
    """A row has a fault, or is worse than its control."""


class NonFinite(ProbeError):
    """An embedding held NaN or infinity, or had no direction."""

    def __init__(self) -> None:
        super().__init__("The encoder gave a NaN, infinite or all-zero embedding, so it has no cosine distance.")


def is_out_of_memory(error: BaseException) -> bool:
    by_type = isinstance(error, OutOfMemory | MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return by_type or any(phrase in str(error).lower() for phrase in _OUT_OF_MEMORY)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Give a sentence with the nearest known names, or an empty string."""
    by_lower = {item.lower(): item for item in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0.6)
    return f" Did you mean {', '.join(by_lower[item] for item in near)}?" if near else ""


def one_of(key: str, value: object, options: Collection[str]) -> str:
    """Find the option that `value` names, in any letter case."""
    text = str(value).lower()
    if text not in options:
        raise ProbeError(f"{key}={value} is not one of {', '.join(options)}.{did_you_mean(text, options)}")
    return text


def check_keys(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise ProbeError(f"Unknown {kind} {key!r}.{did_you_mean(str(key), known)}")


def describe(error: BaseException) -> str:
    """Describe an exception in one line. One that is not ours keeps the name of its type."""
    text = " ".join(str(error).split())
    if isinstance(error, ProbeError):
        return text
    return f"{type(error).__name__}: {text[:400]}".removesuffix(": ")
