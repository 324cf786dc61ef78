"""The ask loop that all VLM stages share: ask what has no reply yet, and save each as it comes."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Protocol

from encoder_probe import checks
from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.models.vlm.replies import Line, appending, read_replies
from encoder_probe.runner.task import Monitor
from encoder_probe.stimuli.question import Question, Reply, Save

Baselines = Mapping[str, Callable[[Question], str]]


class Backend(Protocol):
    identity: dict[str, str]  # what loading found out: the weights' revision, the precision

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        """Saves a reply to every question, or raises ProbeError after saving all that it could."""


class _Baseline:
    def __init__(self, answer: Callable[[Question], str]) -> None:
        self.identity: dict[str, str] = {}
        self._answer = answer

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        for question in questions:
            save(question, Reply(self._answer(question)))


def check_spec(key: str, spec: object, baselines: Baselines) -> str:
    backend, _, name = str(spec).partition(":")
    forms = {"hf": "hf:ID_OR_FOLDER", "openai": "openai:MODEL"} | ({"baseline": "baseline:NAME"} if baselines else {})
    if backend not in forms or not name:
        raise ProbeError(f"Unknown {key} {spec!r}: write {' or '.join(forms.values())}.")
    if backend != "baseline":
        return str(spec)
    name = name.lower().replace("-", "_")
    if name not in baselines:
        raise ProbeError(f"Unknown baseline {name!r}; there are {', '.join(baselines)}.{did_you_mean(name, baselines)}")
    return str(spec)


def expand_specs(value: object, baselines: Baselines) -> list[str]:
    if value is None:
        raise ProbeError("Name a model: vlm=hf:HuggingFaceTB/SmolVLM-256M-Instruct, or vlm=baselines.")
    group = [f"baseline:{name}" for name in baselines]
    specs = [spec for item in checks.as_list("vlm", value) for spec in (group if item == "baselines" else [item])]
    return list(dict.fromkeys(check_spec("vlm", spec, baselines) for spec in specs))


def _open_backend(
    label: str, options: AskOptions, baselines: Baselines, needs_images: bool, costs: list[float | None]
) -> Backend:
    backend, _, name = label.partition(":")
    if backend == "hf":
        from encoder_probe.models.vlm.hf_backend import HfBackend

        return HfBackend(name, options, needs_images=needs_images)
    if backend == "openai":
        try:
            from encoder_probe.models.vlm.openai_backend import OpenAiBackend
        except ImportError as error:
            raise ProbeError("openai: models need an extra: pip install '.[openai]'") from error
        return OpenAiBackend(name, options, costs)
    return _Baseline(baselines[name.lower().replace("-", "_")])


def check_unchanged(label: str, replies: Mapping[str, Line], key: str, now: Mapping[str, object]) -> None:
    """Refuses to add replies to ones that were made another way."""
    before = next(iter(replies.values()))[key] if replies else now
    for name in sorted({*before, *now}):
        if before.get(name) != now.get(name):
            raise ProbeError(
                f"{label} has saved replies with {name.lstrip('+')}={before.get(name)}, not {now.get(name)}. "
                "Choose another out."
            )


def ask_missing(
    label: str,
    questions: Sequence[Question],
    path: Path,
    options: AskOptions,
    baselines: Baselines,
    monitor: Monitor,
    saved_as: str = "",
) -> None:
    replies, settings = read_replies(path), options.affecting(label)
    check_unchanged(label, replies, "settings", settings)
    missing = [question for question in questions if question.id not in replies]
    if not missing:
        return
    costs = [line["cost"] for line in replies.values()]
    needs_images = any(question.image for question in missing)
    backend = _open_backend(label, options, baselines, needs_images, costs)
    check_unchanged(label, replies, "identity", backend.identity)
    done = count(len(questions) - len(missing) + 1)
    with appending(path, {"model": saved_as or label, "settings": settings, "identity": backend.identity}) as append:

        def save(question: Question, reply: Reply) -> None:
            append(question, reply)
            monitor.progress(next(done) / len(questions))

        backend.ask(missing, save)
