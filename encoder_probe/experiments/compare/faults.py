"""The ordinary faults of an image pipeline, each at a few amounts. Images are N×3×H×W sRGB, in [0, 1] when right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from encoder_probe.color.spaces import IMAGENET, Floats

Images = NDArray[np.float32]
Change = Callable[[Images], Images]
Normalisation = tuple[ArrayLike, ArrayLike]  # mean and deviation

_LUMA = (0.299, 0.587, 0.114)
_EQUAL = (1 / 3, 1 / 3, 1 / 3)
_VIDEO_GAIN = 219 / 255
_VIDEO_BLACK = 16 / 255
_NONE = 0, 1
_HALF = 0.5, 0.5
_CLIP = (0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)
_CASTS = ((1, 0, -1), (0, 1, -1), (-1, 1, 0), (-1, 0, 1), (0, -1, 1), (1, -1, 0))  # around the hue circle
_CAST_SIZES = (0.08, 0.3)
_LEAST_AMOUNTS = {"channels": 0.4, "saturation": 0.08, "range": 0.3, "gamma": 0.06, "normalisation": 0.2, "cast": 0.04}


@dataclass(frozen=True)
class Family:
    """One way in which a pipeline goes wrong, at several amounts.

    A cell is a group of neighbouring amounts, between which the embeddings may be interpolated.
    """

    fault: str
    change: Callable[..., Images]  # takes the images, and then the numbers of an amount
    amounts: Floats  # amount × number; the first is no fault
    cells: Sequence[tuple[int, ...]]  # indices into `amounts`
    description: str  # a format string, with a field for each number

    def is_slight(self, amount: Floats) -> bool:
        """Check whether the amount is so small that a little rounding or training could imitate it."""
        from_neutral = np.abs(amount - self.amounts[0]).max()
        return bool(from_neutral < _LEAST_AMOUNTS[self.fault])

    def strength(self, amount: Floats) -> float:
        """Give the amount as one number. That of a cast is its largest change of a gain."""
        if len(amount) == 1:
            return float(amount[0])
        return float(np.abs(amount - 1).max())


def _by_channel(values: ArrayLike) -> Images:
    return np.broadcast_to(values, 3).astype(np.float32)[:, None, None]


def _saturated(images: Images, factor: float, weights: ArrayLike = _LUMA) -> Images:
    level = (images * _by_channel(weights)).sum(axis=1, keepdims=True)
    return level + factor * (images - level)


def grey(images: Images) -> Images:
    """Keep the luma of Rec. 601, as Pillow, OpenCV and torchvision do."""
    return _saturated(images, 0)


def _clipped(change: Callable[..., Images]) -> Callable[..., Images]:
    return lambda images, *amount: change(images, *amount).clip(0, 1)


def _normalised(images: Images, normalisation: Normalisation) -> Images:
    mean, deviation = map(_by_channel, normalisation)
    return (images - mean) / deviation


def _restored(images: Images, normalisation: Normalisation) -> Images:
    mean, deviation = map(_by_channel, normalisation)
    return images * deviation + mean


def _after_normalising(change: Callable[..., Images]) -> Callable[..., Images]:
    """Apply a change after ImageNet's normalisation, and give the sRGB that a right pipeline would turn into that.

    A normalisation that treats the channels equally needs no such variant.
    """

    def changed_after(images: Images, *amount: float) -> Images:
        normalised = _normalised(images, IMAGENET)
        return _restored(change(normalised, *amount), IMAGENET)

    return changed_after


def _in_video_range(images: Images, times: float) -> Images:
    """Squeeze 0–255 into 16–235, so many times. A negative number stretches."""
    fixed_level = _VIDEO_BLACK / (1 - _VIDEO_GAIN)
    return fixed_level + _VIDEO_GAIN**times * (images - fixed_level)


def _out_of_video_range(images: Images, times: float) -> Images:
    return _in_video_range(images, -times)


def _with_gains(images: Images, *gains: float) -> Images:
    return images * _by_channel(gains)


def _line(
    fault: str, description: str, change: Callable[..., Images], neutral: float, others: Sequence[float]
) -> Family:
    """Make a fault whose amount is one number. A cell is the stretch between two neighbouring amounts."""
    amounts = np.array([neutral, *others], float)
    ascending = np.argsort(amounts).tolist()
    return Family(fault, change, amounts[:, None], list(pairwise(ascending)), description)


def _mix_up(fault: str, description: str, change: Change, shares: Sequence[float] = (1,)) -> Family:
    """Make a fault that is mostly all or nothing. Its amount is the share of the way to it."""

    def partly_changed(images: Images, share: float) -> Images:
        return images + share * (change(images) - images)

    return _line(fault, description, partly_changed, 0, shares)


def _reordered(*order: int) -> Change:
    return lambda images: images[:, order]


def _misnormalised(description: str, applied: Normalisation, expected: Normalisation, *partway: float) -> Family:
    """Make the fault of applying one normalisation to a model that expects another."""

    def change(images: Images) -> Images:
        return _restored(_normalised(images, applied), expected)

    return _mix_up("normalisation", description, change, (*partway, 1))


def _casts() -> Family:
    """Make two rings of gains. A cell is the wedge between two neighbouring hues."""
    gains = 1 + np.array([size * np.array(cast) for cast in _CASTS for size in _CAST_SIZES])
    indices_by_hue = np.arange(1, len(gains) + 1).reshape(len(_CASTS), -1).tolist()  # 0 is the centre, with no cast
    around_the_circle = [*indices_by_hue, indices_by_hue[0]]
    cells = [(0, *one_hue, *next_hue) for one_hue, next_hue in pairwise(around_the_circle)]
    description = "a cast, with gains of {:.2f}, {:.2f} and {:.2f} on red, green and blue"
    return Family("cast", _clipped(_with_gains), np.vstack([np.ones(3), gains]), cells, description)


_mean_saturated = partial(_saturated, weights=_EQUAL)
FAMILIES = (
    _mix_up("channels", "red and blue exchanged", _reordered(2, 1, 0)),
    _mix_up("channels", "red and blue exchanged after the normalisation", _after_normalising(_reordered(2, 1, 0))),
    _mix_up("channels", "red and green exchanged", _reordered(1, 0, 2)),
    _mix_up("channels", "green and blue exchanged", _reordered(0, 2, 1)),
    _mix_up("channels", "the channels in the order green, blue, red", _reordered(1, 2, 0)),
    _mix_up("channels", "the channels in the order blue, red, green", _reordered(2, 0, 1)),
    _line("saturation", "{:.0%} of the saturation", _clipped(_saturated), 1, (0, 0.15, 0.4, 0.7, 1.4, 2.2)),
    _line("saturation", "{:.0%} of the saturation", _clipped(_mean_saturated), 1, (0, 0.2, 0.55, 1.7)),
    _line(
        "saturation",
        "{:.0%} of the saturation after the normalisation",
        _after_normalising(_mean_saturated),
        1,
        (0, 0.2, 0.55, 1.7),
    ),
    _line("range", "0–255 squeezed into video range, {:.1f} times", _clipped(_in_video_range), 0, (1, 2.5)),
    _line("range", "video range stretched to 0–255, {:.1f} times", _clipped(_out_of_video_range), 0, (1, 2.5)),
    _line("gamma", "its values to the power {:.2f}", np.power, 1, (1 / 2.2, 0.62, 0.8, 1.25, 1.6, 2.2)),
    _misnormalised("ImageNet's normalisation left out", _NONE, IMAGENET),
    _misnormalised("ImageNet's normalisation once too often", IMAGENET, _NONE),
    _misnormalised("0 to 1 in place of −1 to 1", _NONE, _HALF),
    _misnormalised("−1 to 1 in place of 0 to 1", _HALF, _NONE),
    _misnormalised("ImageNet's normalisation in place of −1 to 1", IMAGENET, _HALF, 0.4),
    _misnormalised("−1 to 1 in place of ImageNet's normalisation", _HALF, IMAGENET, 0.6),
    _misnormalised("CLIP's normalisation in place of ImageNet's", _CLIP, IMAGENET),
    _misnormalised("ImageNet's normalisation in place of CLIP's", IMAGENET, _CLIP),
    _misnormalised("ImageNet's mean left in", (0, IMAGENET[1]), IMAGENET),
    _misnormalised("no division by ImageNet's deviation", (IMAGENET[0], 1), IMAGENET),
    _misnormalised("0 to 255 in place of 0 to 1", (0, 1 / 255), _NONE),
    _misnormalised("a second division by 255", (0, 255), _NONE),
    _casts(),
)


def _variants() -> list[tuple[Family, Floats]]:
    """List each family with each of its amounts. The unchanged image, which they all share, comes first and once."""
    variants = [(FAMILIES[0], FAMILIES[0].amounts[0])]
    for family in FAMILIES:
        variants += [(family, amount) for amount in family.amounts[1:]]
    return variants


VARIANTS = _variants()  # the chosen images are shown in each


def variant_indices(family: Family) -> NDArray[np.intp]:
    """Give the index in VARIANTS of each of the family's amounts."""
    faulty = [index for index in range(1, len(VARIANTS)) if VARIANTS[index][0] is family]
    return np.array([0, *faulty])


def changed(images: Images, family: Family, amount: Floats) -> Images:
    return family.change(images, *amount.tolist()).astype(np.float32)
