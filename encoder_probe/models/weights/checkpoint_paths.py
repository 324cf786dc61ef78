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
_COUNT = r"(?:\d{1,3}(?:[_,]\d{3})*[_,]\d\d0|\d+|\d+(?:\.\d+)?[km])(?![a-z\d]|\.\d|[_,]\d{3}(?!\d))"
_BARE = r"(?<![a-z\d.])(?:\d{1,3}(?:_\d{3})*_0\d\d|\d+(?:\.\d+)?k|\d+)(?![a-z\d]|\.\d)"  # 300M is a size, not a step
_STEP, _EPOCH = r"(?:step|iter(?:ation)?|(?<![a-z])it)s?", r"(?:epoch|(?<![a-z])ep)s?"
_VALUE = r"[=_-]?\d+(?:\.\d+)?(?:e-?\d+)?[km]?"
_SCORE = r"(?:acc(?:uracy)?|top_?[15]|loss|err(?:or)?|f1|auc|m?iou|m?ap|psnr|ssim|fid|dice|score|val)"
_RUN = re.compile(rf"(?<![a-z])(?:seed|fold|run|trial|rep|exp|lr|wd|bs|batch|rank){_VALUE}")
# Ranking, sizes, datasets, versions and dates. None of their numbers is a step.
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


def split(weights: str) -> tuple[Path, str]:
    """Split PATH#SET to the path, and the set of weights to take from it."""
    path, mark, wanted = weights.rpartition("#")
    is_whole = not mark or "/" in wanted or Path(weights).expanduser().exists()
    return (Path(weights).expanduser(), "") if is_whole else (Path(path).expanduser(), wanted)


def is_pattern(weights: str) -> bool:
    path = split(weights)[0]
    return not path.exists() and glob.escape(str(path)) != str(path)


def _order(path: Path) -> list[tuple[str, float]]:
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D*)(\d*)", str(path))]


def _matches(pattern: Path) -> list[Path]:
    return sorted(map(Path, glob.glob(str(pattern), recursive=True)), key=_order)  # noqa: PTH207


def tell_of_skipped(models: Iterable[ModelSpec]) -> None:
    for pattern in dict.fromkeys(model.pattern for model in models if model.pattern):
        if skipped := [str(path) for path in _matches(Path(pattern)) if not holds_weights(path)]:
            notice(f"weights={pattern} skips what holds no model's weights: {', '.join(skipped)}.")


def _run_of(path: Path, pattern: Path) -> Path:
    """Name a checkpoint's run.

    The pattern's last wildcard tells a run's checkpoints apart, and those before it tell runs apart.
    """
    last = max(place for place, part in enumerate(pattern.parts) if glob.escape(part) != part) - len(pattern.parts)
    return Path(*path.parts[:last], *pattern.parts[last:])


def _in_run(series: str, path: Path) -> str:
    return f"{series} ({run})" if (run := read_name(path).run) else series


def _series(model: ModelSpec, run: Path) -> str:
    wanted = split(model.checkpoint)[1]
    return replace(model, weights=f"{run}#{wanted}" if wanted else str(run), given_label="").label


def series_alone(model: ModelSpec) -> str:
    """Name the run of a checkpoint that was given without a pattern."""
    path = split(model.checkpoint)[0]
    return _in_run(_series(model, path.parent / f"*{path.suffix}"), path)


def _fixed_part(pattern: Path) -> Path:
    return next(each for each in pattern.parents if glob.escape(str(each)) == str(each))


def at_match(model: ModelSpec, path: Path) -> ModelSpec:
    """Make the model for one file that its pattern matches."""
    pattern, wanted = split(model.checkpoint)
    label = model.given_label and f"{model.given_label}@{path.relative_to(_fixed_part(pattern))}"
    return replace(model, weights=f"{path}#{wanted}" if wanted else str(path), pattern=str(pattern), given_label=label)


def would_match(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """Match the parts of a path as `glob` does, where the file need not exist."""
    if not (pattern and path):
        return not path and set(pattern) <= {"**"}
    is_hidden = path[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return would_match(pattern[1:], path) or (not is_hidden and would_match(pattern, path[1:]))
    is_step_down = pattern[0] == path[0] or path[0] not in ("/", "..")
    return is_step_down and not is_hidden and fnmatchcase(path[0], pattern[0]) and would_match(pattern[1:], path[1:])


def expand(model: ModelSpec) -> Iterator[ModelSpec]:
    """Yield a model for each checkpoint that it names. Those of a pattern come after their untrained control."""
    if not model.checkpoint:
        yield model
        return
    pattern = split(model.checkpoint)[0]
    if not is_pattern(model.checkpoint):
        if not pattern.exists():
            hint = did_you_mean(model.weights, ["untrained", "pretrained", *map(str, pattern.parent.glob("*"))])
            raise ProbeError(f"weights={model.weights} is no file or folder, nor untrained or untrained:SEED.{hint}")
        yield replace(model, series=model.series or series_alone(model))
        return
    if not (paths := list(filter(holds_weights, _matches(pattern)))):
        raise ProbeError(f"weights={pattern} matches no checkpoint.")
    yield model.control(is_shared=model.module is None and not model.input_size)
    has_named_runs = len({read_name(path).run for path in paths}) > 1
    for path in paths:
        run = _run_of(path, pattern)
        name = model.given_label
        if not name:
            name = _series(model, run)
        elif run != pattern:
            name += f"@{run.relative_to(_fixed_part(pattern))}"
        yield replace(at_match(model, path), series=model.series or (_in_run(name, path) if has_named_runs else name))
