"""What a checkpoint's name says of its step and its run. Where it leaves doubt, it says nothing."""

import re
from dataclasses import dataclass
from pathlib import Path

from encoder_probe.models import files

_SUFFIXES = re.compile(r"(\.[a-z]\w*)+$")
_COUNT = r"(?:\d{1,3}(?:[_,]\d{3})*[_,]\d\d0|\d+|\d+(?:\.\d+)?[km])(?![a-z\d]|\.\d|[_,]\d{3}(?!\d))"
_BARE = r"(?<![a-z\d.])(?:\d{1,3}(?:_\d{3})*_0\d\d|\d+(?:\.\d+)?k|\d+)(?![a-z\d]|\.\d)"  # 300M is a size, not a step
_STEP, _EPOCH = r"(?:step|iter(?:ation)?|(?<![a-z])it)s?", r"(?:epoch|(?<![a-z])ep)s?"
_VALUE = r"[=_-]?\d+(?:\.\d+)?(?:e-?\d+)?[km]?"
_SCORE = r"(?:acc(?:uracy)?|top_?[15]|loss|err(?:or)?|f1|auc|m?iou|m?ap|psnr|ssim|fid|dice|score|val)"
_RUN = re.compile(rf"(?<![a-z])(?:seed|fold|run|trial|rep|exp|lr|wd|bs|batch|rank){_VALUE}")
# Scores, sizes, datasets, versions and dates. None of their numbers is a step.
_OTHER = re.compile(
    rf"(?<![a-z]){_SCORE}{_VALUE}(?:_\d\d?(?![a-z\d]))?|\d+(?:\.\d+)?_?{_SCORE}(?![a-z]|{_VALUE})"
    rf"|(?<![a-z])(?:size|res|dim|depth|layers?|patch(?:\d+(?=_))?|resnet(?=[_-])|imagenet|cifar|v|version){_VALUE}"
    r"|(?<!\d)20\d\d[_-]?[01]\d[_-]?[0-3]\d(?:[_t-]\d\d[_-]?\d\d(?:[_-]?\d\d)?)?(?!\d)|\d+\.\d+(?![\dkm])"
)


@dataclass(frozen=True)
class Name:
    step: int | None
    epoch: int | None
    number: int | None  # the only one with no word to explain it
    run: str  # such as seed1
    stem: str  # with a * for what changes as training goes on


def _number(text: str) -> int:
    scale = {"k": 10**3, "m": 10**6}.get(text[-1], 1)
    return round(float(re.sub("[_,km]", "", text)) * scale)


def _take(name: str, word: str, count: str) -> tuple[int | None, str]:
    """Find the count beside `word`, and return it with the rest of the name."""
    for form in (rf"{word}[=_-]?({count})", rf"(?<![a-z\d.])(\d+[km]?)[_-]?{word}(?![a-z]|[=_-]?\d)"):
        if found := re.search(form, name):
            return _number(found[1]), name.replace(found[0], "*")
    return None, name


def read_name(path: Path) -> Name:
    is_unnamed = path.name in files.IN_A_FOLDER
    name = _SUFFIXES.sub("", (path.parent.name if is_unnamed else path.name).lower())
    run = "-".join(_RUN.findall(name))
    step, name = _take(_RUN.sub("#", name), _STEP, _COUNT)
    epoch, name = _take(name, _EPOCH, r"\d+(?![a-z\d]|\.\d)")
    name = _OTHER.sub("*", name)
    bare = re.findall(_BARE, name)
    number = _number(bare[0]) if len(bare) == 1 else None
    return Name(step, epoch, number, run, re.sub(r"(?<![a-z\d])\d[\d_.]*[km]?", "*", name))
