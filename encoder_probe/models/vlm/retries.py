"""The retry policy: whether a request that failed is sent again, with what change, and after what wait."""

import random
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.models.vlm.refusals import Refusal, Unanswered
from encoder_probe.stimuli.question import Question

LONGEST_DELAY = 600  # seconds. We give up on a server that asks us to wait for longer.
_LONGEST_BACKOFF = 30  # seconds
_PAUSES = (2, 8, 32, 90)  # in multiples of the first backoff. Together they outlast a limit per minute.
_OTHER_LIMIT_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


@dataclass
class RequestForm:
    """The parts of a request that are adapted to the server. All of a row's questions share them."""

    limit_name: str
    temperature: float | None
    takes_schema: bool | None  # None until the row's first reply has shown it


class Pause:
    """Lets one thread hold back the others' requests while it waits out a rate limit."""

    def __init__(self) -> None:
        self._holder = threading.Lock()
        self._is_over = threading.Event()
        self._is_over.set()

    def begin(self) -> bool:
        """Return False if another thread has begun it already."""
        if not self._holder.acquire(blocking=False):
            return False
        self._is_over.clear()
        return True

    def end(self) -> None:
        self._is_over.set()
        self._holder.release()

    def wait(self) -> None:
        self._is_over.wait()


class Retries:
    """One question's retries. Enter it before the first request, and call `prepare` after each that fails.

    A request that the server objects to is changed and sent again at once, which does not count toward api.retries.
    Passing faults get that many retries, and so does each rate limit.
    """

    def __init__(
        self,
        question: Question,
        options: AskOptions,
        form: RequestForm,
        pause: Pause,
        stopped: threading.Event,
        backoff_seconds: float,
    ) -> None:
        self._question = question
        self._options = options
        self._form = form
        self._pause = pause
        self._stopped = stopped
        self._backoff_seconds = backoff_seconds
        self._backoffs = 0
        self._pauses = 0  # for the present rate limit
        self._holds_pause = False

    def __enter__(self) -> Self:
        self._start_afresh()
        return self

    def __exit__(self, *_: object) -> None:
        self._end_pause()

    def prepare(self, error: Unanswered, body: Mapping[str, Any]) -> bool:
        """Change the request, or wait, as the error calls for. Return False if it is not to be sent again."""
        match error.refusal:
            case Refusal.LIMIT_NAME:
                return self._rename_limit(body)
            case Refusal.TEMPERATURE:
                return self._drop_temperature(body)
            case Refusal.SCHEMA:
                return self._drop_schema()
            case Refusal.REQUEST:
                return self._suspect_schema()
            case Refusal.PAUSE:
                return self._wait_out_limit(error.delay)
            case Refusal.TRANSIENT:
                return self._back_off()
        return False

    def _start_afresh(self) -> None:
        """Wait for the end of another thread's pause. Then choose the schema by what the row has learnt so far."""
        if not self._holds_pause:
            self._pause.wait()
        takes_schema = self._form.takes_schema
        self._is_trying_schema = self._question.schema is not None and takes_schema is None
        self.with_schema = self._is_trying_schema or bool(self._question.schema and takes_schema)
        self._suspects_schema = False
        self._has_renamed_limit = False

    def _rename_limit(self, body: Mapping[str, Any]) -> bool:
        """Try the token limit's other name, once."""
        sent_names = [name for name in _OTHER_LIMIT_NAME if name in body]
        if not sent_names or self._has_renamed_limit:
            return False
        self._form.limit_name = _OTHER_LIMIT_NAME[sent_names[0]]
        self._has_renamed_limit = True
        return True

    def _drop_temperature(self, body: Mapping[str, Any]) -> bool:
        """Leave out a temperature that is only preferred, as a judge's is."""
        if "temperature" not in body or self._options.generation.insists_on_temperature:
            return False
        self._form.temperature = None
        return True

    def _drop_schema(self) -> bool:
        """Ask without the schema, unless a setting or the row's earlier replies have fixed the mode."""
        if not self._is_trying_schema:
            return False
        self._is_trying_schema = False
        self.with_schema = False
        self._has_renamed_limit = False
        return True

    def _suspect_schema(self) -> bool:
        """Blame the schema for an error that does not name it, but only if that error comes twice."""
        if not self._is_trying_schema:
            return False
        if self._suspects_schema:
            return self._drop_schema()
        self._suspects_schema = True
        self._has_renamed_limit = False
        return True

    def _wait_out_limit(self, delay: float) -> bool:
        """The first thread to meet a rate limit retries alone. The others wait for it, and keep their retries."""
        retries = self._options.api.retries
        if not retries or delay > LONGEST_DELAY:
            return False
        if not self._holds_pause:
            self._holds_pause = self._pause.begin()
            self._pauses = 0
        if self._holds_pause:
            if self._pauses == retries:
                return False
            multiple = _PAUSES[min(self._pauses, len(_PAUSES) - 1)]
            self._pauses += 1
            if self._stopped.wait(max(delay, self._backoff_seconds * multiple)):
                return False
        self._start_afresh()
        return True

    def _back_off(self) -> bool:
        """Wait about twice as long after each passing fault. The other threads go on meanwhile."""
        self._end_pause()
        if self._backoffs == self._options.api.retries:
            return False
        seconds = self._backoff_seconds * (2**self._backoffs + random.random())
        self._backoffs += 1
        if self._stopped.wait(min(seconds, _LONGEST_BACKOFF)):
            return False
        self._start_afresh()
        return True

    def _end_pause(self) -> None:
        if self._holds_pause:
            self._holds_pause = False
            self._pause.end()
