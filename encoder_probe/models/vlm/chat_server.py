"""One request to a server of chat completions: its key, its time limit, and what comes back."""

import asyncio
import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import httpx2

from encoder_probe.errors import StopSweep, describe
from encoder_probe.models.vlm.backend import Failure, Reply
from encoder_probe.models.vlm.completions import billed_tokens, error_in, read_completion, served_by
from encoder_probe.models.vlm.options import OPENAI_URL, ApiOptions
from encoder_probe.models.vlm.refusals import Refusal, classify, retry_after

_CONNECT_SECONDS = 10
_GATEWAY_GAVE_UP = (408, 502, 504, 524)  # the model behind it may have answered, and billed
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class Unanswered(Exception):
    """No reply came; this is never the model's mistake. `delay` is the seconds that the server asks for."""

    def __init__(self, failure: Failure, refusal: Refusal = Refusal.TRANSIENT, delay: float = 0) -> None:
        super().__init__(failure.cause)
        self.failure, self.refusal, self.delay = failure, refusal, delay


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Only a task can be stopped at a deadline. A socket's timeout starts again with each byte that trickles in."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _status_of(error: Any) -> int:
    """Find the status that a gateway could no longer send, having begun its response."""
    codes = (str(error.get(key)) for key in ("code", "status", "status_code")) if isinstance(error, dict) else ()
    return next((int(code) for code in codes if code.isdecimal() and 400 <= int(code) < 600), 502)


class ChatServer:
    def __init__(self, api: ApiOptions, price: Callable[[int | None, int | None], float | None]) -> None:
        self._api, self._price = api, price
        self._key = os.environ.get(api.key_env or "", "").strip()
        if not self._key and api.base_url == OPENAI_URL:
            variable = f"${api.key_env}" if api.key_env else "judge.key_env to the variable that is set"
            raise StopSweep(f"Set {variable} to your key, or the base_url to a server that needs none.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise StopSweep(f"${api.key_env} holds characters that no key has.")
        headers = {"Authorization": f"Bearer {self._key or 'none'}"}
        if api.base_url == OPENAI_URL:
            headers |= {name: os.environ[each] for name, each in _ACCOUNT_HEADERS.items() if os.environ.get(each)}
        self._client = httpx2.AsyncClient(
            headers=headers,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=api.concurrency),
            follow_redirects=True,  # which drops the key on the way to another server
        )

    def _redact(self, text: str) -> str:
        """Servers echo a key in their errors. A short stand-in such as "EMPTY" is no secret."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _exchange(self, body: Mapping[str, Any]) -> httpx2.Response:
        request = self._client.post(f"{self._api.base_url}/chat/completions", json=body)
        try:
            return asyncio.run_coroutine_threadsafe(
                asyncio.wait_for(request, self._api.timeout), _event_loop()
            ).result()
        except TimeoutError:
            raise Unanswered(Failure(f"no whole reply within api.timeout={self._api.timeout:g} s", True)) from None
        except httpx2.HTTPError as error:
            was_sent = not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            raise Unanswered(Failure(self._redact(describe(error)), was_sent)) from None

    def _as_reply(self, status: int, headers: Mapping[str, str], text: str, cost: float | None) -> Reply:
        """Read an error that stands for a reply, and raise any other."""
        refusal = classify(status, text, delay := retry_after(headers, text))
        if refusal == Refusal.CUT_OFF:
            return Reply("", truncated=True, cost=cost)
        if refusal == Refusal.FILTER:
            return Reply("", filtered=True, cost=cost or self._price(0, 0))
        cause = f"HTTP {status}: {' '.join(self._redact(text).split())[:300]}"
        raise Unanswered(Failure(cause, bool(cost) or status in _GATEWAY_GAVE_UP, cost), refusal, delay)

    def post(self, body: Mapping[str, Any]) -> Reply:
        """Raises Unanswered where no reply comes."""
        start = time.monotonic()
        response, answer = self._exchange(body), None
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
                    raise Unanswered(Failure(str(fault), True, cost)) from None
                reply = self._as_reply(_status_of(error), response.headers, json.dumps(error), cost)
        words = {"text": reply.text, "reasoning": reply.reasoning, **served_by(answer)}
        words = {name: self._redact(text) for name, text in words.items()}
        return replace(reply, **words, seconds=seconds, input_tokens=input_tokens, output_tokens=output_tokens)
