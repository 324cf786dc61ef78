"""What a saved reply says, apart from its reasoning, and whether it is an answer at all."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from encoder_probe.store.replies import Reply

# The marks with which each model family opens and closes its reasoning.
MARKS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "◁think▷": "◁/think▷",
    "[THINK]": "[/THINK]",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
_OPENING = re.compile("|".join(map(re.escape, MARKS)), re.IGNORECASE)
_CLOSING = re.compile("|".join(map(re.escape, MARKS.values())), re.IGNORECASE)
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
_TRAILING_END_TOKENS = re.compile(rf"(\s*({_END_TOKEN.pattern}))+\s*\Z", re.IGNORECASE)


def _as_lines(texts: Iterable[str]) -> str:
    return "\n".join(text for text in texts if text)


def split(text: str) -> tuple[str, str]:
    """Split a reply into its reasoning and its final text.

    A block of reasoning may lack its opening mark, since a chat template can supply that.
    """
    if not (_OPENING.search(text) or _CLOSING.search(text)):
        return "", text
    thoughts = []
    between_blocks = []
    *closed_pieces, last_piece = _CLOSING.split(text)
    for piece in closed_pieces:
        if _OPENING.search(piece):
            before, *inside = _OPENING.split(piece)
            between_blocks.append(before)
            thoughts += inside
        else:
            thoughts.append(piece)
    after_blocks, *unclosed_thoughts = _OPENING.split(last_piece)
    if answer := after_blocks.strip():
        thoughts += between_blocks  # they were drafts
    else:
        answer = "".join(between_blocks).strip()
    thoughts += unclosed_thoughts
    if wrapped := _ANSWER.fullmatch(answer):
        answer = wrapped[1].strip()
    return _as_lines(thought.strip() for thought in thoughts), answer


def open_mark(prompt: str) -> str:
    """Find the mark with which a chat template has begun the model's reasoning. Return "" if there is none."""
    return next((mark for mark in MARKS if prompt.rstrip().endswith(mark)), "")


def is_mark(token: str) -> bool:
    """Tell whether a special token is a mark of reasoning, or a part of one."""
    return len(token) > 3 and any(token in mark for mark in (*MARKS, *MARKS.values()))


def final_text(reply: Reply) -> str:
    """Return the reply without its reasoning, and without anything that follows the end of the model's turn."""
    text = _TRAILING_END_TOKENS.sub("", reply.text)
    _, answer = split(text)
    return _END_TOKEN.split(answer)[0]


def reasoning_of(reply: Reply) -> str:
    reasoning_in_text, _ = split(reply.text)
    return _as_lines([reply.reasoning, reasoning_in_text])


def why_unscored(reply: Reply) -> str:
    """Return a key of UNSCORED, or "" if the reply is the model's own finished answer."""
    if reply.filtered:
        return "filtered"
    if reply.truncated:
        return "truncated"
    if not final_text(reply).strip() and reasoning_of(reply).strip():
        return "reasoning_only"
    return ""


def _fits_field(value: object, field: dict[str, Any]) -> bool:
    """Each field of our schemas is a choice or a number."""
    if "enum" in field:
        return value in field["enum"]
    return isinstance(value, int | float)


def _fits_schema(text: str, schema: dict[str, Any]) -> bool:
    """Check the text against one of our schemas, which are flat objects."""
    try:
        answer = json.loads(text)
    except (ValueError, RecursionError):
        return False
    if not isinstance(answer, dict) or answer.keys() != schema["properties"].keys():
        return False
    return all(_fits_field(answer[key], field) for key, field in schema["properties"].items())


def _is_answer(reply: Reply) -> bool:
    return not why_unscored(reply) and not reply.declined and bool(final_text(reply).strip())


def mode_of_row(asked: Sequence[tuple[Reply, dict[str, Any] | None]]) -> str:
    """Tell how a row was answered, from its replies and their questions' schemas."""
    replies = [reply for reply, _ in asked]
    unfiltered = [reply for reply in replies if not reply.filtered]
    mode = (unfiltered or replies)[0].mode
    if mode == "schema":
        for reply, schema in asked:
            if schema and _is_answer(reply) and not _fits_schema(final_text(reply), schema):
                return SCHEMA_IGNORED
    return mode
