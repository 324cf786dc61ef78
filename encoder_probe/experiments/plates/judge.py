"""The deterministic judge: finds the guesses in a reply, by whole tokens, and names the kind of error."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from encoder_probe.stimuli.plates import vocabulary

ERRORS = ("wrong_category", "unidentifiable", "complete", "partial", "stock")
Guess = tuple[str, str]  # category, answer

_TABLES = [
    *(("animal", vocabulary.ANIMALS), ("object", vocabulary.OBJECTS), ("shape", vocabulary.SHAPES)),
    *vocabulary.OTHER_GUESSES.items(),
]
_WORDS = {word: (category, name) for category, table in _TABLES for name, words in table.items() for word in words}
_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_NUMBER_WORDS = {word: value for value, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())} | {
    word: 10 * value
    for value, word in enumerate("twenty thirty forty fifty sixty seventy eighty ninety".split(), 2)  # noqa: SIM905
}
_TOKEN = re.compile(r"[\u4e00-\u9fff]|[0-9]+|[^\W\d_\u4e00-\u9fff]+(?:'[a-z]+)?|[^\w\s]")
# The plate itself is a circle of circles, which is no guess.
_SCENERY = re.compile(
    r"\b(?:(?:in|inside|within|on|of) (?:a|the) (?:\w+ ){0,2}?circle|circle (?:of|with|made|filled|containing|composed)"
    r"|circles)\b",
    re.IGNORECASE,
)
_COUNTED = re.compile(r"(?:shape|digit|number|letter|character|animal|object|colou?r|dot|figure)s?|hidden|different|of")
_NO_ANSWER = re.compile(
    r"\b(?:cannot|can't|unable|unclear|not|no|nothing|don't|sorry|dots?|circles?|pattern|test|ishihara|mosaic|something)\b",
    re.IGNORECASE,
)
_NEGATIONS = {"not", "no", "isn't", "don't", "than"}
STOCK_SHARE, STOCK_PLATES = 0.25, 3


def _noun(token: str) -> Guess | None:
    word = token.lower()
    return _WORDS.get(word) or _WORDS.get(word.removesuffix("s")) or _WORDS.get(word.removesuffix("es"))


def _spelt_number(words: list[str], start: int) -> tuple[int, int]:
    """The value of the number words from `start`, and where they end."""
    value, room, end = 0, 1000, start
    for place in range(start, len(words)):
        word = words[place]
        if word == "hundred" and 0 < value < 10:
            value, room = 100 * value, 100
        elif _NUMBER_WORDS.get(word, room) < room:
            value, room = value + _NUMBER_WORDS[word], 10 if _NUMBER_WORDS[word] >= 20 else 0
        elif (word == "-" and room) or (word == "and" and room == 100):
            continue
        else:
            break
        end = place + 1
    return value, end


def _is_letter(tokens: list[str], place: int) -> bool:
    """Not the pronoun I, the article a, or the t of T-shirt."""
    token, before, after = (
        tokens[place],
        "".join(tokens[place - 1 : place]).lower(),
        "".join(tokens[place + 1 : place + 2]),
    )
    if not (len(token) == 1 and token.isascii() and token.isalpha()) or after == "-":
        return False
    if before == "letter" or not after.isalnum():
        return token.isupper() or after != "." or not "".join(tokens[place + 2 : place + 3]).isalpha()
    return token.isupper() and (token not in "AI" or after.lower() in ("or", "and", "is"))


def _mentions(tokens: list[str]) -> Iterator[tuple[int, int, Guess]]:
    words, place = [token.lower() for token in tokens], 0
    while place < len(tokens):
        token, end, guess = tokens[place], place + 1, _noun(tokens[place])
        if token.isdigit() and token.isascii():
            while len(token) == 1 and re.fullmatch("[0-9]", "".join(tokens[end : end + 1])):  # "2 8 6"
                end += 1
            guess = ("number", "".join(tokens[place:end]))
        elif words[place] in _NUMBER_WORDS:
            value, end = _spelt_number(words, place)
            guess = ("number", str(value))
        elif "\u4e00" <= token[0] <= "\u9fff" or _is_letter(tokens, place):
            guess = ("character", token.upper())
        after = "".join([word for word in words[end : end + 2] if word != "-"][:1])
        is_count = (
            guess
            and guess[0] == "number"
            and (_noun(after) or _COUNTED.fullmatch(after) or after in ("pointed", "sided"))
        )
        if guess and not is_count and not _NEGATIONS & set(words[max(0, place - 3) : place]):
            yield place, end, guess
        place = end


@dataclass(frozen=True)
class Reading:
    guesses: frozenset[Guess]
    hedged: bool  # it offers alternatives, even ones that we have no word for
    declined: bool  # it names nothing, and says so or only describes the dots


def read_reply(reply: str) -> Reading:
    text = unicodedata.normalize("NFKC", reply).replace("’", "'")
    tokens = _TOKEN.findall(_SCENERY.sub(" dots ", text))
    mentions = list(_mentions(tokens))
    named = {place: guess for start, end, guess in mentions for place in range(start, end)}
    content = [place for place, token in enumerate(tokens) if token.lower() not in ("a", "an", "the", "maybe", ",")]
    hedged = any(
        tokens[middle].lower() in ("or", "/") and named.get(left) != named.get(right)
        for left, middle, right in zip(content, content[1:], content[2:], strict=False)
    )
    guesses = frozenset(guess for _, _, guess in mentions)
    body = re.sub(r"^\s*(?:what i see is|\w+:)", "", text, flags=re.IGNORECASE)
    return Reading(guesses, hedged, not guesses and (not re.search(r"\w", body) or bool(_NO_ANSWER.search(body))))


def is_correct(reading: Reading, category: str, answer: Sequence[str]) -> bool:
    """Every part of the answer is named, and nothing else is."""
    return not reading.hedged and reading.guesses == {(category, part) for part in answer}


def _is_partial(guess: str, category: str, answer: Sequence[str]) -> bool:
    if category != "number":
        return guess in answer
    truth = answer[0]
    in_place = len(guess) == len(truth) and any(a == b for a, b in zip(guess, truth, strict=True))
    return in_place or guess in truth


def error_types(cases: Sequence[tuple[Reading, str, Sequence[str], str]]) -> list[str | None]:
    """For one model's (reading, category, answer, prompt) cases; None where the reply is correct.

    A stock answer is a wrong one that the model gives to a quarter or more of the questions with
    that prompt, and for plates with three or more different answers.
    """
    asked = Counter(prompt for *_, prompt in cases)
    given = defaultdict(list)
    for reading, _, answer, prompt in cases:
        given[prompt, reading.guesses].append(tuple(answer))

    def classify(reading: Reading, category: str, answer: Sequence[str], prompt: str) -> str | None:
        if is_correct(reading, category, answer):
            return None
        if reading.declined:
            return "unidentifiable"
        alike = given[prompt, reading.guesses]
        if reading.guesses and len(set(alike)) >= STOCK_PLATES and len(alike) >= STOCK_SHARE * asked[prompt]:
            return "stock"
        own = [guess for kind, guess in reading.guesses if kind == category]
        if reading.guesses and not own:
            return "wrong_category"
        return "partial" if any(_is_partial(guess, category, answer) for guess in own) else "complete"

    return [classify(*case) for case in cases]
