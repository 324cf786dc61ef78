"""`weights=PATH`: which checkpoints it names, and what their names say of their steps and runs."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.weights import files
from encoder_probe.models.weights.files import holds_weights

_SUFFIXES = re.compile(r"(\.[a-z]\w*)+$")
# A count beside a word such as step: 12_500, 800, 1.5k or 1m.
_COUNT = r"(?:\d{1,3}(?:[_,]\d{3})*[_,]\d\d0|\d+|\d+(?:\.\d+)?[km])(?![a-z\d]|\.\d|[_,]\d{3}(?!\d))"
# A count with no word beside it. 300M is then a size, not a step.
_BARE = r"(?<![a-z\d.])(?:\d{1,3}(?:_\d{3})*_0\d\d|\d+(?:\.\d+)?k|\d+)(?![a-z\d]|\.\d)"
_STEP = r"(?:step|iter(?:ation)?|(?<![a-z])it)s?"
_EPOCH = r"(?:epoch|(?<![a-z])ep)s?"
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
    """What a checkpoint's name says."""

    step: int | None
    epoch: int | None
    number: int | None  # the name's one number with no word beside it; None if it has several
    run: str  # such as seed1
    stem: str  # with a * for what changes as training goes on


def _number(text: str) -> int:
    scale = {"k": 10**3, "m": 10**6}.get(text[-1], 1)
    return round(float(re.sub("[_,km]", "", text)) * scale)


def _take_count(name: str, word: str, count: str) -> tuple[int | None, str]:
    """Find the count beside `word`, as in step=500 or 500steps. Return it, and the name with a * in its place."""
    word_first = rf"{word}[=_-]?({count})"
    count_first = rf"(?<![a-z\d.])(\d+[km]?)[_-]?{word}(?![a-z]|[=_-]?\d)"
    if match := re.search(word_first, name) or re.search(count_first, name):
        return _number(match[1]), name.replace(match[0], "*")
    return None, name


def read_name(path: Path) -> Name:
    """Read a checkpoint's name. For a file with a standard name, such as model.safetensors, read its folder's."""
    name = path.parent.name if path.name in files.IN_A_FOLDER else path.name
    name = _SUFFIXES.sub("", name.lower())
    run = "-".join(_RUN.findall(name))
    name = _RUN.sub("#", name)
    step, name = _take_count(name, _STEP, _COUNT)
    epoch, name = _take_count(name, _EPOCH, r"\d+(?![a-z\d]|\.\d)")
    name = _OTHER.sub("*", name)
    bare_numbers = re.findall(_BARE, name)
    number = _number(bare_numbers[0]) if len(bare_numbers) == 1 else None
    stem = re.sub(r"(?<![a-z\d])\d[\d_.]*[km]?", "*", name)
    return Name(step, epoch, number, run, stem)


def split(weights: str) -> tuple[Path, str]:
    """Split PATH#SET into the path and the set of weights to take from it. The # may also be a part of the path."""
    path, mark, wanted_set = weights.rpartition("#")
    whole_path = Path(weights).expanduser()
    if not mark or "/" in wanted_set or whole_path.exists():
        return whole_path, ""
    return Path(path).expanduser(), wanted_set


def _joined(path: Path, wanted_set: str) -> str:
    return f"{path}#{wanted_set}" if wanted_set else str(path)


def _has_wildcard(path: Path | str) -> bool:
    return glob.escape(str(path)) != str(path)


def is_pattern(weights: str) -> bool:
    path = split(weights)[0]
    return not path.exists() and _has_wildcard(path)


def _natural_order(path: Path) -> list[tuple[str, float]]:
    """Sort numbers by their value, so that step 20 comes before step 100."""
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D*)(\d*)", str(path))]


def _matches(pattern: Path) -> list[Path]:
    names = glob.glob(str(pattern), recursive=True)  # noqa: PTH207
    return sorted(map(Path, names), key=_natural_order)


def tell_of_skipped(models: Iterable[ModelSpec]) -> None:
    """Warn of the files that a pattern matches, but that hold no weights."""
    for pattern in dict.fromkeys(model.pattern for model in models if model.pattern):
        if skipped := [str(path) for path in _matches(Path(pattern)) if not holds_weights(path)]:
            notice(f"weights={pattern} skips what holds no model's weights: {', '.join(skipped)}.")


def _run_pattern(path: Path, pattern: Path) -> Path:
    """Narrow the pattern to the run that this checkpoint is from: runs/*/*.pt becomes runs/a/*.pt.

    The pattern's last wildcard tells a run's checkpoints apart, and those before it tell runs apart.
    """
    last_wildcard = max(index for index, part in enumerate(pattern.parts) if _has_wildcard(part))
    from_end = last_wildcard - len(pattern.parts)  # since a ** before it may stand for any number of folders
    return Path(*path.parts[:from_end], *pattern.parts[from_end:])


def _with_run(series: str, path: Path) -> str:
    """Add the run that the checkpoint's name states, if any."""
    run = read_name(path).run
    return f"{series} ({run})" if run else series


def _unlabelled_series(model: ModelSpec, run_pattern: Path) -> str:
    wanted_set = split(model.checkpoint)[1]
    return replace(model, weights=_joined(run_pattern, wanted_set), given_label="").label


def series_alone(model: ModelSpec) -> str:
    """Name the series of a checkpoint that was given without a pattern."""
    path = split(model.checkpoint)[0]
    series = _unlabelled_series(model, path.parent / f"*{path.suffix}")
    return _with_run(series, path)


def _fixed_folder(pattern: Path) -> Path:
    """Find the pattern's deepest folder that has no wildcard."""
    return next(folder for folder in pattern.parents if not _has_wildcard(folder))


def _series_of_match(model: ModelSpec, path: Path, pattern: Path) -> str:
    run_pattern = _run_pattern(path, pattern)
    if not model.given_label:
        return _unlabelled_series(model, run_pattern)
    if run_pattern == pattern:
        return model.given_label
    return f"{model.given_label}@{run_pattern.relative_to(_fixed_folder(pattern))}"


def at_match(model: ModelSpec, path: Path) -> ModelSpec:
    """Make the model for one file that its pattern matches."""
    pattern, wanted_set = split(model.checkpoint)
    label = model.given_label
    if label:
        label += f"@{path.relative_to(_fixed_folder(pattern))}"
    return replace(model, weights=_joined(path, wanted_set), pattern=str(pattern), given_label=label)


def would_match(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """Match the parts of a path as `glob` does. The file need not exist."""
    if not path:
        return all(part == "**" for part in pattern)
    if not pattern:
        return False
    is_hidden = path[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return would_match(pattern[1:], path) or (not is_hidden and would_match(pattern, path[1:]))
    if path[0] in ("/", "..") and pattern[0] != path[0]:  # no wildcard matches these
        return False
    return not is_hidden and fnmatchcase(path[0], pattern[0]) and would_match(pattern[1:], path[1:])


def _single_checkpoint(model: ModelSpec) -> ModelSpec:
    path = split(model.checkpoint)[0]
    if not path.exists():
        hint = did_you_mean(model.weights, ["untrained", "pretrained", *map(str, path.parent.glob("*"))])
        raise ProbeError(f"weights={model.weights} is no file or folder, nor untrained or untrained:SEED.{hint}")
    return replace(model, series=model.series or series_alone(model))


def _matched_checkpoints(model: ModelSpec) -> Iterator[ModelSpec]:
    pattern = split(model.checkpoint)[0]
    paths = [path for path in _matches(pattern) if holds_weights(path)]
    if not paths:
        raise ProbeError(f"weights={pattern} matches no checkpoint.")
    yield model.control(is_shared=model.module is None and not model.input_size)
    has_named_runs = len({read_name(path).run for path in paths}) > 1
    for path in paths:
        series = _series_of_match(model, path, pattern)
        if has_named_runs:
            series = _with_run(series, path)
        yield replace(at_match(model, path), series=model.series or series)


def expand(model: ModelSpec) -> Iterator[ModelSpec]:
    """Yield a model for each checkpoint that `model` names. Those of a pattern come after their untrained control."""
    if not model.checkpoint:
        yield model
    elif is_pattern(model.checkpoint):
        yield from _matched_checkpoints(model)
    else:
        yield _single_checkpoint(model)
