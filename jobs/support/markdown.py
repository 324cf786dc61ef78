"""Prints a job's table in the form that the docs use."""

from collections.abc import Mapping, Sequence

import pandas as pd


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    """Print a table. A column that a row lacks stays blank."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for row in rows:
        values = (row.get(column, "") for column in columns)
        print("| " + " | ".join(f"{value:.3f}" if isinstance(value, float) else str(value) for value in values) + " |")
    print(flush=True)


def print_table(table: pd.DataFrame) -> None:
    print_rows(table.reset_index().to_dict("records"))
