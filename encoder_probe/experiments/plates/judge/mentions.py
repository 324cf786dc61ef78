"""Finds the figures that a reply names, in whole words, whatever it then says of them."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from encoder_probe.stimuli.plates import vocabulary

Guess = tuple[str, str]  # category, answer


def _guesses_by_word() -> dict[str, Guess]:
    tables = [("animal", vocabulary.ANIMALS), ("object", vocabulary.OBJECTS), ("shape", vocabulary.SHAPES)]
    tables += vocabulary.OTHER_GUESSES.items()
    guesses: dict[str, Guess] = {}
    for category, table in tables:
        for name, words in table.items():
            guesses |= dict.fromkeys(words, (category, name))
    return guesses


_WORDS = _guesses_by_word()
_UNITS = "zero one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: value for value, word in enumerate(f"{_UNITS} {_TEENS}".split())}
_NUMBER_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_HANZI = "\u4e00-\u9fff"
_TOKEN = re.compile(rf"[{_HANZI}]+|[0-9]+|[^\W\d{_HANZI}]+(?:'[a-z]+)?|[^\w ]")
_HUE = r"(?:red|orange|yellow|green|blue|purple|violet|pink|brown|grey|gray|teal|cyan|magenta|olive|dark|light)\w*"
_MARKUP = [
    (r"\\(?:boxed|fbox)|<\|begin_of_box\|>|<answer>", " answer: "),
    (r"<[/|]?\w[\w|]*>|\\[a-z]+|\\[()\[\]]|```\w*", " "),
    (r'"\s*,\s*"(?=\w+"\s*:)|(?<=[\d\]]),\s*"(?=\w+"\s*:)', "\n"),  # JSON's fields
    (r"[*`#$~\"“”「」『』{}\[\]]|(?<![a-z])'|'(?![a-z])", ""),
    (r"[_|\t\r]", " "),
    (r"^ *(?:[-•>] +)+", ""),
]
# Words that look like a figure and are none.
_NOISE = [
    r"\b(?:confidence|certainty|probability|pinyin|meaning|(?<!\w )strokes|stroke count|pronunciation)(?: \w+)?:[^\n;]*?(?=\. |\n|;|$)",
    r"\d+(?:\.\d+)?(?: ?(?:-|to) ?\d+)? ?(?:%|°|(?:percent|degrees?|o'clock|px|pixels)\b)|\d+\.\d+|\d+ ?(?:/|out of) ?(?:10|100)\b",
    r"\b(?:step|plate|figure \d:|option|no\.)(?: no\.)? ?\d+\b|\b\d+(?:st|nd|rd|th|d)\b|\b\d+ ?[x×] ?\d+\b|\b(?:18|19|20)\d\d\b",
    r"\b\w+ in (?:every )?\d+ (?:men|women|people|males)|\b(?:e\.g|i\.e|dr)\.|\bn/a\b|(?<=shape) \d(?=:)",
    r"\b(?:the heart of|key (?:features?|observations?|clues?|to|points?|details?|giveaway)|the key (?:here )?is|bear (?:in|with))\b",
    r"\b(?:bird's[- ]eye|square one|same boat|hot dog|20/20|(?:so|as|nor) (?:do|can|did) i|a to z|holy cow|rings? a bell|rocket science|(?:snakes?|cross(?:es)?) (?=in|at|the))",
    r"\b(?:digits|corners|sides|points|legs|vertices|edges|count): ?\d\b(?! ?(?:,|and)? ?\d)|\b\w+ (?:or|to) \w+ (?=(?:\w+ )?(?:sizes|colou?rs|shades|digits|legs)\b)",
    r"\b(?:character|word|symbol|numeral|hanzi|kanji) for (?:the )?(?:number )?\w+(?: or \w+)?|\b(?:flat|same|image) plane\b|\b(?:into|in) (?:two|three|four|half)\b",
    r"\b(?:picture|image|frame|canvas) is (?:a )?square|square (?:picture|image|frame|canvas|background)",
    # The plate itself is a circle of circles. One of a single colour is a figure.
    r"\b(?:in|inside|within|into|on|across|fill|filling) (?:a|the|this) (?:\w+ ){0,2}?(?:circle|disc|disk)\b(?! shape)",
    r"\b(?:middle|cent(?:re|er)|edge|rest|part|half|side|top|bottom) of (?:a|the) (?:\w+ )?(?:circle|disc|disk)\b|\b(?:two )?(?:circles|discs)\b|\bouter (?:circle|disc)",
    rf"(?<!shape: )(?<!shape: a )(?<!shape is a )\b(?:circle|disc|disk),? (?:(?:that is |that's )?(?:made|filled|composed|full|packed|covered)(?: up)? (?:of|with|in)|of|with|containing) "
    rf"(?!{_HUE}(?:[- ]{_HUE})? dots)(?=(?:[\w-]+,? ){{0,7}}?(?:dots|spots|circles|specks|bubbles|blobs|colou?rs))",
]
# Two words for one figure.
_COMPOUNDS = {
    r"\b(?:rocket|space) ship\b": "rocket",
    r"\b(?:t|tee)[- ]shirt": "shirt",
    r"\bsea (horse|dragon|star)\b|\bstar fish\b": "seahorse",
    r"\b(hexagon|pentagon|octagon)al\b(?= (?:shape|figure|outline|form)|[.!]|$)": r"\1",
    r"\btriangular\b(?= (?:shape|figure|outline|form)|[.!]|$)": "triangle",
    r"\b(?:ship|boat|spider|car|cow|dog)'s (anchor|web|key|bell|house)\b": r"\1",
    r"\bfull moon\b": "circle",
    r"\bhalf[- ]circle\b": "semicircle",
    r"\b(?:six|6)-sided polygon\b": "hexagon",
    r"\b(?:five|5)-sided polygon\b": "pentagon",
    r"\b(?:house|bell|car|key|dog|cow|spider)[- ](cat|pepper|key|ring|house|bell|web)\b": r"\1",
}
_LINKS = (
    "in on at is was and or but with among amid against within inside of to for from by as which that though although "
    "because since so here there i it if when while the a an not too than followed appears seems stands emerges looks "
    "once you we they fits works matches pops shows sits reads remains comes has can could would"
)
_LINK = rf"(?:{_LINKS.replace(' ', '|')})\b"
# What follows a number that counts something.
_COUNTED = re.compile(
    rf"-[a-z]| (?:(?!{_LINK})[a-z-]+,? ){{0,3}}(?!{_LINK})(?:[a-z-]*[a-rt-z]s|feet|teeth|digit|men)\b| of\b"
)
_BEFORE_ONE = re.compile(
    r"(?:^|[:(]|\b(?:number|digit|numeral|is|it's|out|reads?|a|see|shows?|be|says?|or|not|either|probably|forms?|spells?)) *\Z"
)
_BEFORE_LETTER = re.compile(r"\b(?:letter|capital|uppercase|an|or|character(?: is)?) \Z", re.IGNORECASE)
_AFTER_LETTER = re.compile(
    r" (?:(?:\w+ed|hidden|drawn|written|made) )?(?:or|and|is|in|on|with|among|against|by|of|but)\b"
)


class Mention(NamedTuple):
    start: int
    end: int
    guess: Guess


def plain_text(reply: str) -> str:
    """Strip the markup, and words that only look like a figure."""
    text = unicodedata.normalize("NFKC", reply).replace("’", "'").replace("‘", "'").replace("。", ". ")
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE | re.MULTILINE)
    has_numbered_list = re.search(r"^ *1[.)] +\S.*^ *2[.)] +\S", text, re.MULTILINE | re.DOTALL)
    if has_numbered_list:
        text = re.sub(r"^ *\d[.)] +(?=\S)", "", text, flags=re.MULTILINE)
    text = re.sub(" +", " ", text)
    for pattern in _NOISE:
        text = re.sub(pattern, " … ", text, flags=re.IGNORECASE)
    for pattern, replacement in _COMPOUNDS.items():
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return re.sub(" +", " ", text)


def _noun(word: str) -> Guess | None:
    word = word.removesuffix("'s")
    return _WORDS.get(word) or _WORDS.get(word.removesuffix("s")) or _WORDS.get(word.removesuffix("es"))


def _number(words: list[str], start: int) -> tuple[str, int]:
    """Read the number that begins at the word `start`. Give its digits, and the place of the word after it."""
    if words[start].isdigit():
        return words[start], start + 1
    value = 0
    room = 1000  # a further number word must be worth less than this
    end = start
    for place in range(start, min(len(words), start + 8)):
        word = words[place]
        if word == "hundred" and 0 < value < 10:
            value = 100 * value
            room = 100
        elif _NUMBER_WORDS.get(word, room) < room:
            value = value + _NUMBER_WORDS[word]
            room = 10 if _NUMBER_WORDS[word] >= 20 else 0
        elif (word == "-" and room) or (word == "and" and room == 100):
            continue
        else:
            break
        end = place + 1
    return str(value), end


def _is_number(word: str) -> bool:
    return word in _NUMBER_WORDS or (word.isascii() and word.isdigit())


def _number_or_digits(words: list[str], start: int) -> tuple[str, int]:
    """Read a number as `_number` does, or one that is given digit by digit, as in "2 8 6" or "seven-four"."""
    digits, end = _number(words, start)
    if len(digits) > 1:
        return digits, end
    while end < len(words):
        following = end + 1 if words[end] == "-" else end
        if following == len(words) or not _is_number(words[following]):
            break
        digit, after_digit = _number(words, following)
        if len(digit) > 1:
            break
        digits += digit
        end = after_digit
    return digits, end


def _is_count(number_words: list[str], next_word: str, before: str, after: str) -> bool:
    """Tell whether a number counts something, or is the pronoun "one", and so is not the hidden figure."""
    if _noun(next_word):
        return True
    if number_words[0] == "two" and re.search(r"\b(?:there are|are) \Z", before):
        return True
    before = before.lower()
    after = after.lower()
    if re.search(r"\b(?:number|numeral|digit) \Z", before):
        return False
    if _COUNTED.match(after):
        return True
    if number_words == ["one"]:
        is_alone = re.match(rf" (?:\w+ed |hidden )?{_LINK}|(?! \w)", after)
        return not (_BEFORE_ONE.search(before) and is_alone)
    return False


def _is_letter(token: str, before: str, after: str) -> bool:
    """Tell a letter from the pronoun I, the article a, and the V of V-neck."""
    if not (len(token) == 1 and token.isascii() and token.isalpha()):
        return False
    if re.match(r"-\w|\.[a-z]| …", after):
        return False
    is_before_a_word = re.match(r" +[\w(]", after)
    if not is_before_a_word:
        return True
    if token == "a":
        return False
    if before.lower().endswith("letter "):
        return True
    if token == "A":
        return bool(_BEFORE_LETTER.search(before) or after.startswith(" (") or _AFTER_LETTER.match(after))
    if token == "I":
        return bool(_AFTER_LETTER.match(after))
    return token.isupper() or after.startswith(" (")


def _figure(token: str, before: str, after: str) -> Guess | None:
    """Give the figure that a token other than a number names, if any."""
    if re.fullmatch(rf"(?:.*(?<!不)[是字为])?(?![是为])[{_HANZI}]", token):
        return ("character", token[-1])
    if _is_letter(token, before, after):
        return ("character", token.upper())
    return _noun(token.lower())


def find_mentions(text: str) -> Iterator[Mention]:
    tokens = list(_TOKEN.finditer(text))
    words = [token[0].lower() for token in tokens]
    place = 0
    while place < len(tokens):
        start = tokens[place].start()
        before = text[max(0, start - 40) : start]
        if _is_number(words[place]):
            digits, next_place = _number_or_digits(words, place)
            end = tokens[next_place - 1].end()
            next_word = words[next_place] if next_place < len(words) else ""
            is_count = _is_count(words[place:next_place], next_word, before, text[end : end + 80])
            guess = None if is_count else ("number", digits)
        else:
            next_place = place + 1
            end = tokens[place].end()
            guess = _figure(tokens[place][0], before, text[end : end + 40])
        if guess:
            yield Mention(start, end, guess)
        place = next_place
