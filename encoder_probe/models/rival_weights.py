"""Refuses a folder with two weights files that differ, since a library would pick one in silence."""

from pathlib import Path

from torch import Tensor

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.models import files
from encoder_probe.models.checkpoint_files import read_checkpoint
from encoder_probe.models.checkpoint_kinds import holds_weights
from encoder_probe.models.tensor_names import tails, unwrapped


def _others(weights: Path) -> list[Path]:
    """List the other weights beside these. An index stands for its shards."""
    indexes = [path for path in sorted(weights.parent.glob("*.index*.json")) if path.is_file()]
    taken = {weights, *(shard for index in indexes for shard in files.shards(index))}
    loose = [path for path in sorted(weights.parent.iterdir()) if path.is_file() and path not in taken]
    return [
        path for path in loose if path.name not in files.ADAPTER_WEIGHTS and (path in indexes or holds_weights(path))
    ]


def _is_copy(first: Tensor, second: Tensor) -> bool:
    """Compare in the narrower type, since a copy in half precision is rounded."""
    wide, narrow = sorted((first, second), key=lambda each: -each.element_size())
    return wide.to(narrow.dtype).equal(narrow) or narrow.to(wide.dtype).equal(wide)


def _differ(own: dict[str, Tensor], other: dict[str, Tensor]) -> bool | None:
    """Return None where `other` is not of this model."""
    by_tail: dict[str, list[Tensor]] = {}
    for key, tensor in other.items():
        for tail in tails(unwrapped(key)):
            by_tail.setdefault(tail, []).append(tensor)
    pairs = [(tensor, by_tail[name]) for key, tensor in own.items() if (name := unwrapped(key)) in by_tail]
    if 2 * len(pairs) < len(own):
        return None
    return not all(any(_is_copy(tensor, each) for each in counterparts) for tensor, counterparts in pairs)


def refuse_rivals(weights: Path) -> None:
    if weights.name in files.ADAPTER_WEIGHTS:
        others = [path for name in files.ADAPTER_WEIGHTS if (path := weights.with_name(name)).is_file()][1:]
    else:
        others = _others(weights)
    own = read_checkpoint(weights).tensors if others else {}
    family = next((each for each in (files.TRANSFORMERS_WEIGHTS, files.DIFFUSERS_WEIGHTS) if weights.name in each), ())
    for path in others:
        try:
            differ = _differ(own, read_checkpoint(path).tensors)
        except ProbeError as error:
            say(f"Using {weights}. {error}", error=True)
            continue
        if differ or (differ is None and path.name in family):
            raise ProbeError(
                f"{weights.parent} has {weights.name} and {path.name}, which differ. "
                f"Name the one to measure, as in weights={path}."
            )
