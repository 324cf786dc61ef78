"""Reads a chat completion, in the shapes that OpenAI-compatible servers give it."""

import json
import re
from contextlib import suppress
from typing import Any

from encoder_probe.store.replies import Reply

_CUT_OFF = re.compile(r"length|max_\w*tokens|context_window|incomplete")
_FILTERED = re.compile(r"filter|safety|recitation|prohibited|blocklist|sensitive|spii|guardrail|moderat|refusal")
_BROKEN = re.compile(r"error|abort|cancel|insufficient_system|time_?out")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")
# What the model wrote; and Azure's filter, which reports its own errors beside a sound reply.
_NOT_THE_SERVERS_ERRORS = re.compile(r"arguments|logprobs|\w*filter_results?")


def _count(usage: Any, *keys: str) -> int | None:
    for key in keys:
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            if (count := int(float(usage[key]))) >= 0:
                return count
    return None


def billed_tokens(body: Any) -> tuple[int | None, int | None]:
    """Count input and output. Some servers leave reasoning out of the completion's count, and bill it all the same."""
    usage = body.get("usage") or body.get("usageMetadata") if isinstance(body, dict) else None
    if not isinstance(usage, dict):
        return None, None
    prompt = _count(usage, "prompt_tokens", "input_tokens", "promptTokenCount") or None  # no request is empty
    output = _count(usage, "completion_tokens", "output_tokens", "candidatesTokenCount")
    total = _count(usage, "total_tokens", "totalTokenCount")
    if prompt is None and total and output is not None and total > output:
        prompt = total - output
    places = (usage, usage.get("completion_tokens_details"), usage.get("output_tokens_details"))
    reasoning = max(_count(place, "reasoning_tokens", "thoughtsTokenCount") or 0 for place in places)
    if reasoning > (output or 0) or "thoughtsTokenCount" in usage:
        output = (output or 0) + reasoning
    if prompt and total and total >= prompt:
        output = max(output or 0, total - prompt)
    return prompt, output


def _words(value: Any) -> str:
    """Join the text of a string, a part, or a list of parts."""
    if isinstance(value, list):
        return "".join(map(_words, value))
    if isinstance(value, dict):
        return next(filter(None, (_words(value.get(key)) for key in ("text", "thinking", "summary", "refusal"))), "")
    if not isinstance(value, str | None):
        raise TypeError
    return value or ""


def _is_thought(part: Any) -> bool:
    return isinstance(part, dict) and bool(part.get("thought") or re.search("think|reason", str(part.get("type"))))


def error_in(body: Any) -> Any:
    """Find the error that a body of status 200 reports, at any depth. None where it has none."""
    if isinstance(body, list):
        return next(filter(None, map(error_in, body)), None)
    if not isinstance(body, dict):
        return None
    for error in (body.get("error"), body.get("errors")):
        if any(error.values()) if isinstance(error, dict) else error:
            return error
    says_so = any(body.get(key) in ("error", "failed") for key in ("object", "type", "status"))
    if says_so or body.get("success") is False or body.get("status_code") not in (None, 0, 200):
        return body
    return error_in([value for key, value in body.items() if not _NOT_THE_SERVERS_ERRORS.fullmatch(key)])


def served_by(body: Any) -> dict[str, Any]:
    """Read who answered, as fields of a Reply."""
    fields = {"served_model": "model", "provider": "provider", "system_fingerprint": "system_fingerprint"}
    return {name: str(body.get(key) or "") for name, key in fields.items()} if isinstance(body, dict) else {}


def _called(message: Any) -> str:
    """Read the arguments of tool calls. We offer no tool, so a call is a gateway's way to keep to the schema."""
    calls = [each["function"] for each in message.get("tool_calls") or ()] or [message.get("function_call") or {}]
    texts = []
    for arguments in (call.get("arguments") or "" for call in calls):
        texts.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        with suppress(ValueError, TypeError, LookupError):  # LiteLLM has wrapped the answer so
            texts[-1] = json.dumps(json.loads(texts[-1])["values"])
    return "\n".join(text for text in dict.fromkeys(texts) if text.strip() not in ("", "{}"))


def read_completion(body: Any) -> Reply:
    """Read all but its cost. Raises ValueError where it holds no reply."""
    try:
        choice = body["choices"][0]
        finish = f"{choice.get('finish_reason')} {choice.get('native_finish_reason')}".lower()
        is_filtered, is_cut_off = bool(_FILTERED.search(finish)), bool(_CUT_OFF.search(finish))
        message = choice.get("message") or {} if is_filtered or is_cut_off else choice["message"]
        parts = content if isinstance(content := message.get("content"), list) else [content]
        written = _words([part for part in parts if not _is_thought(part)])
        called = _called(message)
        declined = _words(message.get("refusal"))
        thoughts = [*(message.get(key) for key in _REASONING_FIELDS), list(filter(_is_thought, parts))]
        reasoning = next(filter(None, map(_words, [*thoughts, called and written])), "")
    except (LookupError, TypeError, AttributeError):
        raise ValueError("the response was empty or not a chat completion") from None
    text = called or written or declined
    has_no_end = not text and (not choice.get("finish_reason") or "_call" in finish)
    if not is_filtered and (_BROKEN.search(finish) or error_in(body) or has_no_end):
        raise ValueError(f"the server broke off its reply ({choice.get('finish_reason')})")
    return Reply(text, is_cut_off, reasoning=reasoning, filtered=is_filtered, declined=bool(declined))
