"""The deterministic judge: whether a reply is right, and which kind of error it makes.

It is frozen, and takes no more idioms. Collecting grades every reply again, so any change must raise VERSION.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from encoder_probe.experiments.plates.judge.stance import Reading, read_reply
from encoder_probe.stimuli.question import Question

VERSION = 1
STOCK_SHARE = 0.25
STOCK_PLATES = 3


def is_correct(reading: Reading, category: str, answer: Sequence[str]) -> bool:
    """Tell whether every part of the answer is named, and nothing else. A number may be given digit by digit."""
    offered = set(reading.answer)
    truth = {(category, part) for part in answer}
    if category == "number":
        digits = [text for kind, text in reading.answer if kind == category and len(text) == 1]
        if len(digits) > 1 and "".join(digits) == answer[0]:
            offered -= {(category, digit) for digit in digits}
            offered |= truth
    if reading.hedged or not offered:
        return False
    named = offered | set(reading.asides)
    return offered <= truth and truth <= named


def _is_partial(guess: str, category: str, answer: Sequence[str]) -> bool:
    if category != "number":
        return guess in answer
    truth = answer[0]
    has_digit_in_place = len(guess) == len(truth) and any(a == b for a, b in zip(guess, truth, strict=True))
    return has_digit_in_place or guess in truth


def error_types(cases: Sequence[tuple[Reading, str, Sequence[str], str]]) -> list[str | None]:
    """Classify one model's (reading, category, answer, prompt) cases, with None where the reply is correct.

    A stock answer is a wrong one that the model gives to a quarter or more of the questions with
    that prompt, and for plates with three or more different answers.
    """
    asked = Counter(prompt for *_, prompt in cases)
    truths_by_reply = defaultdict(list)
    for reading, _, answer, prompt in cases:
        truths_by_reply[prompt, reading.guesses].append(tuple(answer))

    def classify(reading: Reading, category: str, answer: Sequence[str], prompt: str) -> str | None:
        if is_correct(reading, category, answer):
            return None
        if reading.declined:
            return "unidentifiable"
        truths = truths_by_reply[prompt, reading.guesses]
        if reading.guesses and len(set(truths)) >= STOCK_PLATES and len(truths) >= STOCK_SHARE * asked[prompt]:
            return "stock"
        in_category = [guess for kind, guess in reading.guesses if kind == category]
        if reading.guesses and not in_category:
            return "wrong_category"
        return "partial" if any(_is_partial(guess, category, answer) for guess in in_category) else "complete"

    return [classify(*case) for case in cases]


class Verdict(NamedTuple):
    error: str | None  # None for a right reply
    declined: bool


def judge_replies(replies: Sequence[tuple[Question, str]]) -> list[Verdict]:
    """Judge all of one model's replies, from their questions and their final texts."""
    cases = []
    for question, text in replies:
        cases.append((read_reply(text), question.entry["category"], question.entry["answer"], question.prompt))
    errors = error_types(cases)
    return [Verdict(error, reading.declined) for (reading, *_), error in zip(cases, errors, strict=True)]
