"""Asks one model what it has not answered yet, and saves each reply as it comes."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError, require
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models import hf_folders, hub
from encoder_probe.models.vlm import hf_files, hf_model, served
from encoder_probe.models.vlm.backend import Backend, Failure, Reply, Save
from encoder_probe.models.vlm.options import OPENAI_URL, ApiOptions, AskOptions
from encoder_probe.models.vlm.reading import mode_of
from encoder_probe.stimuli.question import Question
from encoder_probe.store.replies import Line, append_reply, failures_file, read_replies, source_of

Baselines = Mapping[str, Callable[[Question], str]]


@dataclass
class _Baseline:
    answer: Callable[[Question], str]
    identity: dict[str, str]
    mode, decodes_as_ever = "text", True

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


def precision_setting(identity: Mapping[str, str]) -> str:
    """Name the setting that gives a local row's arithmetic."""
    precision = identity["precision"]
    return precision if "fp32" in (precision, identity.get("tower_precision")) else f"{precision}_plain"


def _for_row(model: ModelSpec, options: AskOptions, first: Line) -> AskOptions:
    """Fill in what the user left open: as the row's `first` reply was asked, or else as the stage would have it."""
    trained = hf_folders.trained_options(hf_files.adapter_folders(model))
    detail = first["settings"].get("api.detail", "auto") if first else options.usual_detail
    changes = {
        "processor": trained | options.processor,
        "api": options.api.model_copy(update={"detail": options.api.detail or detail}),
    }
    if options.precision == "auto" and not options.allows_half:
        changes["precision"] = "fp32"
    elif (stored := first.get("identity", {}).get("precision")) and options.precision in ("auto", stored):
        changes["precision"] = precision_setting(first["identity"])
    options = options.model_copy(update=changes)
    is_open = first and model.backend == "hf" and options.generation.mode == "auto"
    return options.with_mode(mode_of(first)) if is_open else options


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
        self.first = next(iter(self.replies.values()), {})
        self.options = _for_row(model, options, self.first)
        self._model, self._path, self._baselines, self._hashes = model, path, baselines or {}, hashes
        self._backend: Backend | None = None
        self._served, self._saving = served.first_served(self.replies.values()), threading.Lock()
        # Askers of one local model can share this, and so its weights.
        self.load = cache(partial(hf_model.load, model.name, self.options, model.weights, hashes=hashes))
        if self.first:
            self._check_stored(options.precision)

    def _check_stored(self, precision: str) -> None:
        model, options = self._model, self.options
        if not (model.backend == "hf" and self._has_same_weights()):
            self._check({"vlm": source_of(self.first)}, {"vlm": model.source})
        plain = ModelSpec(model.source, model.backend, "")
        defaults = {"generation.mode": "text", "api.detail": "auto"}
        before = defaults | AskOptions(api=ApiOptions(base_url=OPENAI_URL)).affecting(plain) | self.first["settings"]
        self._check(before, defaults | options.affecting(model))
        if model.backend == "hf" and precision != "auto":
            self._check({"precision": precision_setting(self.first["identity"])}, {"precision": options.precision})
        if model.backend == "openai" and options.generation.mode != "auto" and self._sent_schema() is not None:
            mode = "constrained" if self._sent_schema() else "text"
            self._check({"generation.mode": mode}, {"generation.mode": options.generation.mode})
        served.check_no_twin(self._served, self._path)

    def _sent_schema(self) -> bool | None:
        return next((line.get("schema_sent") for line in self.replies.values() if not line.get("filtered")), None)

    def _has_same_weights(self) -> bool:
        """Whether its files prove it, under any spelling of their path. Files that prove otherwise are refused."""
        revision = self.first["identity"].get("revision", "")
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
        """Refuses other weights or another precision than the saved replies have."""
        before = now | self.first.get("identity", {})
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

    def _shared(self, backend: Backend) -> dict[str, Any]:
        """List what each reply records of its row."""
        model, settings = self._model, self.options.with_mode(backend.mode).affecting(self._model)
        shared = {"model": model.label, "settings": settings, "identity": backend.identity}
        shared |= {"source": model.source} if model.label != model.source else {}
        return shared | ({"account": self.options.api.account()} if model.backend == "openai" else {})

    def _save(self, line: Line) -> None:
        """Save a reply, unless it is of another served model. It is then kept among the failures, with its cost."""
        with self._saving:
            try:
                served.check_not_mixed(self._served, line)
                if not self._served:
                    served.check_no_twin(line, self._path)
            except ProbeError as error:
                append_reply(failures_file(self._path), line | {"cause": str(error), "may_be_billed": True})
                raise
            self._served = self._served or served.first_served([line])
        append_reply(self._path, line)
        self.replies[line["question"]] = line

    def ask(self, questions: Sequence[Question], progress: Callable[[float], None] = lambda _: None) -> list[Line]:
        """Give each question's reply, saved now or earlier."""
        if missing := unanswered(questions, self.replies):
            self._backend = self._backend or self._open(any(question.image for question in missing))
            self.check_identity(**self._backend.identity)
            if self.first and "filtered" not in self.first and not self._backend.decodes_as_ever:
                raise ProbeError(
                    f"{self._model.label} has saved replies from before 0.6, whose decoding its generation_config or "
                    "the library's top_k changed. They cannot be mixed with new ones. Choose another out, or a label."
                )
            shared, in_the_end = self._shared(self._backend), len(self.replies) + len(missing)
            was_known = bool(self._served)

            def save(question: Question, reply: Reply | Failure) -> None:
                line = {"question": question.id, **asdict(reply)}
                if isinstance(reply, Failure):
                    return append_reply(failures_file(self._path), line | {"time": time.time()})
                self._save(line | {"asked_sha256": question.sha256, **shared})
                progress(1 - (in_the_end - len(self.replies)) / len(questions))

            self._backend.ask(missing, save)
            if not was_known:  # the other row may have begun at the same time
                served.check_no_twin(self._served, self._path)
        return [self.replies[question.id] for question in questions]
