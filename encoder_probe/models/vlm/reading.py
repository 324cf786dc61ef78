"""What a saved reply says, and whether it is an answer at all."""

import json
import re
from collections.abc import Iterable
from typing import Any

from encoder_probe.models.vlm.reasoning import split
from encoder_probe.store.replies import Line

# Why a question has no score, by its variable in the cube.
UNSCORED = {
    "truncated": "cut off at the token limit",
    "filtered": "withheld by the provider's filter",
    "reasoning_only": "reasoning with no final text",
    "errored": "failed with an error",
}
SCHEMA_IGNORED = "schema_ignored"
# The tokens with which model families end a turn. Some servers leave them in the text.
_END_TOKEN = re.compile(
    r"<[|｜](im_end|end|eo[stm](_id|_token)?|return|user|end[_▁]?of[_▁]?(text|turn|sentence|message)(_token)?)[|｜]>"
    r"|<(end_of_(turn|utterance)|/s|eos|turn\||seed:eos)>|\[\|endofturn\|\]|\[e~\[",
    re.IGNORECASE,
)
_AT_THE_END = re.compile(rf"(\s*({_END_TOKEN.pattern}))+\s*\Z", re.IGNORECASE)


def final_text(line: Line) -> str:
    """Leave out the reasoning, and all from the end of the model's turn on."""
    return _END_TOKEN.split(split(_AT_THE_END.sub("", line["text"]))[1])[0]


def reasoning_of(line: Line) -> str:
    return "\n".join(filter(None, (line.get("reasoning"), split(line["text"])[0])))


def why_unscored(line: Line) -> str:
    """A key of UNSCORED, or nothing for the model's own finished answer."""
    if cause := next((name for name in ("filtered", "truncated") if line.get(name)), ""):
        return cause
    return "reasoning_only" if not final_text(line).strip() and reasoning_of(line).strip() else ""


def mode_of(line: Line) -> str:
    """text, constrained or options; or schema, where a server was sent one and may or may not have kept to it."""
    return line["settings"].get("generation.mode") or ("schema" if line.get("schema_sent") else "text")


def _breaks(schema: dict[str, Any], text: str) -> bool:
    """For our schemas, which are flat objects."""
    try:
        reply = json.loads(text)
    except (ValueError, RecursionError):
        return True
    if not isinstance(reply, dict) or reply.keys() != schema["properties"].keys():
        return True
    return any(
        reply[key] not in wanted["enum"] if "enum" in wanted else not isinstance(reply[key], int | float)
        for key, wanted in schema["properties"].items()
    )


def mode_of_row(replies: Iterable[tuple[Line, dict[str, Any] | None]]) -> str:
    """Tell how a row was answered, from its replies and their questions' schemas."""
    replies = list(replies)
    mode = mode_of(min((line for line, _ in replies), key=lambda line: line.get("filtered", False)))
    for line, schema in replies if mode == "schema" else ():
        is_answer = not (why_unscored(line) or line.get("declined")) and final_text(line).strip()
        if schema and is_answer and _breaks(schema, final_text(line)):
            return SCHEMA_IGNORED
    return mode
