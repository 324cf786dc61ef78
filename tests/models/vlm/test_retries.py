"""Which requests follow each run of errors, and after what waits."""

import threading
from types import SimpleNamespace

import pytest

from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.models.vlm.refusals import Refusal, Unanswered
from encoder_probe.models.vlm.retries import Pause, RequestForm, Retries
from encoder_probe.store.replies import Failure


class Clock:
    """Stands in for the event that stops a run, and notes each wait without making it."""

    def __init__(self):
        self.waits = []

    def wait(self, seconds):
        self.waits.append(seconds)
        return False


def new_retries(pause, clock, takes_schema=None):
    question = SimpleNamespace(schema={"type": "object"})
    form = RequestForm("max_tokens", None, takes_schema)
    return Retries(question, AskOptions.parse({"api": {"retries": 2}}), form, pause, clock, backoff_seconds=1)


def prepare(retries, refusal, delay=0):
    return retries.prepare(Unanswered(Failure(""), Refusal[refusal], delay), {"max_tokens": 1})


@pytest.mark.parametrize(
    ("takes_schema", "refusals", "schemas_sent"),
    [
        (None, "KEY", [True]),
        (None, "SCHEMA SCHEMA", [True, False]),
        (None, "REQUEST REQUEST REQUEST", [True, True, False]),
        (None, "SCHEMA TRANSIENT OTHER", [True, False, True]),
        (None, "LIMIT_NAME LIMIT_NAME", [True, True]),
        (True, "SCHEMA", [True]),
        (False, "REQUEST", [False]),
        (True, "TRANSIENT TRANSIENT TRANSIENT", [True] * 3),
        (True, "PAUSE PAUSE TRANSIENT PAUSE PAUSE PAUSE", [True] * 6),
    ],
)
def test_a_question_is_given_up_at_the_last_of_these_errors(takes_schema, refusals, schemas_sent):
    sent, decisions = [], []
    with new_retries(Pause(), Clock(), takes_schema) as retries:
        for refusal in refusals.split():
            sent.append(retries.with_schema)
            decisions.append(prepare(retries, refusal))
    assert sent == schemas_sent
    assert decisions == [True] * (len(sent) - 1) + [False]


def test_waits_grow_and_are_at_least_what_the_server_asks_for():
    clock = Clock()
    with new_retries(Pause(), clock) as retries:
        for refusal, delay in (("PAUSE", 5), ("PAUSE", 5), ("TRANSIENT", 0), ("TRANSIENT", 0)):
            assert prepare(retries, refusal, delay)
        assert not prepare(retries, "PAUSE", 601)
    assert [int(seconds) for seconds in clock.waits] == [5, 8, 1, 2]


def test_others_wait_for_the_first_to_meet_a_rate_limit_and_keep_their_retries():
    pause, clock, decisions = Pause(), Clock(), []
    with new_retries(pause, clock) as second:
        thread = threading.Thread(target=lambda: decisions.append(prepare(second, "PAUSE")), daemon=True)
        with new_retries(pause, Clock()) as first:
            assert prepare(first, "PAUSE")
            thread.start()
            thread.join(0.1)
            assert thread.is_alive()
        thread.join(60)
        assert (decisions, clock.waits) == ([True], [])
        assert [prepare(second, "PAUSE") for _ in range(3)] == [True, True, False]
