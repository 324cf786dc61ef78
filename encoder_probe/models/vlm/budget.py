"""Prices, and the spending cap. A request is booked on disk before it is sent, so that a kill cannot hide it."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from encoder_probe.errors import ProbeError
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.store.replies import (
    Failure,
    Reply,
    append_line,
    bookings_file,
    every_reply,
    read_failures,
    read_lines,
)

# A request's tokens, until a reply has shown them. An image takes about 1,000 tokens with most providers.
_ASSUMED_INPUT = 1500
_ASSUMED_OUTPUT = 1000


class CapReached(ProbeError):
    """No further request fits under api.max_cost."""


class Budget:
    """What one row has spent, earlier runs included. Threads may share it."""

    def __init__(self, options: AskOptions, replies: Path) -> None:
        self._api = options.api
        self._max_tokens = options.generation.max_tokens
        self._bookings = bookings_file(replies)
        self._changed = threading.Condition()
        self._spent = 0.0
        self._in_flight = 0
        self._most_input_tokens = 0
        self._costliest: float | None = None
        self._knows_all_costs = True
        outcomes: list[Reply | Failure] = [*every_reply(replies), *read_failures(replies)]
        booked = {line["request"] for line in read_lines(self._bookings)}
        settled = {outcome.request for outcome in outcomes}
        self._possibly_billed = len(booked - settled)  # requests of unknown cost
        for outcome in outcomes:
            self.settle(outcome)

    def price(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        api = self._api
        if input_tokens is None or output_tokens is None or api.input_price is None or api.output_price is None:
            return None
        return (input_tokens * api.input_price + output_tokens * api.output_price) / 1e6

    def _assumed_cost(self) -> float:
        return self.price(self._most_input_tokens or _ASSUMED_INPUT, self._max_tokens or _ASSUMED_OUTPUT) or 0

    def settle(self, outcome: Reply | Failure) -> None:
        """Count a saved reply or failure."""
        cost = outcome.cost
        is_answer = isinstance(outcome, Reply) and not outcome.filtered
        with self._changed:
            if isinstance(outcome, Reply):
                self._most_input_tokens = max(self._most_input_tokens, outcome.input_tokens or 0)
                if cost is None and outcome.truncated:  # a cut-off that came as an error has no token counts
                    cost = max(self._assumed_cost(), self._costliest or 0)
            if cost is None and is_answer:
                self._knows_all_costs = False
            elif cost is None:
                if isinstance(outcome, Reply) or outcome.may_be_billed:
                    self._possibly_billed += 1
            elif cost or is_answer:
                self._spent += cost
                self._costliest = max(cost, self._costliest or 0)

    def _has_room(self, cap: float) -> bool:
        """Tell whether one more request fits. A request of unknown cost is taken to cost the most that any has."""
        unknown_requests = 1 + self._in_flight + self._possibly_billed
        if self._costliest is not None:
            return self._spent + unknown_requests * self._costliest <= cap * (1 + 1e-9)
        if unknown_requests == 1:  # only a reply can tell the cost
            return cap > 0
        return not self._in_flight and unknown_requests * self._assumed_cost() <= cap

    def _refusal(self) -> str:
        """Say why one more request may not be sent. Return "" if it may."""
        cap = self._api.max_cost
        if cap is None:
            return ""
        if not self._knows_all_costs:
            return "api.max_cost cannot be kept, since a reply has no known cost (no token counts, or no prices then)"
        if self._has_room(cap):
            return ""
        message = f"Stopped at the spending cap: {self._spent:.4g} of max_cost={cap:g} is spent"
        if self._possibly_billed:
            message += f", and {self._possibly_billed} unanswered requests may have been billed too"
        return message

    @contextmanager
    def booking(self, question: str) -> Iterator[str]:
        """Wait until a request fits under the cap, book it, and yield its id. The caller sends and settles it."""
        with self._changed:
            while self._in_flight and self._refusal():  # one under way may turn out cheaper than assumed
                self._changed.wait()
            if refusal := self._refusal():
                raise CapReached(refusal)
            self._in_flight += 1
        try:
            request = uuid.uuid4().hex[:16]
            append_line(self._bookings, {"question": question, "request": request, "time": time.time()})
            yield request
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()
