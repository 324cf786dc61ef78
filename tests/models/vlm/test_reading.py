"""Replies, bills and errors, in the forms that models and providers give them."""

import time
from email.utils import formatdate

import pytest

from encoder_probe.models.vlm.completions import billed_tokens
from encoder_probe.models.vlm.reading import split
from encoder_probe.models.vlm.refusals import Refusal, classify, retry_after


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" B ", ("", " B ")),
        ("<think>\nA?\n</think>\n\nB", ("A?", "B")),
        ("A?</think>B", ("A?", "B")),
        ("<THINKING>A?</THINKING>B", ("A?", "B")),
        ("<think></think>B", ("", "B")),
        ("<think>A?</think>C<think>No.</think>B", ("A?\nNo.\nC", "B")),
        ("B<think>Or A?</think>", ("Or A?", "B")),
        ("<think>A? And then", ("A? And then", "")),
        ("<think>A?</think><answer>B</answer>", ("A?", "B")),
        ("◁think▷A?◁/think▷B", ("A?", "B")),
        ("[THINK]A?[/THINK]B", ("A?", "B")),
        ("<|channel|>analysis A?<|channel|>final<|message|>B", ("A?", "B")),
    ],
)
def test_reasoning_is_split_from_the_final_text(text, expected):
    assert split(text) == expected


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "completion_tokens": 50, "completion_tokens_details": {"reasoning_tokens": 40}},
        {"prompt_tokens": 100, "completion_tokens": 10, "completion_tokens_details": {"reasoning_tokens": 40}},
        {"prompt_tokens": 100, "completion_tokens": 30, "reasoning_tokens": 20, "total_tokens": 150},
        {"prompt_tokens": 100, "completion_tokens": None, "total_tokens": 150, "completion_tokens_details": None},
        {"prompt_tokens": "100", "completion_tokens": 50.0, "total_tokens": 0},
        {"input_tokens": 100, "output_tokens": 50},
        {"completion_tokens": 50, "total_tokens": 150},
        {"promptTokenCount": 100, "candidatesTokenCount": 30, "thoughtsTokenCount": 20},
    ],
)
def test_every_billed_token_is_counted_once(usage):
    assert billed_tokens({"usage": usage}) == (100, 50)


@pytest.mark.parametrize("body", [None, [], {"usage": "none"}, {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}])
def test_a_missing_bill_is_unknown_and_not_free(body):
    assert None in billed_tokens(body)


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "soon"}, "Slow down.", 0),
        ({"retry-after-ms": "250", "retry-after": "1"}, "", 0.25),
        ({}, "Limit 30000, used 29000. Please try again in 1m30.5s. Visit the site.", 90.5),
        ({}, "Please retry after 20 seconds.", 20),
        ({}, "Please wait 2 minutes", 120),
        ({}, '{"details": [{"retryDelay": "37s"}]}', 37),
        ({}, '{"retry_after": 5}', 5),
        ({}, '{"retry_after_ms": 1500}', 1.5),
    ],
)
def test_a_delay_is_found_in_the_headers_or_the_body(headers, body, seconds):
    assert retry_after(headers, body) == pytest.approx(seconds)


def test_a_delay_may_be_a_date():
    assert 50 < retry_after({"retry-after": formatdate(time.time() + 60, usegmt=True)}) <= 60


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (400, "Insufficient Balance", Refusal.NO_CREDIT),
        (429, '{"code": "insufficient_quota"}', Refusal.NO_CREDIT),
        (403, "Your team has used all available credits.", Refusal.NO_CREDIT),
        (429, "You exceeded your current quota; check your plan and billing. Please retry in 7s.", Refusal.PAUSE),
        (400, "Unrecognized request argument supplied: max_completion_tokens", Refusal.LIMIT_NAME),
        (400, "'max_tokens' or 'max_completion_tokens' is too large: 90000.", Refusal.REQUEST),
        (400, "This model does not support response_format json_schema", Refusal.SCHEMA),
        (422, '{"detail": [{"msg": "Bad image", "input": {"temperature": 0, "response_format": 1}}]}', Refusal.REQUEST),
        (400, "Your request was rejected by our safety system.", Refusal.FILTER),
    ],
)
def test_an_error_is_known_by_its_words(status, body, expected):
    assert classify(status, body) == expected
