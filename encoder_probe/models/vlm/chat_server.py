"""Sends one request to a chat completions server, with its key and time limit, and reads what comes back."""

import asyncio
import html
import json
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import httpx2

from encoder_probe.errors import StopSweep, describe
from encoder_probe.models.vlm.completions import billed_tokens, error_in, read_completion, served_by
from encoder_probe.models.vlm.options import OPENAI_URL, ApiOptions
from encoder_probe.models.vlm.refusals import Refusal, Unanswered, classify, retry_after
from encoder_probe.models.vlm.routes import proxy_for, proxy_name, transport
from encoder_probe.store.replies import Failure, Reply

_CONNECT_SECONDS = 10
_GATEWAY_GAVE_UP = (408, 502, 504, 524)  # the model behind it may have answered, and billed
_SHORTEST_KEY = 8  # a shorter one, such as "EMPTY", is a placeholder and no secret
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Start the event loop that runs the requests.

    Only an asyncio task can be stopped at a deadline. A socket's timeout starts again with each byte that trickles in.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _status_of(error: Any) -> int:
    """Read the HTTP status from an error's body. A gateway puts it there if it has already sent status 200."""
    if isinstance(error, dict):
        for key in ("code", "status", "status_code"):
            code = str(error.get(key))
            if code.isdecimal() and 400 <= int(code) < 600:
                return int(code)
    return 502


def _any_spelling(character: str) -> str:
    """Build a pattern that matches a character as it is, or as JSON, a URL or HTML may escape it."""
    code = ord(character)
    in_hex = rf"\\+u{code:04x}|\\+x{code:02x}|%(25)*{code:02x}|&#x0*{code:x};"
    return rf"(?:\\*{re.escape(character)}|(?i:{in_hex})|&#0*{code};|{re.escape(html.escape(character))})"


def _read_key(api: ApiOptions) -> str:
    """Read the key from the environment. It may be empty for any server but OpenAI's."""
    key = os.environ.get(api.key_env or "", "").strip()
    if not key and api.base_url == OPENAI_URL:
        variable = f"${api.key_env}" if api.key_env else "api.key_env, or judge.key_env, to the variable that is set"
        raise StopSweep(f"Set {variable} to your key, or the base_url to a server that needs none.")
    if not (key.isascii() and key.isprintable()):
        raise StopSweep(f"${api.key_env} holds characters that no key has.")
    return key


def _headers(api: ApiOptions, key: str) -> dict[str, str]:
    headers = {"Authorization": f"Bearer {key or 'none'}"}
    if api.base_url == OPENAI_URL:
        for header, variable in _ACCOUNT_HEADERS.items():
            if value := os.environ.get(variable):
                headers[header] = value
    return headers


def _json_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


class ChatServer:
    def __init__(self, api: ApiOptions, price: Callable[[int | None, int | None], float | None]) -> None:
        self._api = api
        self._price = price
        self._key = _read_key(api)
        url = str(api.base_url)
        proxy = proxy_for(url)
        self._route = f", through the proxy {proxy_name(proxy)}" if proxy else ""
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=api.concurrency)
        self._client = httpx2.AsyncClient(
            transport=transport(url, proxy, limits),
            headers=_headers(api, self._key),
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            event_hooks={"response": [self._refuse_moved]},
            trust_env=False,
            follow_redirects=True,  # which drops the key on the way to another server
        )

    def _redact(self, text: str) -> str:
        """Hide the key, which servers echo in their errors."""
        if len(self._key) < _SHORTEST_KEY:
            return text
        pattern = "".join(map(_any_spelling, self._key))
        return re.sub(pattern, "[key]", text)

    async def _refuse_moved(self, response: httpx2.Response) -> None:
        """Stop at a redirect that would turn the POST into a GET."""
        if response.status_code in (301, 302, 303):
            target = self._redact(response.headers.get("location", "another address"))
            cause = f"{self._api.base_url} redirects to {target} (HTTP {response.status_code}{self._route})"
            raise Unanswered(Failure(cause), Refusal.MOVED)

    def _exchange(self, body: Mapping[str, Any]) -> httpx2.Response:
        request = self._client.post(f"{self._api.base_url}/chat/completions", json=body)
        with_deadline = asyncio.wait_for(request, self._api.timeout)
        try:
            return asyncio.run_coroutine_threadsafe(with_deadline, _event_loop()).result()
        except TimeoutError:
            cause = f"no whole reply within api.timeout={self._api.timeout:g} s{self._route}"
            raise Unanswered(Failure(cause, may_be_billed=True)) from None
        except httpx2.HTTPError as error:
            cause = self._redact(describe(error)) + self._route
            was_sent = not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            raise Unanswered(Failure(cause, may_be_billed=was_sent)) from None

    def _reply_from_error(self, status: int, headers: Mapping[str, str], text: str, cost: float | None) -> Reply:
        """Some servers report a cut-off or filtered reply as an error. Return that reply, and raise any other error."""
        delay = retry_after(headers, text)
        refusal = classify(status, text, delay)
        if refusal == Refusal.CUT_OFF:
            return Reply("", truncated=True, cost=cost)
        if refusal == Refusal.FILTER:
            return Reply("", filtered=True, cost=cost or self._price(0, 0))
        one_line = " ".join(self._redact(text).split())
        cause = f"HTTP {status}{self._route}: {one_line[:300]}"
        may_be_billed = bool(cost) or status in _GATEWAY_GAVE_UP
        raise Unanswered(Failure(cause, may_be_billed, cost), refusal, delay)

    def _reply_from(self, response: httpx2.Response, parsed: Any, cost: float | None) -> Reply:
        if not response.is_success:
            return self._reply_from_error(response.status_code, response.headers, response.text, cost)
        try:
            return replace(read_completion(parsed), cost=cost)
        except ValueError as fault:
            if error := error_in(parsed):
                return self._reply_from_error(_status_of(error), response.headers, json.dumps(error), cost)
            raise Unanswered(Failure(self._redact(str(fault)), may_be_billed=True, cost=cost)) from None

    def post(self, body: Mapping[str, Any]) -> Reply:
        """Send the request once. Raise Unanswered if no reply comes."""
        start = time.monotonic()
        response = self._exchange(body)
        seconds = time.monotonic() - start
        parsed = _json_or_none(response.text)
        input_tokens, output_tokens = billed_tokens(parsed)
        reply = self._reply_from(response, parsed, self._price(input_tokens, output_tokens))
        texts = {"text": reply.text, "reasoning": reply.reasoning, **served_by(parsed)}
        texts = {field: self._redact(text) for field, text in texts.items()}
        return replace(reply, **texts, seconds=seconds, input_tokens=input_tokens, output_tokens=output_tokens)
