"""`openai:MODEL`: any endpoint that speaks OpenAI's chat completions."""

import base64
import random
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import replace
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError, StopSweep
from encoder_probe.models.vlm.budget import Budget, CapReached
from encoder_probe.models.vlm.chat_server import ChatServer, Refusal, Unanswered
from encoder_probe.models.vlm.options import OPENAI_URL, AskOptions
from encoder_probe.stimuli.question import Question, Save
from encoder_probe.store.replies import Failure, Reply

_BACKOFF_SECONDS, _LONGEST_BACKOFF = 0.5, 30
_PAUSES = (2, 8, 32, 90)  # in _BACKOFF_SECONDS. Together they outlast a limit per minute.
_LONGEST_DELAY = 600
_FAILURES_IN_A_ROW = 16  # then the server is taken to be down
_DRAIN_SECONDS = 20
_OTHER_LIMIT_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


class OpenAiBackend:
    def __init__(self, model: str, options: AskOptions, replies: Path, sent_schema: bool | None = None) -> None:
        """Take `sent_schema` as how the row's earlier `replies` were asked, if it has any."""
        self.identity: dict[str, str] = {}
        self.mode = options.generation.mode
        self._model = model
        self._options = options
        self._api = options.api
        self._budget = Budget(options, replies)
        self._server = ChatServer(self._api, self._budget.price)
        # None until the server has shown whether it takes a schema. The first reply settles it for the row.
        self._takes_schema = sent_schema if options.sends_schema is None else options.sends_schema
        self._limit_name = "max_completion_tokens" if self._api.base_url == OPENAI_URL else "max_tokens"
        self._temperature = options.generation.temperature
        self._width = 1  # of requests at once
        self._settling = threading.Lock()
        self._pausing = threading.Lock()
        self._stopped = threading.Event()
        self._unpaused = threading.Event()
        self._unpaused.set()

    def _body(self, question: Question, with_schema: bool) -> dict[str, Any]:
        content: Any = question.prompt
        if question.image:
            image = {"url": "data:image/png;base64," + base64.b64encode(question.png()).decode()}
            image |= {"detail": self._api.detail} if self._api.detail and self._api.detail != "auto" else {}
            content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": question.prompt}]
        schema = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": question.schema}}
        optional = {
            "temperature": self._temperature,
            self._limit_name: self._options.generation.max_tokens,
            "response_format": schema if with_schema else None,
        }
        fixed = {"model": self._model, "messages": [{"role": "user", "content": content}]}
        return self._api.extra_body | {key: value for key, value in optional.items() if value is not None} | fixed

    def _check_one_mode(self, reply: Reply) -> None:
        with self._settling:
            if self._takes_schema is None:
                self._takes_schema = reply.schema_sent
        if reply.schema_sent != self._takes_schema:
            raise Unanswered(Failure("the server took the JSON schema for some requests only", True, reply.cost))

    def _send(self, question: Question, body: dict[str, Any], with_schema: bool, save: Save) -> None:
        """Make one request, and save its reply or its failure."""
        stopped = Unanswered(Failure("the run was stopped"), Refusal.OTHER)
        if self._stopped.is_set():
            raise stopped
        with self._budget.booking(question.id) as request:
            outcome: Reply | Failure = Failure("an unexpected error", may_be_billed=True)
            try:
                if self._stopped.is_set():  # while it waited for room under the cap
                    raise stopped
                reply = self._server.post(body)
                outcome = replace(reply, schema_sent=with_schema, temperature=body.get("temperature"))
                if question.schema and not outcome.filtered:
                    self._check_one_mode(outcome)
            except Unanswered as error:
                outcome = error.failure
                raise
            finally:
                self._budget.settle(outcome)
                save(question, replace(outcome, request=request))

    def _send_adapting(self, question: Question, with_schema: bool, save: Save) -> None:
        """Rename the token limit, or leave out a temperature that is only preferred, where the server asks for it."""
        has_renamed = False
        while True:
            body = self._body(question, with_schema)
            try:
                return self._send(question, body, with_schema, save)
            except Unanswered as error:
                limit = next((name for name in _OTHER_LIMIT_NAME if name in body), None)
                if error.refusal == Refusal.LIMIT_NAME and limit and not has_renamed:
                    self._limit_name = _OTHER_LIMIT_NAME[limit]
                    has_renamed = True
                elif error.refusal == Refusal.TEMPERATURE and "temperature" in body and self._may_drop_temperature:
                    self._temperature = None
                else:
                    raise self._fatal(error) or error from None

    @property
    def _may_drop_temperature(self) -> bool:
        return not self._options.generation.insists_on_temperature

    def _fatal(self, error: Unanswered) -> ProbeError | None:
        """Word a refusal that every question would meet."""
        url = self._api.base_url
        key = f"${self._api.key_env}"
        generation = self._options.generation
        match error.refusal:
            case Refusal.KEY if not self._api.key_env:
                advice = "Name the variable that holds it in api.key_env, or for a judge in judge.key_env."
                return StopSweep(f"{url} wants a key, and was sent none. {advice}")
            case Refusal.KEY:  # the body may hold a part of it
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
            case Refusal.TEMPERATURE if generation.temperature is not None and not self._may_drop_temperature:
                setting = f"generation.temperature={generation.temperature:g}"
                return ProbeError(f"{self._model} does not take {setting} ({error}). Leave that setting out.")
            case Refusal.PAUSE if error.delay > _LONGEST_DELAY:
                return ProbeError(f"The server asks for a pause of {error.delay:.0f} s ({error}). Run again later.")
        return None

    def _attempt(self, question: Question, save: Save) -> None:
        """Ask with the schema if the server takes one.

        An error that does not name the schema counts against it only if it comes twice, and never without it.
        """
        if question.schema is None or self._takes_schema is not None:
            return self._send_adapting(question, bool(question.schema and self._takes_schema), save)
        for _ in range(2):
            try:
                return self._send_adapting(question, True, save)
            except Unanswered as error:
                if error.refusal == Refusal.SCHEMA:
                    break
                if error.refusal != Refusal.REQUEST:
                    raise
        return self._send_adapting(question, False, save)

    def _retry_alone(self, attempt: Callable[[], None], error: Unanswered) -> None:
        for number in range(self._api.retries):
            pause = max(error.delay, _BACKOFF_SECONDS * _PAUSES[min(number, len(_PAUSES) - 1)])
            if error.refusal != Refusal.PAUSE or self._stopped.wait(pause):
                break
            try:
                return attempt()
            except Unanswered as again:
                error = again
        raise error

    def _through_pauses(self, attempt: Callable[[], None]) -> None:
        """Make an attempt.

        The first thread to meet a rate limit waits it out alone, and the others keep their retries.
        """
        while True:
            self._unpaused.wait()
            try:
                return attempt()
            except Unanswered as error:
                if error.refusal != Refusal.PAUSE or not self._api.retries:
                    raise
                if self._pausing.acquire(blocking=False):
                    self._unpaused.clear()
                    try:
                        return self._retry_alone(attempt, error)
                    finally:
                        self._unpaused.set()
                        self._pausing.release()

    def _answer(self, question: Question, save: Save) -> None:
        for number in range(1 + self._api.retries):
            try:
                return self._through_pauses(lambda: self._attempt(question, save))
            except Unanswered as error:
                backoff = min(_BACKOFF_SECONDS * (2**number + random.random()), _LONGEST_BACKOFF)
                if error.refusal != Refusal.TRANSIENT or number == self._api.retries or self._stopped.wait(backoff):
                    raise

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        """Ask them all.

        The very first request goes alone, which finds a wrong key, the cost, and whether a schema is taken.
        """
        pool = futures.ThreadPoolExecutor(self._api.concurrency)
        waiting = deque(questions)
        left = len(questions)
        running: set[futures.Future[None]] = set()
        in_a_row = 0
        last_failure = ""
        cap = None
        self._stopped.clear()
        try:
            while (waiting or running) and in_a_row < _FAILURES_IN_A_ROW:
                while waiting and len(running) < self._width:
                    running.add(pool.submit(self._answer, waiting.popleft(), save))
                ended, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                self._width = self._api.concurrency
                for request in ended:
                    try:
                        request.result()
                        left = left - 1
                        in_a_row = 0
                    except CapReached as reached:
                        cap = reached
                        waiting.clear()
                    except Unanswered as failure:
                        has_waited = failure.refusal == Refusal.PAUSE and self._api.retries
                        in_a_row += _FAILURES_IN_A_ROW // 2 if has_waited else 1
                        last_failure = str(failure)
        finally:
            # Requests under way are paid for, so their replies get time to be saved.
            self._stopped.set()
            futures.wait(running, _DRAIN_SECONDS)
        if cap:
            cause = f" The last failure: {last_failure}." if last_failure else ""
            raise ProbeError(f"{cap}; {left} questions are left.{cause}")
        if left:
            raise ProbeError(
                f"{left} questions are unanswered, and not scored (last cause: {last_failure}). "
                "The same command asks them again."
            )
