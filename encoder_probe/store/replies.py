"""A VLM's raw replies, as JSON Lines. A file only grows, and each line stands by itself."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from encoder_probe.errors import ProbeError
from encoder_probe.store import upgrade
from encoder_probe.store.files import read_json, write_json
from encoder_probe.store.study import Store, slug

WANTED = ".wanted.json"
_SERVED = ("served_model", "provider", "system_fingerprint")


@dataclass(frozen=True)
class Reply:
    """One reply. A backend fills in what came back, and the Asker the rest. None means unknown."""

    text: str  # as it came, with any reasoning that the model wrote into it
    truncated: bool = False
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None  # reasoning included
    cost: float | None = None
    schema_sent: bool = False
    reasoning: str = ""  # what a server sent apart from the text
    filtered: bool = False
    temperature: float | None = None  # as it was sent to a server
    log_probabilities: dict[str, float] | None = None  # of the options, under generation.mode=options
    declined: bool = False  # the server sent it in its field for refusals, to which no schema applies
    request: str = ""  # its booking under the spending cap
    # As the server names them.
    served_model: str = ""
    provider: str = ""
    system_fingerprint: str = ""
    # What was asked, and of which row.
    question: str = ""
    asked_sha256: str = ""  # of the image and the prompt
    model: str = ""  # the row's label
    source: str = ""  # the model's name
    settings: dict[str, Any] = field(default_factory=dict)  # those that shape a reply, by their keys
    identity: dict[str, str] = field(default_factory=dict)  # a local model's revision and precision
    account: dict[str, Any] | None = None  # the settings that say who paid
    closed: str = ""  # why its row can take no further replies, if so

    @property
    def mode(self) -> str:
        """Give text, constrained or options; or schema, if a server was sent one, which it need not have kept to."""
        if mode := self.settings.get("generation.mode"):
            return mode
        return "schema" if self.schema_sent else "text"


@dataclass(frozen=True)
class Failure:
    """A request that brought no reply."""

    cause: str
    may_be_billed: bool = False
    cost: float | None = None
    request: str = ""
    question: str = ""


Replies = Mapping[str, Reply]  # by question
_Line = TypeVar("_Line", Reply, Failure)


@dataclass(frozen=True)
class Wanted:
    """What the latest command asked of a model."""

    selection: dict[str, Any] = field(default_factory=dict)  # the settings that chose the questions
    ids: list[str] | None = None  # of the questions, where they are fixed
    trained_on: Sequence[str] = ()  # the groups of questions that it is not scored on
    earlier: Sequence[dict[str, Any]] = ()  # earlier commands' selections, whose replies the row has too

    @classmethod
    def read(cls, store: Store, label: str) -> "Wanted":
        stored = read_json(store.file(label, WANTED))
        return cls(**stored) if stored else cls(ids=[])

    def save(self, store: Store, label: str) -> None:
        before = Wanted.read(store, label)
        selections = [*before.earlier, before.selection] if replies_of(store, label) else []
        earlier = {json.dumps(selection): selection for selection in selections}  # each of them once
        earlier.pop(json.dumps(self.selection), None)
        write_json(store.file(label, WANTED), vars(self) | {"earlier": list(earlier.values())})


def replies_file(store: Store, label: str, kind: str = "replies") -> Path:
    return store.folder(kind) / f"{slug(label)}.jsonl"


def failures_file(replies: Path) -> Path:
    """Give the file of the requests that brought no reply, with what they cost."""
    return replies.with_suffix(".failures")


def bookings_file(replies: Path) -> Path:
    """Give the file in which each request is booked before it is sent. A reply or a failure settles the booking."""
    return replies.with_suffix(".requests")


def read_lines(path: Path) -> list[dict[str, Any]]:
    """Read the lines as they were written. A line that was cut off by a kill is skipped."""
    if not path.exists():
        return []
    lines = []
    for raw in path.read_bytes().splitlines():
        with suppress(ValueError):
            lines.append(json.loads(raw))
    return [line for line in lines if isinstance(line, dict) and isinstance(line.get("question"), str)]


def append_line(path: Path, line: Mapping[str, Any]) -> None:
    """Append a line, and return once it is on disk. It is one write in append mode, so threads may share a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        content = json.dumps(line).encode() + b"\n"
        size = file.tell()
        if size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n":  # the last line was cut off
            content = b"\n" + content
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _typed(kind: type[_Line], lines: Iterable[dict[str, Any]]) -> list[_Line]:
    """Make a Reply or a Failure of each line, ignoring keys that it does not know."""
    names = {known.name for known in fields(kind)}
    typed = []
    for line in lines:
        values = {key: value for key, value in line.items() if key in names}
        typed.append(kind(**values))
    return typed


def every_reply(path: Path) -> list[Reply]:
    return _typed(Reply, map(upgrade.reply, read_lines(path)))


def read_failures(replies: Path) -> list[Failure]:
    return _typed(Failure, read_lines(failures_file(replies)))


def read_replies(path: Path) -> dict[str, Reply]:
    """Read the replies by question. Of several to one question, the first counts."""
    replies: dict[str, Reply] = {}
    for reply in every_reply(path):
        replies.setdefault(reply.question, reply)
    return replies


def replies_of(store: Store, label: str, kind: str = "replies") -> dict[str, Reply]:
    return read_replies(replies_file(store, label, kind))


def first_of(replies: Replies) -> Reply | None:
    return next(iter(replies.values()), None)


def all_replies(store: Store) -> dict[str, dict[str, Reply]]:
    """Read every row's replies, in the order of the rows' labels."""
    by_label = {}
    for path in store.folder("replies").glob("*.jsonl"):
        replies = read_replies(path)
        if first := first_of(replies):
            by_label[first.model] = replies
    return dict(sorted(by_label.items()))


def first_served(replies: Iterable[Reply]) -> Reply | None:
    """Find the first reply in which a server names its model, which need not be the one that was asked for."""
    return next((reply for reply in replies if reply.served_model), None)


def served_facts(replies: Sequence[Reply]) -> dict[str, str]:
    """List all that a server named in a row's replies, for the cube."""
    facts = {}
    for key in _SERVED:
        values = {getattr(reply, key) for reply in replies}
        facts[key] = ", ".join(sorted(value for value in values if value))
    return facts


def check_served_once(reply: Reply | None, path: Path) -> None:
    """Refuse a model that another row beside `path` has got from the same server, under another name."""
    if reply is None or not reply.served_model:
        return
    for other_path in path.parent.glob("*.jsonl"):
        if other_path == path:
            continue
        other = first_served(every_reply(other_path))
        if other is None or other.served_model != reply.served_model or other.source == reply.source:
            continue
        if other.settings["api.base_url"] == reply.settings["api.base_url"]:
            raise ProbeError(
                f"{reply.model} and {other.model} are one model: the server answers both with "
                f"{reply.served_model}. It may ignore the name that it is asked for. Keep one of the two."
            )
