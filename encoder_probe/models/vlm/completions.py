"""Reads a chat completion, in the shapes that OpenAI-compatible servers give it."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from encoder_probe.store.replies import Reply

_CUT_OFF = re.compile(r"length|max_\w*tokens|context_window|incomplete")
_FILTERED = re.compile(r"filter|safety|recitation|prohibited|blocklist|sensitive|spii|guardrail|moderat|refusal")
_BROKEN = re.compile(r"error|abort|cancel|insufficient_system|time_?out")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")
# An error under these keys is not the server's: the model wrote it, or Azure's filter reports it beside a sound reply.
_NOT_THE_SERVERS_ERRORS = re.compile(r"arguments|logprobs|\w*filter_results?")


def _count(usage: Any, *keys: str) -> int | None:
    for key in keys:
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            if (count := int(float(usage[key]))) >= 0:
                return count
    return None


def billed_tokens(body: Any) -> tuple[int | None, int | None]:
    """Count the input and the output tokens. Either is None if the body does not say."""
    if not isinstance(body, dict):
        return None, None
    usage = body.get("usage") or body.get("usageMetadata")
    if not isinstance(usage, dict):
        return None, None
    prompt = _count(usage, "prompt_tokens", "input_tokens", "promptTokenCount") or None  # no request is empty
    output = _count(usage, "completion_tokens", "output_tokens", "candidatesTokenCount")
    total = _count(usage, "total_tokens", "totalTokenCount")
    if prompt is None and total and output is not None and total > output:
        prompt = total - output
    # Some servers leave reasoning out of the output's count, and bill it all the same.
    sections = (usage, usage.get("completion_tokens_details"), usage.get("output_tokens_details"))
    reasoning = max(_count(section, "reasoning_tokens", "thoughtsTokenCount") or 0 for section in sections)
    if reasoning > (output or 0) or "thoughtsTokenCount" in usage:
        output = (output or 0) + reasoning
    if prompt and total and total >= prompt:
        output = max(output or 0, total - prompt)
    return prompt, output


def _text_of(value: Any) -> str:
    """Read the text of a string, a message's part, or a list of parts."""
    if isinstance(value, list):
        return "".join(map(_text_of, value))
    if isinstance(value, dict):
        return _first_text(value.get(key) for key in ("text", "thinking", "summary", "refusal"))
    if not isinstance(value, str | None):
        raise TypeError
    return value or ""


def _first_text(values: Iterable[Any]) -> str:
    for value in values:
        if text := _text_of(value):
            return text
    return ""


def _is_thought(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    return bool(part.get("thought") or re.search("think|reason", str(part.get("type"))))


def _says_it_failed(body: dict[str, Any]) -> bool:
    if any(body.get(key) in ("error", "failed") for key in ("object", "type", "status")):
        return True
    return body.get("success") is False or body.get("status_code") not in (None, 0, 200)


def error_in(body: Any) -> Any:
    """Find the error that a body of status 200 reports, at any depth. Return None if it has none."""
    if isinstance(body, list):
        for item in body:
            if error := error_in(item):
                return error
        return None
    if not isinstance(body, dict):
        return None
    for error in (body.get("error"), body.get("errors")):
        is_filled_in = any(error.values()) if isinstance(error, dict) else bool(error)
        if is_filled_in:
            return error
    if _says_it_failed(body):
        return body
    return error_in([value for key, value in body.items() if not _NOT_THE_SERVERS_ERRORS.fullmatch(key)])


def served_by(body: Any) -> dict[str, Any]:
    """Read who answered, as fields of a Reply."""
    if not isinstance(body, dict):
        return {}
    keys = {"served_model": "model", "provider": "provider", "system_fingerprint": "system_fingerprint"}
    return {field: str(body.get(key) or "") for field, key in keys.items()}


def _arguments_text(call: Any) -> str:
    arguments = call.get("arguments") or ""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    with suppress(ValueError, TypeError, LookupError):  # LiteLLM has been seen to wrap the answer in "values"
        return json.dumps(json.loads(text)["values"])
    return text


def _tool_call_text(message: Any) -> str:
    """Read the arguments of tool calls. We offer no tool, so a call is a gateway's way to keep to the schema."""
    if tool_calls := message.get("tool_calls"):
        calls = [tool_call["function"] for tool_call in tool_calls]
    else:
        calls = [message.get("function_call") or {}]
    distinct_texts = dict.fromkeys(_arguments_text(call) for call in calls)
    return "\n".join(text for text in distinct_texts if text.strip() not in ("", "{}"))


def _read_message(message: Any) -> Reply:
    """Read a message's answer and reasoning, and whether the model declined."""
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    written = _text_of([part for part in parts if not _is_thought(part)])
    tool_call = _tool_call_text(message)
    refusal = _text_of(message.get("refusal"))
    thoughts = [message.get(field) for field in _REASONING_FIELDS]
    thoughts.append([part for part in parts if _is_thought(part)])
    if tool_call:  # it is the answer, so any text beside it is reasoning
        thoughts.append(written)
    return Reply(tool_call or written or refusal, reasoning=_first_text(thoughts), declined=bool(refusal))


def read_completion(body: Any) -> Reply:
    """Read everything but the cost. Raise ValueError if the body holds no reply."""
    try:
        choice = body["choices"][0]
        finish_reason = choice.get("finish_reason")
        reasons = f"{finish_reason} {choice.get('native_finish_reason')}".lower()
        is_filtered = bool(_FILTERED.search(reasons))
        is_cut_off = bool(_CUT_OFF.search(reasons))
        may_lack_message = is_filtered or is_cut_off
        reply = _read_message((choice.get("message") or {}) if may_lack_message else choice["message"])
    except (LookupError, TypeError, AttributeError):
        raise ValueError("the response was empty or not a chat completion") from None
    is_unfinished = not reply.text and (not finish_reason or "_call" in reasons)
    if not is_filtered and (_BROKEN.search(reasons) or error_in(body) or is_unfinished):
        raise ValueError(f"the server broke off its reply ({finish_reason})")
    return replace(reply, truncated=is_cut_off, filtered=is_filtered)
