"""Asks one model what it has not answered yet, and saves each reply as it comes."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path

from encoder_probe.errors import ProbeError, require
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models import hf_folders, hub
from encoder_probe.models.vlm import hf_files, hf_model
from encoder_probe.models.vlm.backend import Backend, Failure, Reply, Save
from encoder_probe.models.vlm.budget import Budget
from encoder_probe.models.vlm.options import OPENAI_URL, ApiOptions, AskOptions
from encoder_probe.stimuli.question import Question
from encoder_probe.store.replies import Line, append_reply, failures_file, read_lines, read_replies, source_of

Baselines = Mapping[str, Callable[[Question], str]]


@dataclass
class _Baseline:
    answer: Callable[[Question], str]
    identity: dict[str, str]
    decodes_as_ever = True

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        for question in questions:
            save(question, Reply(self.answer(question)))


def unanswered(questions: Sequence[Question], replies: Mapping[str, Line]) -> list[Question]:
    """Refuses a reply that was given to another image or prompt. Replies from 0.3 or before cannot tell."""
    for question in questions:
        if (line := replies.get(question.id, {})).get("asked_sha256") and line["asked_sha256"] != question.sha256:
            raise ProbeError(
                f"The reply of {line['model']} to {question.id} is to another image or prompt. Choose another out."
            )
    return [question for question in questions if question.id not in replies]


def with_trained_options(model: ModelSpec, options: AskOptions) -> AskOptions:
    """Add the processor options that its adapter was trained with, so that the replies record them."""
    trained = hf_folders.trained_options(hf_files.adapter_folders(model))
    return options.model_copy(update={"processor": trained | options.processor})


class Asker:
    """Opens the model when a question first needs it, and keeps it open: the next may depend on the last reply."""

    def __init__(self, model: ModelSpec, options: AskOptions, path: Path, baselines: Baselines | None = None) -> None:
        """Refuses to add to replies at `path` that were made with other weights or settings, as far as files tell."""
        options = with_trained_options(model, options)
        self._model, self._options, self._path, self._baselines = model, options, path, baselines or {}
        self._backend: Backend | None = None
        # Askers of one local model can share this, and so its weights.
        self.load = cache(partial(hf_model.load, model.name, options, model.weights))
        self.replies, self._settings = read_replies(path), options.affecting(model)
        self.first = next(iter(self.replies.values()), {})
        if not self.first:
            return
        if not (model.backend == "hf" and self._has_same_weights()):
            self._check({"vlm": source_of(self.first)}, {"vlm": model.source})
        plain = ModelSpec(model.source, model.backend, "")
        defaults, mode = AskOptions(api=ApiOptions(base_url=OPENAI_URL)).affecting(plain), {"generation.mode": "text"}
        self._check(mode | defaults | self.first["settings"], mode | self._settings)
        if model.backend == "hf" and options.precision != "auto":
            self.check_identity(precision=options.precision)

    def _has_same_weights(self) -> bool:
        """Whether its files prove it, under any spelling of their path. Files that prove otherwise are refused."""
        revision = self.first["identity"].get("revision", "")
        is_local = self._model.weights or hf_files.is_folder(self._model.name)
        if not revision or not (is_local or hub.has_moved_on(revision)):
            return False
        self.check_identity(revision=hf_files.revision(hf_files.locate(self._model.name, self._model.weights)))
        return True

    def _check(self, before: Mapping[str, object], now: Mapping[str, object]) -> None:
        for name in sorted({*before, *now}):
            if before.get(name) != now.get(name):
                raise ProbeError(
                    f"{self._model.label} has saved replies with {name.lstrip('+')}={before.get(name)}, "
                    f"not {now.get(name)}. Choose another out."
                )

    def check_identity(self, **now: str) -> None:
        """Refuses other weights or another precision than the saved replies have."""
        before = now | self.first.get("identity", {})
        self._check(before, before | now)

    def _open(self, needs_images: bool) -> Backend:
        if self._model.backend == "hf":
            from encoder_probe.models.vlm.hf_backend import HfBackend

            return HfBackend(self.load(needs_images=needs_images), self._options)
        if self._model.backend == "openai":
            require("openai", "openai")
            from encoder_probe.models.vlm.openai_backend import OpenAiBackend

            sent = (line.get("schema_sent") for line in self.replies.values() if not line.get("filtered"))
            return OpenAiBackend(self._model.name, self._options, self._spent(), next(sent, None))
        return _Baseline(self._baselines[self._model.name], {})

    def _spent(self) -> Budget:
        budget = Budget(self._options.api)
        for line in read_lines(self._path):
            budget.book(line["cost"], is_answer=not line.get("filtered"))
        for line in read_lines(failures_file(self._path)):
            if line["may_be_billed"]:
                budget.book(line["cost"], is_answer=False)
        return budget

    def ask(self, questions: Sequence[Question], progress: Callable[[float], None] = lambda _: None) -> list[Line]:
        """Each question's reply, saved now or earlier."""
        if missing := unanswered(questions, self.replies):
            self._backend = self._backend or self._open(any(question.image for question in missing))
            self.check_identity(**self._backend.identity)
            if self.first and "filtered" not in self.first and not self._backend.decodes_as_ever:
                raise ProbeError(
                    f"{self._model.label} has saved replies from before 0.6, whose decoding its generation_config or "
                    "the library's top_k changed. They cannot be mixed with new ones. Choose another out, or a label."
                )
            shared = {"model": self._model.label, "settings": self._settings, "identity": self._backend.identity}
            shared |= {"source": self._model.source} if self._model.label != self._model.source else {}
            in_the_end = len(self.replies) + len(missing)

            def save(question: Question, reply: Reply | Failure) -> None:
                if isinstance(reply, Failure):
                    failure = {"question": question.id, **asdict(reply), "time": time.time()}
                    return append_reply(failures_file(self._path), failure)
                line = {"question": question.id, **asdict(reply), "asked_sha256": question.sha256, **shared}
                append_reply(self._path, line)
                self.replies[question.id] = line
                progress(1 - (in_the_end - len(self.replies)) / len(questions))

            self._backend.ask(missing, save)
        return [self.replies[question.id] for question in questions]
