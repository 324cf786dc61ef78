"""What a server means by an error. Providers agree on neither the status nor the words."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto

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
    KEY = auto()
    NO_CREDIT = auto()
    FILTER = auto()
    NO_ACCESS = auto()
    MODEL = auto()
    NO_IMAGES = auto()
    CUT_OFF = auto()  # the reply ran into the token limit
    LIMIT_NAME = auto()  # max_tokens or max_completion_tokens
    TEMPERATURE = auto()
    SCHEMA = auto()
    REQUEST = auto()  # something else about this request
    PAUSE = auto()  # it holds for every request, for a while
    TRANSIENT = auto()
    OTHER = auto()


def retry_after(headers: Mapping[str, str], body: str = "") -> float:
    """The seconds that a header or the body asks for; 0 where none does."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    if not (said := _DELAY.search(body.lower())):
        return 0
    seconds = sum(float(number) * _UNIT_SECONDS[unit[:3]] for number, unit in re.findall(_DURATION, said[1]))
    return seconds / 1000 if re.match(r"\w*ms\W", said[0]) else seconds


def classify(status: int, body: str, delay: float = 0) -> Refusal:
    """`delay` is the seconds that the server asks for."""
    text = body.lower()
    # A server may quote the request back, with all its fields' names.
    said = re.split(r"""["'](?:input|body|request)["']: ?\{""", text)[0]
    if _SPENDING_LIMIT.search(said):
        return Refusal.NO_CREDIT
    if status == 402 and (delay or _IN_FLIGHT.search(said)):
        return Refusal.PAUSE
    if status == 402 or (_NO_CREDIT.search(text) and not retry_after({}, text)):
        return Refusal.NO_CREDIT
    if status == 401 or (status == 400 and "api key" in said.replace("_", " ")):
        return Refusal.KEY
    if status in (400, 403, 422, 451) and _FILTER.search(said):
        return Refusal.FILTER
    if status == 403:
        return Refusal.NO_ACCESS
    if status in (400, 404, 422, 500, 501):
        if _CUT_OFF.search(said):
            return Refusal.CUT_OFF
        if _NO_IMAGES.search(said):
            return Refusal.NO_IMAGES
        if re.search("max_(completion_)?tokens", said) and _NOT_TAKEN.search(said):
            return Refusal.LIMIT_NAME
        if "temperature" in said and status != 500:
            return Refusal.TEMPERATURE
        if _SCHEMA.search(said) if status != 500 else "response_format" in said:
            return Refusal.SCHEMA
    if status == 404 or (status in (400, 422) and "model" in said and _UNKNOWN_MODEL.search(said)):
        return Refusal.MODEL
    if status in (400, 422, 501):
        return Refusal.REQUEST
    if status in (408, 409, 429) or status >= 500:
        return Refusal.PAUSE if status == 429 or delay else Refusal.TRANSIENT
    return Refusal.OTHER
