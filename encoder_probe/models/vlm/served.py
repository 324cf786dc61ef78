"""The model that a server says has answered, which need not be the one that was asked for."""

from collections.abc import Iterable
from pathlib import Path

from encoder_probe.errors import ProbeError
from encoder_probe.store.replies import Line, read_lines, source_of

SERVED = ("served_model", "provider", "system_fingerprint")


def first_served(lines: Iterable[Line]) -> Line:
    """Find the first reply that names its model, or else nothing."""
    return next((line for line in lines if line.get("served_model")), {})


def served_facts(lines: Iterable[Line]) -> dict[str, str]:
    """List all that a row's replies name, for the cube."""
    lines = list(lines)
    return {key: ", ".join(sorted({line.get(key) or "" for line in lines} - {""})) for key in SERVED}


def check_not_mixed(first: Line, line: Line) -> None:
    if first and line["served_model"] not in ("", first["served_model"]):
        raise ProbeError(
            f"The server now answers with {line['served_model']}, and this row's replies are from "
            f"{first['served_model']}. Ask for one exact model, or choose another label."
        )


def check_no_twin(line: Line, replies: Path) -> None:
    """Refuse a model that another row beside `replies` has got from the same server, under another name."""
    if not line.get("served_model"):
        return
    for other in (first_served(read_lines(path)) for path in replies.parent.glob("*.jsonl") if path != replies):
        is_one_model = other.get("served_model") == line["served_model"]
        is_one_server = is_one_model and other["settings"]["api.base_url"] == line["settings"]["api.base_url"]
        if is_one_server and source_of(other) != source_of(line):
            raise ProbeError(
                f"{line['model']} and {other['model']} are one model: the server answers both with "
                f"{line['served_model']}. It may ignore the name that it is asked for. Keep one of the two."
            )
