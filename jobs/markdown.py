"""Prints a job's table in the form that the docs use."""

import pandas as pd


def print_table(table: pd.DataFrame) -> None:
    flat = table.reset_index()
    print("| " + " | ".join(flat.columns) + " |\n" + "|---" * len(flat.columns) + "|")
    for row in flat.itertuples(index=False):
        print("| " + " | ".join(f"{value:.3f}" if isinstance(value, float) else str(value) for value in row) + " |")
    print()
