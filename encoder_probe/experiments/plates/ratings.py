"""People's ratings of replies: the sheet that goes out, the files that come back, and how far raters agree."""

import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.models.vlm.reading import final_text, why_unscored
from encoder_probe.stimuli.plates.questions import answer_text
from encoder_probe.stimuli.question import Question, stable_hash
from encoder_probe.store.files import read_json, replacing, write_json
from encoder_probe.store.replies import all_replies
from encoder_probe.store.study import Store, slug
from encoder_probe.tabular.table import Table
from encoder_probe.tabular.writing import to_csv

MIN_AGREEMENT = 0.5
_RATINGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "1,00", "yes", "y", "true", "correct"), 1),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "no", "n", "false", "wrong", "incorrect"), 0),
}


def item_id(model: str, question: str, text: str) -> str:
    """Name a reply for a rater, without its model, and with a first letter so that no spreadsheet sees a number."""
    return f"item{stable_hash(f'{model} {question} {text}') >> 16:012x}"


def sheet(store: Store, questions: Iterable[Question], *, with_unscored: bool = False) -> pd.DataFrame:
    """List every answer, in an order that mixes the models."""
    by_id = {question.id: question for question in questions}
    rows = [
        (
            item_id(reply.source, key, reply.text),
            by_id[key].entry["image"],
            answer_text(by_id[key].entry),
            final_text(reply),
            "",
        )
        for replies in all_replies(store).values()
        for key, reply in replies.items()
        if with_unscored or not why_unscored(reply)
    ]
    return pd.DataFrame(sorted(set(rows)), columns=["item", "image", "truth", "reply", "rating"])


def write_sheet(table: pd.DataFrame, path: Path) -> None:
    if table.empty:
        raise ProbeError("There are no replies to rate yet. Ask a model first, then write the sheet.")
    if path.exists():
        raise ProbeError(f"{path} exists and may hold ratings. Name another file in plates.sheet.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(to_csv(table).encode("utf-8-sig"))  # without the mark, Excel garbles Chinese characters


def read_ratings(path: Path, items: Collection[str]) -> dict[str, int]:
    """Read a sheet. A blank rating is no rating."""
    ratings: dict[str, int] = {}
    table = Table(path, ["item", "rating"])
    for (line, item), rating in zip(
        table.text("item").str.lower().items(), table.text("rating").str.lower(), strict=True
    ):
        if not rating:
            continue
        if item not in items:
            raise table.error(line, f"{item!r} is not an item of this study")
        if rating not in _RATINGS:
            raise table.error(line, f"the rating {rating!r} is not 1, 0, yes or no")
        if ratings.setdefault(item, _RATINGS[rating]) != _RATINGS[rating]:
            raise table.error(line, f"{item} is rated both 1 and 0")
    if not ratings:
        raise ProbeError(f"{path} holds no ratings.")
    return ratings


def _raters(store: Store) -> dict[Path, dict[str, Any]]:
    files = {path: read_json(path) for path in sorted(store.folder("ratings").glob("*.json"))}
    return {path: each for path, each in files.items() if isinstance(each, dict) and {"rater", "ratings"} <= set(each)}


def _changed(rater: dict[str, Any], ratings: dict[str, int]) -> dict[str, int]:
    """List the stored ratings that these would replace."""
    return {item: old for item, old in rater["ratings"].items() if ratings.get(item, old) != old}


def _file_of_rater(store: Store, raters: dict[Path, Any], path: Path, source: str, ratings: dict[str, int]) -> Path:
    """Find the rater's file.

    A sheet that is new here may be one that has moved, if a rater of its name has lost theirs.
    """
    if same := [file for file, rater in raters.items() if rater.get("source") == source]:
        return same[0]
    lost = [
        file
        for file, rater in raters.items()
        if rater["rater"] == path.stem and not ("source" in rater and (store.out / rater["source"]).exists())
    ]
    if moved := [file for file in lost if not _changed(raters[file], ratings)]:
        notice(f"{path} is taken as the sheet of the earlier rater {path.stem}, with whose ratings it agrees.")
        return moved[0]
    if lost:
        raise ProbeError(
            f"{path} has the name of an earlier rater's sheet, and other ratings. If it is another rater's, rename it. "
            f"If it corrects theirs, delete {lost[0]} first."
        )
    return store.folder("ratings") / f"{slug(source)}.json"


def import_ratings(store: Store, paths: Sequence[Path], items: Collection[str]) -> None:
    """Take in the sheets.

    A file is a rater. The same file again adds to their ratings or corrects them, and what it replaces is kept.
    """
    raters = _raters(store)
    changes = {}
    for path in paths:
        ratings = read_ratings(path, items)
        source = os.path.relpath(path.resolve(), store.out.resolve())
        file = _file_of_rater(store, raters, path, source, ratings)
        rater = raters.get(file, {"rater": path.stem, "ratings": {}})
        if replaced := _changed(rater, ratings):
            notice(f"{path} corrects {len(replaced)} of the ratings that it had before.")
            rater["replaced"] = [*rater.get("replaced", ()), replaced]
        changes[file] = raters[file] = rater | {"source": source, "ratings": rater["ratings"] | ratings}
    for file, rater in changes.items():
        file.parent.mkdir(exist_ok=True)
        write_json(file, rater)


def merge_raters(source: Store, target: Store) -> None:
    """Pool the ratings. A sheet at the same place in both studies is one rater's."""
    own = {path.name: rater for path, rater in _raters(target).items()}
    for path, rater in _raters(source).items():
        if _changed(known := own.get(path.name, rater), rater["ratings"]):
            raise ProbeError(f"The rater {rater['rater']} has other ratings of the same replies there.")
        target.folder("ratings").mkdir(exist_ok=True)
        write_json(target.folder("ratings") / path.name, known | {"ratings": rater["ratings"] | known["ratings"]})


def votes_by_item(store: Store) -> dict[str, list[int]]:
    votes = defaultdict(list)
    for rater in _raters(store).values():
        for item, rating in rater["ratings"].items():
            votes[item].append(rating)
    return votes


def summarise(votes: Sequence[int]) -> dict[str, float]:
    """Sum up an item's votes.

    Agreement is the share of pairs of raters who agree. An item under 0.5 is set aside; one rater stands alone.
    """
    count, yes = len(votes), sum(votes)
    agreement = (math.comb(yes, 2) + math.comb(count - yes, 2)) / math.comb(count, 2) if count > 1 else math.nan
    kept = count and not agreement < MIN_AGREEMENT
    return {
        "correct_human": float(2 * yes > count) if kept else math.nan,
        "raters": count,
        "raters_saying_correct": yes,
        "rater_agreement": agreement,
    }
