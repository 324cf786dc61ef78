"""A model's raw replies, as JSON Lines. The file only grows, and each line stands by itself."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from encoder_probe.store.study import Study, slug

Line = dict[str, Any]


def replies_folder(study: Study) -> Path:
    return study.out / f"{study.stage}-replies"


def replies_file(study: Study, label: str) -> Path:
    return replies_folder(study) / f"{slug(label)}.jsonl"


def failures_file(replies: Path) -> Path:
    """Requests that brought no reply, with what they cost."""
    return replies.with_suffix(".failures")


def bookings_file(replies: Path) -> Path:
    """Each request, from before it was sent. A reply or a failure settles it."""
    return replies.with_suffix(".requests")


def source_of(line: Line) -> str:
    """The model that was asked. Its row may have another label."""
    return line.get("source") or line["model"]


def read_lines(path: Path) -> list[Line]:
    """A line torn by a kill is passed over."""
    lines = []
    for raw in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            lines.append(json.loads(raw))
    return [line for line in lines if isinstance(line, dict) and isinstance(line.get("question"), str)]


def read_replies(path: Path) -> dict[str, Line]:
    """By question. A question's first reply stands."""
    lines: dict[str, Line] = {}
    for line in read_lines(path):
        lines.setdefault(line["question"], line)
    return lines


def all_replies(study: Study) -> dict[str, dict[str, Line]]:
    """By model, in the order of their names."""
    files = filter(None, map(read_replies, replies_folder(study).glob("*.jsonl")))
    return dict(sorted((next(iter(lines.values()))["model"], lines) for lines in files))


def append_reply(path: Path, line: Line) -> None:
    """Returns once the line is on disk. It is one write in append mode, so threads may share the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        is_torn = file.tell() > 0 and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" * is_torn + json.dumps(line).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
