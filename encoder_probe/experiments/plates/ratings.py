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
    """Name a reply without giving away its model. The name starts with letters, so no spreadsheet sees a number."""
    digest = stable_hash(f"{model} {question} {text}") >> 16
    return f"item{digest:012x}"


def sheet(store: Store, questions: Iterable[Question], *, with_unscored: bool = False) -> pd.DataFrame:
    """List every answer, in an order that mixes the models."""
    by_id = {question.id: question for question in questions}
    rows = set()
    for replies in all_replies(store).values():
        for question_id, reply in replies.items():
            if with_unscored or not why_unscored(reply):
                item = item_id(reply.source, question_id, reply.text)
                plate = by_id[question_id].entry
                rows.add((item, plate["image"], answer_text(plate), final_text(reply), ""))
    return pd.DataFrame(sorted(rows), columns=["item", "image", "truth", "reply", "rating"])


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
    item_by_line = table.text("item").str.lower()
    rating_by_line = table.text("rating").str.lower()
    for (line, item), rating in zip(item_by_line.items(), rating_by_line, strict=True):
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
    """Read each rater's record, by its file."""
    raters = {}
    for path in sorted(store.folder("ratings").glob("*.json")):
        record = read_json(path)
        if isinstance(record, dict) and "rater" in record and "ratings" in record:
            raters[path] = record
    return raters


def _has_lost_sheet(store: Store, rater: dict[str, Any]) -> bool:
    return "source" not in rater or not (store.out / rater["source"]).exists()


def _changed(rater: dict[str, Any], ratings: dict[str, int]) -> dict[str, int]:
    """List the stored ratings that these would replace."""
    return {item: old for item, old in rater["ratings"].items() if ratings.get(item, old) != old}


def _file_of_rater(store: Store, raters: dict[Path, Any], path: Path, source: str, ratings: dict[str, int]) -> Path:
    """Find the file in which the ratings of the sheet at `path` are stored, or name a new one.

    A sheet at a new path may be an earlier rater's that has moved, if it has their name and theirs is gone.
    """
    if same := [file for file, rater in raters.items() if rater.get("source") == source]:
        return same[0]
    lost = [file for file, rater in raters.items() if rater["rater"] == path.stem and _has_lost_sheet(store, rater)]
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

    Each file is one rater. Importing it again adds to their ratings or corrects them, and the old values are kept.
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
    target_raters = {path.name: rater for path, rater in _raters(target).items()}
    for path, rater in _raters(source).items():
        in_target = target_raters.get(path.name, rater)
        if _changed(in_target, rater["ratings"]):
            raise ProbeError(f"The rater {rater['rater']} has other ratings of the same replies there.")
        pooled = rater["ratings"] | in_target["ratings"]
        target.folder("ratings").mkdir(exist_ok=True)
        write_json(target.folder("ratings") / path.name, in_target | {"ratings": pooled})


def votes_by_item(store: Store) -> dict[str, list[int]]:
    votes = defaultdict(list)
    for rater in _raters(store).values():
        for item, rating in rater["ratings"].items():
            votes[item].append(rating)
    return votes


def summarise(votes: Sequence[int]) -> dict[str, float]:
    """Sum up an item's votes.

    Agreement is the share of pairs of raters who agree. An item under 0.5 is set aside. A lone rater's vote stands.
    """
    count = len(votes)
    yes = sum(votes)
    agreement = math.nan
    if count > 1:
        agreeing_pairs = math.comb(yes, 2) + math.comb(count - yes, 2)
        agreement = agreeing_pairs / math.comb(count, 2)
    has_verdict = count == 1 or agreement >= MIN_AGREEMENT
    return {
        "correct_human": float(2 * yes > count) if has_verdict else math.nan,
        "raters": count,
        "raters_saying_correct": yes,
        "rater_agreement": agreement,
    }
