"""Asks one model what it has not answered yet, and saves each reply as it comes."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from encoder_probe.errors import ProbeError
from encoder_probe.imports import require
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm import hf_files, hf_model
from encoder_probe.models.vlm.options import OPENAI_URL, ApiOptions, AskOptions
from encoder_probe.models.weights import hf_folders, hub
from encoder_probe.stimuli.question import Question, Save
from encoder_probe.store.replies import (
    Failure,
    Replies,
    Reply,
    append_line,
    check_served_once,
    failures_file,
    first_of,
    first_served,
    read_replies,
)

Baselines = Mapping[str, Callable[[Question], str]]


class Backend(Protocol):
    identity: dict[str, str]  # what loading found out: the weights' revision, the precision
    mode: str  # generation.mode, as it came out

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        """Save a reply to every question, or raise ProbeError after saving all that it could. Can be repeated."""


@dataclass
class _Baseline:
    answer: Callable[[Question], str]
    identity: dict[str, str]
    mode: str = "text"

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        for question in questions:
            save(question, Reply(self.answer(question)))


def check_asked(questions: Iterable[Question], replies: Replies) -> None:
    """Refuse a reply that was given to another image or prompt, where it tells."""
    for question in questions:
        if (reply := replies.get(question.id)) and reply.asked_sha256 and reply.asked_sha256 != question.sha256:
            raise ProbeError(
                f"The reply of {reply.model} to {question.id} is to another image or prompt. Choose another out."
            )


def unanswered(questions: Sequence[Question], replies: Replies) -> list[Question]:
    check_asked(questions, replies)
    return [question for question in questions if question.id not in replies]


def precision_setting(identity: Mapping[str, str]) -> str:
    """Name the setting that gives a local row's arithmetic."""
    precision = identity["precision"]
    return precision if "fp32" in (precision, identity.get("tower_precision")) else f"{precision}_plain"


def _for_row(model: ModelSpec, options: AskOptions, first: Reply | None) -> AskOptions:
    """Fill in what the user left open: as the row's `first` reply was asked, or else as the stage would have it."""
    trained = hf_folders.trained_options(hf_files.adapter_folders(model))
    detail = first.settings.get("api.detail", "auto") if first else options.usual_detail
    changes = {
        "processor": trained | options.processor,
        "api": options.api.model_copy(update={"detail": options.api.detail or detail}),
    }
    if options.precision == "auto" and not options.allows_half:
        changes["precision"] = "fp32"
    elif first and first.identity and options.precision in ("auto", first.identity["precision"]):
        changes["precision"] = precision_setting(first.identity)
    options = options.model_copy(update=changes)
    is_open = model.backend == "hf" and options.generation.mode == "auto"
    return options.with_mode(first.mode) if first and is_open else options


class Asker:
    """Opens the model when a question first needs it, and keeps it open: the next may depend on the last reply."""

    def __init__(
        self,
        model: ModelSpec,
        options: AskOptions,
        path: Path,
        baselines: Baselines | None = None,
        hashes: Path | None = None,
    ) -> None:
        """Refuse to add to replies at `path` that were made with other weights or settings, as far as files tell.

        `hashes` is a folder in which the hashes of local weights are remembered.
        """
        options.check_for(model)
        self.replies = read_replies(path)
        self.first = first_of(self.replies)
        self.options = _for_row(model, options, self.first)
        self._model = model
        self._path = path
        self._baselines = baselines or {}
        self._hashes = hashes
        self._backend: Backend | None = None
        self._served = first_served(self.replies.values())
        self._saving = threading.Lock()
        # Askers of one local model can share this, and so its weights.
        self.load = cache(partial(hf_model.load, model.name, self.options, model.weights, hashes=hashes))
        if self.first:
            self._check_stored(self.first, options.precision)

    def _check_stored(self, first: Reply, precision: str) -> None:
        model, options = self._model, self.options
        if not (model.backend == "hf" and self._has_same_weights(first)):
            self._check({"vlm": first.source}, {"vlm": model.source})
        plain = ModelSpec(model.source, model.backend, "")
        defaults = {"generation.mode": "text", "api.detail": "auto"}
        before = defaults | AskOptions(api=ApiOptions(base_url=OPENAI_URL)).affecting(plain) | first.settings
        self._check(before, defaults | options.affecting(model))
        if model.backend == "hf" and precision != "auto":
            self._check({"precision": precision_setting(first.identity)}, {"precision": options.precision})
        if model.backend == "openai" and options.generation.mode != "auto" and self._sent_schema() is not None:
            mode = "constrained" if self._sent_schema() else "text"
            self._check({"generation.mode": mode}, {"generation.mode": options.generation.mode})
        check_served_once(self._served, self._path)

    def _sent_schema(self) -> bool | None:
        return next((reply.schema_sent for reply in self.replies.values() if not reply.filtered), None)

    def _has_same_weights(self, first: Reply) -> bool:
        """Tell whether its files prove it, under any spelling of their path. Files that prove otherwise are refused."""
        revision = first.identity.get("revision", "")
        is_local = self._model.weights or hf_files.is_folder(self._model.name)
        if not revision or not (is_local or hub.has_moved_on(revision)):
            return False
        snapshots = hf_files.locate(self._model.name, self._model.weights)
        self.check_identity(revision=hf_files.revision(snapshots, self._hashes))
        return True

    def _check(self, before: Mapping[str, object], now: Mapping[str, object]) -> None:
        for name in sorted({*before, *now}):
            if before.get(name) != now.get(name):
                raise ProbeError(
                    f"{self._model.label} has saved replies with {name.lstrip('+')}={before.get(name)}, "
                    f"not {now.get(name)}. Choose another out, or a label."
                )

    def check_identity(self, **now: str) -> None:
        """Refuse other weights or another precision than the saved replies have."""
        before = now | (self.first.identity if self.first else {})
        self._check(before, before | now)

    def _open(self, needs_images: bool) -> Backend:
        if self._model.backend == "hf":
            from encoder_probe.models.vlm.hf_backend import HfBackend

            return HfBackend(self.load(needs_images=needs_images), self.options)
        if self._model.backend == "openai":
            require("httpx2", "openai")
            from encoder_probe.models.vlm.openai_backend import OpenAiBackend

            return OpenAiBackend(self._model.name, self.options, self._path, self._sent_schema())
        return _Baseline(self._baselines[self._model.name], {})

    def _of_row(self, backend: Backend) -> dict[str, Any]:
        """List what each reply records of its row."""
        model = self._model
        return {
            "model": model.label,
            "source": model.source,
            "settings": self.options.with_mode(backend.mode).affecting(model),
            "identity": backend.identity,
            "account": self.options.api.account() if model.backend == "openai" else None,
        }

    def _check_served(self, reply: Reply) -> None:
        if self._served is None:
            check_served_once(reply, self._path)
        elif reply.served_model not in ("", self._served.served_model):
            raise ProbeError(
                f"The server now answers with {reply.served_model}, and this row's replies are from "
                f"{self._served.served_model}. Ask for one exact model, or choose another label."
            )

    def _save(self, reply: Reply) -> None:
        """Save a reply, unless it is of another served model. It is then kept among the failures, with its cost."""
        line = {key: value for key, value in asdict(reply).items() if key != "closed"}
        with self._saving:
            try:
                self._check_served(reply)
            except ProbeError as error:
                append_line(failures_file(self._path), line | {"cause": str(error), "may_be_billed": True})
                raise
            self._served = self._served or first_served([reply])
        append_line(self._path, line)
        self.replies[reply.question] = reply

    def ask(self, questions: Sequence[Question], progress: Callable[[float], None] = lambda _: None) -> list[Reply]:
        """Give each question's reply, saved now or earlier."""
        if missing := unanswered(questions, self.replies):
            if self.first and self.first.closed:
                raise ProbeError(
                    f"The saved replies of {self._model.label} {self.first.closed}. They cannot be mixed with new "
                    "ones. Choose another out, or a label."
                )
            self._backend = self._backend or self._open(any(question.image for question in missing))
            self.check_identity(**self._backend.identity)
            of_row = self._of_row(self._backend)
            in_the_end = len(self.replies) + len(missing)
            was_known = self._served is not None

            def save(question: Question, outcome: Reply | Failure) -> None:
                if isinstance(outcome, Failure):
                    line = asdict(replace(outcome, question=question.id)) | {"time": time.time()}
                    return append_line(failures_file(self._path), line)
                self._save(replace(outcome, question=question.id, asked_sha256=question.sha256, **of_row))
                progress(1 - (in_the_end - len(self.replies)) / len(questions))

            self._backend.ask(missing, save)
            if not was_known:  # the other row may have begun at the same time
                check_served_once(self._served, self._path)
        return [self.replies[question.id] for question in questions]
