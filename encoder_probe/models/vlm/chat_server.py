"""One request to a server of chat completions: its key, its time limit, and what comes back."""

import asyncio
import html
import json
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from functools import cache
from typing import Any

import httpx2

from encoder_probe.errors import StopSweep, describe
from encoder_probe.models.vlm.completions import billed_tokens, error_in, read_completion, served_by
from encoder_probe.models.vlm.options import OPENAI_URL, ApiOptions
from encoder_probe.models.vlm.routes import proxy_for, proxy_name, transport
from encoder_probe.store.replies import Failure, Reply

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

_CONNECT_SECONDS = 10
_GATEWAY_GAVE_UP = (408, 502, 504, 524)  # the model behind it may have answered, and billed
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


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
    MOVED = auto()
    OTHER = auto()


def retry_after(headers: Mapping[str, str], body: str = "") -> float:
    """Read the seconds that a header or the body asks for; 0 where none does."""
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
    """Tell what a refusal means. `delay` is the seconds that the server asks for."""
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


class Unanswered(Exception):
    """No reply came; this is never the model's mistake. `delay` is the seconds that the server asks for."""

    def __init__(self, failure: Failure, refusal: Refusal = Refusal.TRANSIENT, delay: float = 0) -> None:
        super().__init__(failure.cause)
        self.failure = failure
        self.refusal = refusal
        self.delay = delay


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Start a loop for the requests.

    Only a task can be stopped at a deadline. A socket's timeout starts again with each byte that trickles in.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _status_of(error: Any) -> int:
    """Find the status that a gateway could no longer send, having begun its response."""
    codes = (str(error.get(key)) for key in ("code", "status", "status_code")) if isinstance(error, dict) else ()
    return next((int(code) for code in codes if code.isdecimal() and 400 <= int(code) < 600), 502)


def _however_escaped(character: str) -> str:
    """Give a pattern for a character of a key, as it is or as JSON, a URL or HTML may write it."""
    code = ord(character)
    in_hex = rf"\\+u{code:04x}|\\+x{code:02x}|%(25)*{code:02x}|&#x0*{code:x};"
    return rf"(?:\\*{re.escape(character)}|(?i:{in_hex})|&#0*{code};|{re.escape(html.escape(character))})"


class ChatServer:
    def __init__(self, api: ApiOptions, price: Callable[[int | None, int | None], float | None]) -> None:
        self._api = api
        self._price = price
        self._key = os.environ.get(api.key_env or "", "").strip()
        if not self._key and api.base_url == OPENAI_URL:
            variable = (
                f"${api.key_env}" if api.key_env else "api.key_env, or judge.key_env, to the variable that is set"
            )
            raise StopSweep(f"Set {variable} to your key, or the base_url to a server that needs none.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise StopSweep(f"${api.key_env} holds characters that no key has.")
        headers = {"Authorization": f"Bearer {self._key or 'none'}"}
        if api.base_url == OPENAI_URL:
            headers |= {name: os.environ[each] for name, each in _ACCOUNT_HEADERS.items() if os.environ.get(each)}
        url = str(api.base_url)
        proxy = proxy_for(url)
        self._route = f", through the proxy {proxy_name(proxy)}" if proxy else ""
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=api.concurrency)
        self._client = httpx2.AsyncClient(
            transport=transport(url, proxy, limits),
            headers=headers,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            event_hooks={"response": [self._refuse_moved]},
            trust_env=False,
            follow_redirects=True,  # which drops the key on the way to another server
        )

    def _redact(self, text: str) -> str:
        """Hide the key. Servers echo a key in their errors. A short stand-in such as "EMPTY" is no secret."""
        return re.sub("".join(map(_however_escaped, self._key)), "[key]", text) if len(self._key) >= 8 else text

    async def _refuse_moved(self, response: httpx2.Response) -> None:
        """Stop at a redirect that would turn the POST into a GET."""
        if response.status_code in (301, 302, 303):
            place = self._redact(response.headers.get("location", "another address"))
            cause = f"{self._api.base_url} redirects to {place} (HTTP {response.status_code}{self._route})"
            raise Unanswered(Failure(cause), Refusal.MOVED)

    def _exchange(self, body: Mapping[str, Any]) -> httpx2.Response:
        request = self._client.post(f"{self._api.base_url}/chat/completions", json=body)
        try:
            return asyncio.run_coroutine_threadsafe(
                asyncio.wait_for(request, self._api.timeout), _event_loop()
            ).result()
        except TimeoutError:
            raise Unanswered(
                Failure(f"no whole reply within api.timeout={self._api.timeout:g} s{self._route}", True)
            ) from None
        except httpx2.HTTPError as error:
            was_sent = not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            raise Unanswered(Failure(self._redact(describe(error)) + self._route, was_sent)) from None

    def _as_reply(self, status: int, headers: Mapping[str, str], text: str, cost: float | None) -> Reply:
        """Read an error that stands for a reply, and raise any other."""
        refusal = classify(status, text, delay := retry_after(headers, text))
        if refusal == Refusal.CUT_OFF:
            return Reply("", truncated=True, cost=cost)
        if refusal == Refusal.FILTER:
            return Reply("", filtered=True, cost=cost or self._price(0, 0))
        cause = f"HTTP {status}{self._route}: {' '.join(self._redact(text).split())[:300]}"
        raise Unanswered(Failure(cause, bool(cost) or status in _GATEWAY_GAVE_UP, cost), refusal, delay)

    def post(self, body: Mapping[str, Any]) -> Reply:
        """Raise Unanswered where no reply comes."""
        start = time.monotonic()
        response = self._exchange(body)
        answer = None
        seconds = time.monotonic() - start
        with suppress(ValueError, RecursionError):
            answer = json.loads(response.text)
        input_tokens, output_tokens = billed_tokens(answer)
        cost = self._price(input_tokens, output_tokens)
        if not response.is_success:
            reply = self._as_reply(response.status_code, response.headers, response.text, cost)
        else:
            try:
                reply = replace(read_completion(answer), cost=cost)
            except ValueError as fault:
                if not (error := error_in(answer)):
                    raise Unanswered(Failure(self._redact(str(fault)), True, cost)) from None
                reply = self._as_reply(_status_of(error), response.headers, json.dumps(error), cost)
        words = {"text": reply.text, "reasoning": reply.reasoning, **served_by(answer)}
        words = {name: self._redact(text) for name, text in words.items()}
        return replace(reply, **words, seconds=seconds, input_tokens=input_tokens, output_tokens=output_tokens)
