"""Prints a job's table in the form that the docs use."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd


def _text(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _print_line(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cells) + " |")


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    """Print a table. A column that a row lacks stays blank."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    _print_line(columns)
    print("|---" * len(columns) + "|")
    for row in rows:
        _print_line(_text(row.get(column, "")) for column in columns)
    print(flush=True)


def print_table(table: pd.DataFrame) -> None:
    print_rows(table.reset_index().to_dict("records"))
