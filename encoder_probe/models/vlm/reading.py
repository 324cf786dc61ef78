"""What a saved reply says, apart from its reasoning, and whether it is an answer at all."""

import json
import re
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from encoder_probe.store.replies import Reply

# The opening and the closing mark of each model family.
MARKS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "◁think▷": "◁/think▷",
    "[THINK]": "[/THINK]",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
_OPENING, _CLOSING = (re.compile("|".join(map(re.escape, marks)), re.IGNORECASE) for marks in (MARKS, MARKS.values()))
_ANSWER = re.compile(
    r"(?:<answer>|<\|begin_of_solution\|>)(.*?)(?:</answer>|<\|end_of_solution\|>)", re.IGNORECASE | re.DOTALL
)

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


def split(text: str) -> tuple[str, str]:
    """Separate the reasoning, and the final text.

    A block may lack its opening mark, which a chat template can supply.
    """
    if not (_OPENING.search(text) or _CLOSING.search(text)):
        return "", text
    thoughts, final = [], []
    *closed, rest = _CLOSING.split(text)
    for piece in closed:
        before, *inside = _OPENING.split(piece) if _OPENING.search(piece) else ("", piece)
        final.append(before)
        thoughts += inside
    after, *unclosed = _OPENING.split(rest)
    answer = after.strip() or "".join(final).strip()
    thoughts += [*(final if after.strip() else ()), *unclosed]
    wrapped = _ANSWER.fullmatch(answer)
    return "\n".join(filter(None, map(str.strip, thoughts))), wrapped[1].strip() if wrapped else answer


def open_mark(prompt: str) -> str:
    """Find the mark with which a chat template has begun the model's reasoning, if it has."""
    return next((mark for mark in MARKS if prompt.rstrip().endswith(mark)), "")


def is_mark(token: str) -> bool:
    return len(token) > 3 and any(token in mark for pair in MARKS.items() for mark in pair)


def final_text(reply: Reply) -> str:
    """Leave out the reasoning, and all from the end of the model's turn on."""
    return _END_TOKEN.split(split(_AT_THE_END.sub("", reply.text))[1])[0]


def reasoning_of(reply: Reply) -> str:
    return "\n".join(filter(None, (reply.reasoning, split(reply.text)[0])))


def why_unscored(reply: Reply) -> str:
    """Give a key of UNSCORED, or nothing for the model's own finished answer."""
    if cause := next((name for name in ("filtered", "truncated") if getattr(reply, name)), ""):
        return cause
    return "reasoning_only" if not final_text(reply).strip() and reasoning_of(reply).strip() else ""


def _breaks(schema: dict[str, Any], text: str) -> bool:
    """Tell whether the text breaks one of our schemas, which are flat objects."""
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


def mode_of_row(asked: Sequence[tuple[Reply, dict[str, Any] | None]]) -> str:
    """Tell how a row was answered, from its replies and their questions' schemas."""
    mode = min((reply for reply, _ in asked), key=attrgetter("filtered")).mode
    for reply, schema in asked if mode == "schema" else ():
        is_answer = not (why_unscored(reply) or reply.declined) and final_text(reply).strip()
        if schema and is_answer and _breaks(schema, final_text(reply)):
            return SCHEMA_IGNORED
    return mode
