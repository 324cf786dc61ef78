"""Tells whether the card's scores, on drawn stimuli, predict how well encoders search a catalogue by colour.

python -m jobs.predict_search CARD_STUDY SEARCH_STUDY
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from encoder_probe import report
from encoder_probe.scores.stats import rank_correlation
from encoder_probe.wording import with_interval
from jobs.support.markdown import print_rows, print_table


def _by_model(study: Path) -> pd.DataFrame:
    """Tabulate model × score, signed so that higher is better. A threshold that was not reached is the worst."""
    table = report.scores(study)
    table = table[~table.shipped & ~table.model.str.startswith("baseline:")]
    signed = table.value.fillna(np.inf) * table.better.map({"higher": 1, "lower": -1})
    return table.assign(value=signed).pivot(index="model", columns="score", values="value").dropna(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("card", type=Path)
    parser.add_argument("search", type=Path)
    arguments = parser.parse_args()
    card, search = _by_model(arguments.card).align(_by_model(arguments.search), "inner", axis=0)
    precision = search.filter(regex="for colour$").iloc[:, 0]
    print_table(card.abs().assign(search=precision))
    correlations = {score: rank_correlation(card[score].to_numpy(), precision.to_numpy()) for score in card}
    heading = f"Spearman's ρ with {precision.name}, over {len(card)} encoders"
    print_rows([{"score": score, heading: with_interval(*ends, 2)} for score, ends in correlations.items()])


if __name__ == "__main__":
    main()
