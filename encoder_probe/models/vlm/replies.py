"""A model's raw replies, as JSON Lines. The file only grows, and each line stands by itself."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from encoder_probe.stimuli.question import Question, Reply, Save
from encoder_probe.store.study import Study, slug

Line = dict[str, Any]


def replies_folder(study: Study) -> Path:
    return study.out / f"{study.stage}-replies"


def replies_file(study: Study, label: str) -> Path:
    return replies_folder(study) / f"{slug(label)}.jsonl"


def read_replies(path: Path) -> dict[str, Line]:
    """By question. A line torn by a kill is passed over, and a question's first reply stands."""
    lines: dict[str, Line] = {}
    for raw in path.read_bytes().splitlines() if path.exists() else ():
        try:
            line = json.loads(raw)
            lines.setdefault(line["question"], line)
        except (ValueError, KeyError, TypeError):
            continue
    return lines


def all_replies(study: Study) -> dict[str, dict[str, Line]]:
    """By model, in the order of their names."""
    files = filter(None, map(read_replies, replies_folder(study).glob("*.jsonl")))
    return dict(sorted((next(iter(lines.values()))["model"], lines) for lines in files))


@contextmanager
def appending(path: Path, shared: Line) -> Iterator[Save]:
    """Gives a function, safe in threads, that returns once the reply is on disk. `shared` goes into every line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = threading.Lock()
    with path.open("a+b") as file:
        if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
            file.write(b"\n")

        def save(question: Question, reply: Reply) -> None:
            line = json.dumps({"question": question.id, **asdict(reply), **shared}).encode() + b"\n"
            with lock:
                file.write(line)
                file.flush()
            os.fsync(file.fileno())

        yield save
