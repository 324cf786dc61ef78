"""`openai:MODEL`: any endpoint that speaks OpenAI's chat completions."""

import base64
import threading
from collections import deque
from collections.abc import Sequence
from concurrent import futures
from dataclasses import replace
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError, StopSweep
from encoder_probe.models.vlm.budget import Budget, CapReached
from encoder_probe.models.vlm.chat_server import ChatServer
from encoder_probe.models.vlm.options import OPENAI_URL, AskOptions
from encoder_probe.models.vlm.refusals import Refusal, Unanswered
from encoder_probe.models.vlm.retries import LONGEST_DELAY, Pause, RequestForm, Retries
from encoder_probe.stimuli.question import Question, Save
from encoder_probe.store.replies import Failure, Reply

_BACKOFF_SECONDS = 0.5  # the first wait after a passing fault. Later waits are multiples of it.
_FAILURES_IN_A_ROW = 16  # after so many, the server is taken to be down
_DRAIN_SECONDS = 20  # how long the requests under way may still take when a run stops


class OpenAiBackend:
    def __init__(self, model: str, options: AskOptions, replies: Path, sent_schema: bool | None = None) -> None:
        """`sent_schema` says whether the row's earlier `replies` were asked with a schema. It is None for a new row."""
        self.identity: dict[str, str] = {}
        self.mode = options.generation.mode
        self._model = model
        self._options = options
        self._api = options.api
        self._budget = Budget(options, replies)
        self._server = ChatServer(self._api, self._budget.price)
        self._form = RequestForm(
            limit_name="max_completion_tokens" if self._api.base_url == OPENAI_URL else "max_tokens",
            temperature=options.generation.temperature,
            takes_schema=sent_schema if options.sends_schema is None else options.sends_schema,
        )
        self._requests_at_once = 1
        self._mode_lock = threading.Lock()
        self._pause = Pause()
        self._stopped = threading.Event()

    def _content(self, question: Question) -> str | list[dict[str, Any]]:
        if not question.image:
            return question.prompt
        image = {"url": "data:image/png;base64," + base64.b64encode(question.png()).decode()}
        if self._api.detail and self._api.detail != "auto":
            image["detail"] = self._api.detail
        return [{"type": "image_url", "image_url": image}, {"type": "text", "text": question.prompt}]

    def _body(self, question: Question, with_schema: bool) -> dict[str, Any]:
        body = dict(self._api.extra_body)
        temperature = self._form.temperature
        if temperature is not None:
            body["temperature"] = temperature
        if self._options.generation.max_tokens is not None:
            body[self._form.limit_name] = self._options.generation.max_tokens
        if with_schema:
            schema = {"name": "answer", "strict": True, "schema": question.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        body["model"] = self._model
        body["messages"] = [{"role": "user", "content": self._content(question)}]
        return body

    def _check_one_mode(self, reply: Reply) -> None:
        """Let the row's first reply settle whether a schema is sent, and refuse a reply that was asked otherwise."""
        with self._mode_lock:
            if self._form.takes_schema is None:
                self._form.takes_schema = reply.schema_sent
        if reply.schema_sent != self._form.takes_schema:
            cause = "the server took the JSON schema for some requests only"
            raise Unanswered(Failure(cause, may_be_billed=True, cost=reply.cost))

    def _check_not_stopped(self) -> None:
        if self._stopped.is_set():
            raise Unanswered(Failure("the run was stopped"), Refusal.OTHER)

    def _send(self, question: Question, body: dict[str, Any], with_schema: bool, save: Save) -> None:
        """Make one request, and save its reply or its failure."""
        self._check_not_stopped()
        with self._budget.booking(question.id) as request_id:
            outcome: Reply | Failure = Failure("an unexpected error", may_be_billed=True)
            try:
                self._check_not_stopped()  # again, since it may have waited for room under the cap
                reply = self._server.post(body)
                outcome = replace(reply, schema_sent=with_schema, temperature=body.get("temperature"))
                if question.schema and not outcome.filtered:
                    self._check_one_mode(outcome)
            except Unanswered as error:
                outcome = error.failure
                raise
            finally:
                self._budget.settle(outcome)
                save(question, replace(outcome, request=request_id))

    def _answer(self, question: Question, save: Save) -> None:
        """Send the question until it has a reply, or the retry policy gives up."""
        with Retries(question, self._options, self._form, self._pause, self._stopped, _BACKOFF_SECONDS) as retries:
            while True:
                body = self._body(question, retries.with_schema)
                try:
                    return self._send(question, body, retries.with_schema, save)
                except Unanswered as error:
                    if not retries.prepare(error, body):
                        raise self._fatal_error(error) or error from None

    def _fatal_error(self, error: Unanswered) -> ProbeError | None:
        """Explain a refusal that every other question would meet too. Return None for any other."""
        url = self._api.base_url
        key = f"${self._api.key_env}"
        generation = self._options.generation
        match error.refusal:
            case Refusal.KEY if not self._api.key_env:
                advice = "Name the variable that holds it in api.key_env, or for a judge in judge.key_env."
                return StopSweep(f"{url} wants a key, and was sent none. {advice}")
            case Refusal.KEY:  # the server's words are left out, since they may hold a part of the key
                return StopSweep(f"{url} refused the key in {key}.")
            case Refusal.NO_CREDIT:
                return StopSweep(f"The account has no credit left, or has reached its spending limit ({error}).")
            case Refusal.NO_ACCESS if not self._api.key_env:
                return ProbeError(f"{url} refuses {self._model} without a key ({error}). See api.key_env.")
            case Refusal.MOVED:
                return StopSweep(f"{error}. Give that server's address as the base_url.")
            case Refusal.NO_ACCESS:
                return ProbeError(f"The key in {key} may not use {self._model} ({error}).")
            case Refusal.MODEL:
                return ProbeError(f"{url} does not know the model {self._model} ({error}).")
            case Refusal.NO_IMAGES:
                return ProbeError(f"{self._model} does not take images at {url} ({error}).")
            case Refusal.SCHEMA if generation.mode == "constrained":
                return ProbeError(f"{url} has no generation.mode=constrained ({error}). Use auto or text.")
            case Refusal.TEMPERATURE if generation.temperature is not None and generation.insists_on_temperature:
                setting = f"generation.temperature={generation.temperature:g}"
                return ProbeError(f"{self._model} does not take {setting} ({error}). Leave that setting out.")
            case Refusal.PAUSE if error.delay > LONGEST_DELAY:
                return ProbeError(f"The server asks for a pause of {error.delay:.0f} s ({error}). Run again later.")
        return None

    def _failure_weight(self, error: Unanswered) -> int:
        """A rate limit that outlasted all our pauses counts for much more than one failure: two end the run."""
        has_waited = error.refusal == Refusal.PAUSE and self._api.retries > 0
        return _FAILURES_IN_A_ROW // 2 if has_waited else 1

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        """Ask every question, several at once.

        The very first goes alone. It shows whether the key works, what a request costs, and whether a schema is taken.
        """
        pool = futures.ThreadPoolExecutor(self._api.concurrency)
        waiting = deque(questions)
        running: set[futures.Future[None]] = set()
        unanswered = len(questions)
        failures_in_a_row = 0
        last_failure = ""
        cap_reached = None
        self._stopped.clear()
        try:
            while (waiting or running) and failures_in_a_row < _FAILURES_IN_A_ROW:
                while waiting and len(running) < self._requests_at_once:
                    running.add(pool.submit(self._answer, waiting.popleft(), save))
                ended, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                self._requests_at_once = self._api.concurrency
                for future in ended:
                    try:
                        future.result()
                    except CapReached as error:
                        cap_reached = error
                        waiting.clear()
                    except Unanswered as error:
                        failures_in_a_row += self._failure_weight(error)
                        last_failure = str(error)
                    else:
                        unanswered -= 1
                        failures_in_a_row = 0
        finally:
            # Requests under way are paid for, so their replies get time to be saved.
            self._stopped.set()
            futures.wait(running, _DRAIN_SECONDS)
        if cap_reached:
            cause = f" The last failure: {last_failure}." if last_failure else ""
            raise ProbeError(f"{cap_reached}; {unanswered} questions are left.{cause}")
        if unanswered:
            raise ProbeError(
                f"{unanswered} questions are unanswered, and not scored (last cause: {last_failure}). "
                "The same command asks them again."
            )
