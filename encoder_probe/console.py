"""The terminal. Markup is off, so that a name with brackets in it stays as it is."""

import sys

from rich.console import Console


def make_console(*, stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else 200
    )


def say(text: str = "", *, error: bool = False) -> None:
    """One unwrapped line, so that paths can be copied. Control characters from a model or server are dropped."""
    print(
        "".join(c for c in text if c.isprintable() or c == "\n"),
        file=sys.stderr if error else sys.stdout,
        flush=True,
    )
