"""The terminal. Markup is off, so that a name with brackets in it stays as it is."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:  # rich is imported where it is used, which keeps --help quick
    import pandas as pd
    from rich.console import Console
    from rich.progress import Progress

_LOG = logging.getLogger("encoder_probe")


def _console() -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)


def _printable(text: str, stream: TextIO) -> str:
    """Drop control characters, which a model or server may send, and escape what the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    printable = "".join(character for character in text if character.isprintable() or character == "\n")
    return printable.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "", *, error: bool = False) -> None:
    """Print one unwrapped line, so that paths can be copied."""
    stream = sys.stderr if error else sys.stdout
    print(_printable(text, stream), file=stream, flush=True)


def notice(text: str) -> None:
    """Tell the user of something that is no error. Unless a program routes it, logging writes it to standard error."""
    _LOG.warning("%s", _printable(text, sys.stderr))


@contextmanager
def plain_notices() -> Iterator[None]:
    """Write notices to standard error as they are, however a library has set logging up."""
    handler = logging.StreamHandler(sys.stderr)
    _LOG.addHandler(handler)
    _LOG.propagate = False
    try:
        yield
    finally:
        _LOG.propagate = True
        _LOG.removeHandler(handler)


def progress_bars() -> "Progress":
    """Make the bars. A task's description is markup, so escape any name in it."""
    from rich.progress import Progress

    console = _console()
    return Progress(console=console, disable=not console.is_terminal, transient=True, speed_estimate_period=300)


def show(value: object) -> str:
    """Format a table cell. Small numbers keep two significant digits; the unknown is a dash, never zero."""
    from pandas import isna

    if isna(value):
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2g}" if 1e-300 < abs(value) < 0.005 else f"{value:.3f}"
    return str(value)


def print_frame(frame: "pd.DataFrame") -> None:
    """Print it with its headings in words, and its `low` and `high` as one interval."""
    from rich import box
    from rich.table import Column, Table

    if frame.empty:
        return
    if {"low", "high"} <= set(frame):
        ends = zip(frame.low, frame.high, strict=True)
        spans = [f"{show(low)} to {show(high)}" if show(low) != "–" else "" for low, high in ends]
        frame = frame.assign(low=spans).drop(columns="high").rename(columns={"low": "95% interval"})
    columns = [Column(title.replace("_", " "), overflow="fold") for title in frame.columns]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    dash = "–" if _printable("–", sys.stdout) == "–" else "-"
    for row in frame.itertuples(index=False):
        cells = [show(cell).replace("–", dash) for cell in row]
        table.add_row(*(_printable(cell, sys.stdout) for cell in cells))
    _console().print(table)
