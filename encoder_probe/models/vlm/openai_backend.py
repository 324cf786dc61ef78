"""`openai:MODEL`: any endpoint that speaks OpenAI's chat completions."""

import base64
import json
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent import futures
from email.utils import parsedate_to_datetime
from typing import Any

import openai
import tenacity

from encoder_probe.errors import ProbeError, StopSweep, describe
from encoder_probe.models.vlm.backend import Reply, Save
from encoder_probe.models.vlm.budget import Budget
from encoder_probe.models.vlm.options import OPENAI_URL, AskOptions
from encoder_probe.stimuli.question import Question

_BACKOFF_SECONDS, _LONGEST_BACKOFF = 0.5, 30
_LONGEST_RETRY_AFTER = 600
_FAILURES_IN_A_ROW = 16  # then the server is taken to be down
_DRAIN_SECONDS = 20


class _Unanswered(Exception):
    """No reply came; this is never the model's mistake."""

    def __init__(self, cause: str, *, retry: bool = True) -> None:
        super().__init__(cause)
        self.retry = retry


class _BadRequest(_Unanswered):
    pass


def retry_after(headers: Any) -> float:
    """Seconds, from a number or an HTTP date; 0 where the server gave none."""
    value = headers.get("retry-after", "")
    try:
        return max(0, float(value))
    except ValueError:
        try:
            return max(0, parsedate_to_datetime(value).timestamp() - time.time())
        except ValueError:
            return 0


def _count(usage: Any, key: str) -> int | None:
    value = usage.get(key) if isinstance(usage, dict) else None
    return value if isinstance(value, int) and value >= 0 else None


class OpenAiBackend:
    def __init__(self, model: str, options: AskOptions, earlier_costs: Sequence[float | None] = ()) -> None:
        self.identity: dict[str, str] = {}
        self._model, self._options, self._api = model, options, options.api
        self._key = os.environ.get(self._api.key_env, "").strip()
        if not self._key and self._api.base_url == OPENAI_URL:
            raise StopSweep(f"Set ${self._api.key_env} to your key, or api.base_url to a server that needs none.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise StopSweep(f"${self._api.key_env} holds characters that no key has.")
        self._client = openai.OpenAI(
            api_key=self._key or "none", base_url=self._api.base_url, timeout=self._api.timeout, max_retries=0
        )
        self._budget = Budget(self._api, list(earlier_costs))
        # None until the server has shown whether it takes a schema.
        self._takes_schema = {"auto": None, "always": True, "never": False}[self._api.send_schema]
        self._paused_until = 0.0
        self._width = 1  # of requests at once

    def _redact(self, text: str) -> str:
        """Servers echo a key in their errors. A short stand-in such as "EMPTY" is no secret."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _body(self, question: Question, with_schema: bool) -> dict[str, Any]:
        content: Any = question.prompt
        if question.image:
            url = "data:image/png;base64," + base64.b64encode(question.png()).decode()
            content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question.prompt}]
        schema = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": question.schema}}
        optional = {
            "temperature": self._options.generation.temperature,
            "max_completion_tokens"
            if self._api.base_url == OPENAI_URL
            else "max_tokens": self._options.generation.max_tokens,
            "response_format": schema if with_schema else None,
        }
        fixed = {"model": self._model, "messages": [{"role": "user", "content": content}]}
        return self._api.extra_body | {key: value for key, value in optional.items() if value is not None} | fixed

    def _refusal(self, error: openai.APIStatusError) -> Exception:
        status, text = error.status_code, " ".join(self._redact(error.response.text).split())[:300]
        said, lower = f"HTTP {status}: {text}", text.lower()
        if status == 401 or (status == 400 and "api key" in lower.replace("_", " ")):
            return StopSweep(f"{self._api.base_url} refused the key in ${self._api.key_env} (HTTP {status}).")
        if status == 402 or "insufficient_quota" in lower:
            return StopSweep(f"The account has no credit left ({said}).")
        if status == 403:
            return ProbeError(f"The key in ${self._api.key_env} may not use {self._model} ({said}).")
        unknown = ("not found", "not_found", "not exist", "invalid model", "not a valid model", "unknown model")
        if status == 404 or (status in (400, 422) and "model" in lower and any(words in lower for words in unknown)):
            return ProbeError(f"{self._api.base_url} does not know the model {self._model} ({said}).")
        if status in (400, 422, 501) or (status == 500 and "response_format" in lower):
            return _BadRequest(said, retry=False)
        wait = retry_after(error.response.headers)
        if wait > _LONGEST_RETRY_AFTER:
            return ProbeError(f"The server asks for a pause of {wait:.0f} s ({said}). Run again later.")
        self._paused_until = max(self._paused_until, time.monotonic() + wait)  # for every thread
        return _Unanswered(said, retry=status in (408, 409, 429) or status >= 500)

    def _post(self, question: Question, with_schema: bool) -> Reply:
        body, start = self._body(question, with_schema), time.monotonic()
        try:
            # The typed call checks every field in Python, which would cap the rate of requests.
            raw = self._client.post("/chat/completions", body=body, cast_to=str)
        except openai.APIStatusError as error:
            raise self._refusal(error) from None
        except openai.APIError as error:
            raise _Unanswered(self._redact(describe(error))) from None
        seconds = time.monotonic() - start
        try:
            answer = json.loads(raw)
            choice = answer["choices"][0]
            message, finish = choice["message"], choice.get("finish_reason")
            text = message["content"] or message.get("refusal") or ""
            if isinstance(text, list):
                text = "".join(part.get("text", "") for part in text)
            if finish == "error" or not isinstance(text, str):
                raise ValueError
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _Unanswered("the response was empty or not a chat completion") from None
        tokens = [_count(answer.get("usage"), key) for key in ("prompt_tokens", "completion_tokens")]
        cost = self._budget.price(*tokens)
        return Reply(self._redact(text), finish == "length", seconds, tokens[0], tokens[1], cost, with_schema)

    def _attempt(self, question: Question, stop: threading.Event) -> Reply:
        while (pause := self._paused_until - time.monotonic()) > 0 and not stop.wait(pause):
            pass
        if stop.is_set():
            raise _Unanswered("the run was stopped", retry=False)
        if question.schema is None or self._takes_schema is not None:
            return self._post(question, bool(question.schema and self._takes_schema))
        try:
            reply = self._post(question, True)
        except _BadRequest:
            reply = self._post(question, False)
        self._takes_schema = reply.schema_sent
        return reply

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        """The very first request goes alone, which finds a wrong key, the cost, and whether a schema is taken."""
        stop = threading.Event()
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, _Unanswered) and error.retry),
            stop=tenacity.stop_after_attempt(1 + self._api.retries),
            wait=tenacity.wait_exponential(_BACKOFF_SECONDS, _LONGEST_BACKOFF)
            + tenacity.wait_random(0, _BACKOFF_SECONDS),
            sleep=stop.wait,  # type: ignore[arg-type]
            reraise=True,
        )

        def work(question: Question) -> None:
            reply = retrying(self._attempt, question, stop)
            self._budget.costs.append(reply.cost)
            save(question, reply)

        pool, waiting, left = futures.ThreadPoolExecutor(self._api.concurrency), deque(questions), len(questions)
        running: set[futures.Future[None]] = set()
        in_a_row, last_failure = 0, ""
        try:
            while (waiting or running) and in_a_row < _FAILURES_IN_A_ROW:
                while waiting and len(running) < self._width and not self._budget.refusal(len(running) + 1):
                    running.add(pool.submit(work, waiting.popleft()))
                if not running:
                    raise ProbeError(f"{self._budget.refusal(1)}; {left} questions are left.")
                ended, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                self._width = self._api.concurrency
                for request in ended:
                    try:
                        request.result()
                        left, in_a_row = left - 1, 0
                    except _Unanswered as failure:
                        in_a_row, last_failure = in_a_row + 1, str(failure)
        finally:
            # Requests under way are paid for, so their replies get time to be saved.
            stop.set()
            futures.wait(running, _DRAIN_SECONDS)
        if left:
            raise ProbeError(
                f"{left} questions are unanswered, and not scored (last cause: {last_failure}). "
                "The same command asks them again."
            )
