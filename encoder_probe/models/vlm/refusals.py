"""Works out what a server's error means, from its status and its words."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from encoder_probe.store.replies import Failure

_NO_CREDIT = re.compile(
    r"insufficient[ _](account )?(quota|balance|credit|funds)|(balance|credits?) (is |are )?(too low|insufficient|not "
    r"enough|exhausted|depleted)|(out of|no|enough|available|more|any) credits|billing[ _](hard[ _]limit|not[ _]active)"
    r"|budget[ _](has been )?exceeded|arrearage|payment required|key limit exceeded"
)
_SPENDING_LIMIT = re.compile(r"spend(ing)?[ _](limit|cap)|api usage limit|credit_balance_exhausted")
_IN_FLIGHT = re.compile(r"in[ _-]flight")  # OpenRouter holds back credit for each request that is under way
_CUT_OFF = re.compile(r"output limit was reached|could not finish the message|max_(completion_)?tokens was reached")
_NO_IMAGES = re.compile(r"image input is not supported|support images? input|not support (image|vision)")
_UNKNOWN_MODEL = re.compile(r"not[ _]found|not exist|invalid model|not a valid model|unknown model")
_FILTER = re.compile(
    r"content[ _]?(filter|policy|management|moderation|exists risk)|responsibleai|safety (system|filter)"
    r"|data_inspection_failed|prohibited_content|was flagged"
)
_NOT_TAKEN = re.compile(
    r"unsupported|not support|n't support|unknown|unrecogni[sz]ed|unexpected|not (permitted|allowed)|deprecated|instead"
)
_SCHEMA = re.compile(r"response[ _]format|schema|structured[ _]output|json[ _]mode|grammar|guided")
_UNIT_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600, "": 1}
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|millisecond|second|sec|minute|min|hour|s|m|h|)s?(?![a-z])"
_DELAY = re.compile(
    rf"(?:(?:try again|retry) (?:in|after)|wait|retry[-_]?(?:delay|after)\w*\W{{1,5}}) ?((?:{_DURATION} ?)+)"
)


class Refusal(Enum):
    """Why a server sent no reply."""

    KEY = auto()  # it is missing or wrong
    NO_CREDIT = auto()
    FILTER = auto()  # the provider's content filter
    NO_ACCESS = auto()
    MODEL = auto()  # the server does not know it
    NO_IMAGES = auto()
    CUT_OFF = auto()  # the reply ran into the token limit
    LIMIT_NAME = auto()  # the server wants the other of max_tokens and max_completion_tokens
    TEMPERATURE = auto()
    SCHEMA = auto()
    REQUEST = auto()  # something else about this request
    PAUSE = auto()  # a rate limit, which holds for every request for a while
    TRANSIENT = auto()
    MOVED = auto()  # a redirect that would lose the question
    OTHER = auto()


class Unanswered(Exception):
    """No reply came. This never counts as the model's mistake. `delay` is the wait that the server asks for."""

    def __init__(self, failure: Failure, refusal: Refusal = Refusal.TRANSIENT, delay: float = 0) -> None:
        super().__init__(failure.cause)
        self.failure = failure
        self.refusal = refusal
        self.delay = delay


def _delay_in_text(text: str) -> float:
    """Read the seconds in words such as "try again in 1m30s". Return 0 if there are none."""
    match = _DELAY.search(text.lower())
    if not match:
        return 0
    durations = re.findall(_DURATION, match[1])
    seconds = sum(float(number) * _UNIT_SECONDS[unit[:3]] for number, unit in durations)
    is_in_milliseconds = re.match(r"\w*ms\W", match[0])  # as in "retry_after_ms": 1500
    return seconds / 1000 if is_in_milliseconds else seconds


def retry_after(headers: Mapping[str, str], body: str = "") -> float:
    """Read how many seconds a header or the body asks us to wait. Return 0 if neither does."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return _delay_in_text(body)


def _refused_part(status: int, message: str) -> Refusal | None:
    """Find the part of the request that an error's message objects to, if it names one."""
    if _CUT_OFF.search(message):
        return Refusal.CUT_OFF
    if _NO_IMAGES.search(message):
        return Refusal.NO_IMAGES
    if re.search("max_(completion_)?tokens", message) and _NOT_TAKEN.search(message):
        return Refusal.LIMIT_NAME
    if status == 500:  # most of these are passing faults, so only the field's exact name counts
        return Refusal.SCHEMA if "response_format" in message else None
    if "temperature" in message:
        return Refusal.TEMPERATURE
    if _SCHEMA.search(message):
        return Refusal.SCHEMA
    return None


def classify(status: int, body: str, delay: float = 0) -> Refusal:
    """Tell what an error means. `delay` is how many seconds the server asks us to wait."""
    text = body.lower()
    # A server may quote the request back, with the names of all its fields. Only the words before that count.
    message = re.split(r"""["'](?:input|body|request)["']: ?\{""", text)[0]
    if _SPENDING_LIMIT.search(message):
        return Refusal.NO_CREDIT
    if status == 402 and (delay or _IN_FLIGHT.search(message)):
        return Refusal.PAUSE
    if status == 402 or (_NO_CREDIT.search(text) and not _delay_in_text(text)):
        return Refusal.NO_CREDIT
    if status == 401 or (status == 400 and "api key" in message.replace("_", " ")):
        return Refusal.KEY
    if status in (400, 403, 422, 451) and _FILTER.search(message):
        return Refusal.FILTER
    if status == 403:
        return Refusal.NO_ACCESS
    if status in (400, 404, 422, 500, 501) and (refusal := _refused_part(status, message)):
        return refusal
    if status == 404 or (status in (400, 422) and "model" in message and _UNKNOWN_MODEL.search(message)):
        return Refusal.MODEL
    if status in (400, 422, 501):
        return Refusal.REQUEST
    if status in (408, 409, 429) or status >= 500:
        return Refusal.PAUSE if status == 429 or delay else Refusal.TRANSIENT
    return Refusal.OTHER
