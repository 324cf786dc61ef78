"""`weights=PATH`: which checkpoints it names, and the run that each belongs to."""

import glob
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from encoder_probe.console import say
from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.checkpoint_kinds import holds_weights
from encoder_probe.models.checkpoint_names import read_name


def split(weights: str) -> tuple[Path, str]:
    """PATH#SET to the path, and the set of weights to take from it."""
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
            say(f"weights={pattern} skips what holds no model's weights: {', '.join(skipped)}.", error=True)


def _run_of(path: Path, pattern: Path) -> Path:
    """The pattern's last wildcard tells a run's checkpoints apart, and those before it tell runs apart."""
    last = max(place for place, part in enumerate(pattern.parts) if glob.escape(part) != part) - len(pattern.parts)
    return Path(*path.parts[:last], *pattern.parts[last:])


def _in_run(series: str, path: Path) -> str:
    return f"{series} ({run})" if (run := read_name(path).run) else series


def expand(model: ModelSpec) -> Iterator[ModelSpec]:
    """A model for each checkpoint that it names. Those of a pattern come after their untrained control."""
    if not model.checkpoint:
        yield model
        return
    pattern, wanted = split(model.checkpoint)
    suffix = f"#{wanted}" if wanted else ""

    def series(run: Path) -> str:
        return replace(model, weights=f"{run}{suffix}", given_label="").label

    if not is_pattern(model.checkpoint):
        if not pattern.exists():
            hint = did_you_mean(model.weights, ["untrained", "pretrained", *map(str, pattern.parent.glob("*"))])
            raise ProbeError(f"weights={model.weights} is no file or folder, nor untrained or untrained:SEED.{hint}")
        yield replace(model, series=_in_run(series(pattern.parent / f"*{pattern.suffix}"), pattern))
        return
    if not (paths := list(filter(holds_weights, _matches(pattern)))):
        raise ProbeError(f"weights={pattern} matches no checkpoint.")
    yield model.control(is_shared=model.module is None and not model.input_size)
    fixed = next(each for each in pattern.parents if glob.escape(str(each)) == str(each))
    has_named_runs = len({read_name(path).run for path in paths}) > 1
    for path in paths:
        run, label = _run_of(path, pattern), model.given_label
        name = series(run) if not label else label if run == pattern else f"{label}@{run.relative_to(fixed)}"
        yield replace(
            model,
            weights=f"{path}{suffix}",
            pattern=str(pattern),
            given_label=label and f"{label}@{path.relative_to(fixed)}",
            series=_in_run(name, path) if has_named_runs else name,
        )
