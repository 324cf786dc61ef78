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
    mode: str  # the generation.mode in use

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        """Save a reply to every question, or save all it can and raise ProbeError. It may be called again."""


@dataclass
class _Baseline:
    answer: Callable[[Question], str]
    identity: dict[str, str]
    mode: str = "text"

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        for question in questions:
            save(question, Reply(self.answer(question)))


def check_asked(questions: Iterable[Question], replies: Replies) -> None:
    """Refuse a reply that was given to another image or prompt. A reply that has no hash of them passes."""
    for question in questions:
        reply = replies.get(question.id)
        if reply and reply.asked_sha256 and reply.asked_sha256 != question.sha256:
            raise ProbeError(
                f"The reply of {reply.model} to {question.id} is to another image or prompt. Choose another out."
            )


def unanswered(questions: Sequence[Question], replies: Replies) -> list[Question]:
    check_asked(questions, replies)
    return [question for question in questions if question.id not in replies]


def precision_setting(identity: Mapping[str, str]) -> str:
    """Return the value of `precision=` that reproduces a local row's arithmetic."""
    precision = identity["precision"]
    if precision == "fp32" or identity.get("tower_precision") == "fp32":
        return precision
    return f"{precision}_plain"


def _row_options(model: ModelSpec, options: AskOptions, first: Reply | None) -> AskOptions:
    """Fill in what the user left open: as the row's `first` reply was asked, or else with the stage's defaults."""
    trained_with = hf_folders.trained_options(hf_files.adapter_folders(model))
    default_detail = first.settings.get("api.detail", "auto") if first else options.usual_detail
    changes = {
        "processor": trained_with | options.processor,
        "api": options.api.model_copy(update={"detail": options.api.detail or default_detail}),
    }
    if options.precision == "auto" and not options.allows_half:
        changes["precision"] = "fp32"
    elif first and first.identity and options.precision in ("auto", first.identity["precision"]):
        changes["precision"] = precision_setting(first.identity)
    options = options.model_copy(update=changes)
    if first and model.backend == "hf" and options.generation.mode == "auto":
        return options.with_mode(first.mode)
    return options


class Asker:
    """Opens the model when a question first needs it, and keeps it open, since a stage may ask in several rounds."""

    def __init__(
        self,
        model: ModelSpec,
        options: AskOptions,
        path: Path,
        baselines: Baselines | None = None,
        hashes: Path | None = None,
    ) -> None:
        """Read the replies at `path`, and refuse them if the files show that they had other weights or settings.

        `hashes` is a folder that caches the hashes of local weights.
        """
        options.check_for(model)
        self.replies = read_replies(path)
        self.first = first_of(self.replies)
        self.options = _row_options(model, options, self.first)
        self._model = model
        self._path = path
        self._baselines = baselines or {}
        self._hashes = hashes
        self._backend: Backend | None = None
        self._first_served = first_served(self.replies.values())
        self._saving = threading.Lock()
        # Askers of one local model can share this, and so its weights.
        self.load = cache(partial(hf_model.load, model.name, self.options, model.weights, hashes=hashes))
        if self.first:
            self._check_stored(self.first, options.precision)

    def _check_stored(self, first: Reply, requested_precision: str) -> None:
        """Refuse to go on with a row that was begun with another model or other settings."""
        model = self._model
        options = self.options
        if not (model.backend == "hf" and self._has_same_weights(first)):
            self._check_unchanged({"vlm": first.source}, {"vlm": model.source})
        # A setting that the reply does not record had its default.
        unrecorded = {"generation.mode": "text", "api.detail": "auto"}
        default_options = AskOptions(api=ApiOptions(base_url=OPENAI_URL))
        defaults = default_options.affecting(ModelSpec(model.source, model.backend, ""))
        self._check_unchanged(unrecorded | defaults | first.settings, unrecorded | options.affecting(model))
        if model.backend == "hf" and requested_precision != "auto":
            self._check_unchanged({"precision": precision_setting(first.identity)}, {"precision": options.precision})
        if model.backend == "openai" and options.generation.mode != "auto" and self._sent_schema() is not None:
            stored_mode = "constrained" if self._sent_schema() else "text"
            self._check_unchanged({"generation.mode": stored_mode}, {"generation.mode": options.generation.mode})
        check_served_once(self._first_served, self._path)

    def _sent_schema(self) -> bool | None:
        """Tell whether the row was asked with a schema. Return None if no reply shows it yet."""
        return next((reply.schema_sent for reply in self.replies.values() if not reply.filtered), None)

    def _has_same_weights(self, first: Reply) -> bool:
        """Tell whether the model's files prove to be the row's, however their path is spelt.

        Return False if the files are not compared, and raise if they differ.
        """
        revision = first.identity.get("revision", "")
        is_local = self._model.weights or hf_files.is_folder(self._model.name)
        if not revision or not (is_local or hub.has_moved_on(revision)):
            return False
        snapshots = hf_files.locate(self._model.name, self._model.weights)
        self.check_identity(revision=hf_files.revision(snapshots, self._hashes))
        return True

    def _check_unchanged(self, before: Mapping[str, object], now: Mapping[str, object]) -> None:
        for name in sorted({*before, *now}):
            if before.get(name) != now.get(name):
                raise ProbeError(
                    f"{self._model.label} has saved replies with {name.lstrip('+')}={before.get(name)}, "
                    f"not {now.get(name)}. Choose another out, or a label."
                )

    def check_identity(self, **now: str) -> None:
        """Refuse other weights or another precision than the saved replies have. Only what both state is compared."""
        stored = self.first.identity if self.first else {}
        self._check_unchanged(now | stored, stored | now)

    def _open(self, needs_images: bool) -> Backend:
        if self._model.backend == "hf":
            from encoder_probe.models.vlm.hf_backend import HfBackend

            return HfBackend(self.load(needs_images=needs_images), self.options)
        if self._model.backend == "openai":
            require("httpx2", "openai")
            from encoder_probe.models.vlm.openai_backend import OpenAiBackend

            return OpenAiBackend(self._model.name, self.options, self._path, self._sent_schema())
        return _Baseline(self._baselines[self._model.name], {})

    def _row_fields(self, backend: Backend) -> dict[str, Any]:
        """Collect the fields that are the same in all of the row's replies."""
        model = self._model
        return {
            "model": model.label,
            "source": model.source,
            "settings": self.options.with_mode(backend.mode).affecting(model),
            "identity": backend.identity,
            "account": self.options.api.account() if model.backend == "openai" else None,
        }

    def _check_served(self, reply: Reply) -> None:
        if self._first_served is None:
            check_served_once(reply, self._path)
        elif reply.served_model not in ("", self._first_served.served_model):
            raise ProbeError(
                f"The server now answers with {reply.served_model}, and this row's replies are from "
                f"{self._first_served.served_model}. Ask for one exact model, or choose another label."
            )

    def _save(self, reply: Reply) -> None:
        """Save a reply. One that another served model gave goes among the failures, so that its cost still counts."""
        line = {key: value for key, value in asdict(reply).items() if key != "closed"}
        with self._saving:
            try:
                self._check_served(reply)
            except ProbeError as error:
                append_line(failures_file(self._path), line | {"cause": str(error), "may_be_billed": True})
                raise
            self._first_served = self._first_served or first_served([reply])
        append_line(self._path, line)
        self.replies[reply.question] = reply

    def _save_failure(self, failure: Failure) -> None:
        append_line(failures_file(self._path), asdict(failure) | {"time": time.time()})

    def _ask_missing(self, missing: Sequence[Question], total: int, progress: Callable[[float], None]) -> None:
        """Ask these questions. Progress is a share of `total`, which includes those that were answered before."""
        if self.first and self.first.closed:
            raise ProbeError(
                f"The saved replies of {self._model.label} {self.first.closed}. They cannot be mixed with new "
                "ones. Choose another out, or a label."
            )
        if self._backend is None:
            self._backend = self._open(needs_images=any(question.image for question in missing))
        self.check_identity(**self._backend.identity)
        row_fields = self._row_fields(self._backend)
        final_count = len(self.replies) + len(missing)
        knew_served_model = self._first_served is not None

        def save(question: Question, outcome: Reply | Failure) -> None:
            if isinstance(outcome, Failure):
                self._save_failure(replace(outcome, question=question.id))
                return
            self._save(replace(outcome, question=question.id, asked_sha256=question.sha256, **row_fields))
            remaining = final_count - len(self.replies)
            progress(1 - remaining / total)

        self._backend.ask(missing, save)
        if not knew_served_model:  # another row of the same served model may have begun at the same time
            check_served_once(self._first_served, self._path)

    def ask(self, questions: Sequence[Question], progress: Callable[[float], None] = lambda _: None) -> list[Reply]:
        """Return each question's reply, and ask the model for those that are not saved yet."""
        if missing := unanswered(questions, self.replies):
            self._ask_missing(missing, len(questions), progress)
        return [self.replies[question.id] for question in questions]
