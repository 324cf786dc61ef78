"""People's ratings of replies: the sheet that goes out, the files that come back, and how far raters agree."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd

from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.plates.questions import answer_text
from encoder_probe.stimuli.question import Question, stable_hash
from encoder_probe.store.atomic import read_json, replacing, write_json
from encoder_probe.store.replies import all_replies
from encoder_probe.store.study import Study, slug
from encoder_probe.tabular import read_table, to_csv

MIN_AGREEMENT = 0.5
_RATINGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "1,00", "yes", "y", "true", "correct"), 1),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "no", "n", "false", "wrong", "incorrect"), 0),
}


def item_id(model: str, question: str, text: str) -> str:
    """It hides the model from the rater, and starts with a letter so that no spreadsheet takes it for a number."""
    return f"item{stable_hash(f'{model} {question} {text}') >> 16:012x}"


def sheet(study: Study, questions: Iterable[Question]) -> pd.DataFrame:
    """Every reply, in an order that mixes the models."""
    by_id = {question.id: question for question in questions}
    rows = [
        (item_id(model, key, line["text"]), by_id[key].entry["image"], answer_text(by_id[key].entry), line["text"], "")
        for model, lines in all_replies(study).items()
        for key, line in lines.items()
    ]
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
    """A blank rating is no rating."""
    ratings: dict[str, int] = {}
    for line, (item, rating) in read_table(path, text=["item", "rating"]).map(str.lower).iterrows():
        if not rating:
            continue
        if item not in items:
            raise ProbeError(f"{path}, line {line}: {item!r} is not an item of this study.")
        if rating not in _RATINGS:
            raise ProbeError(f"{path}, line {line}: the rating {rating!r} is not 1, 0, yes or no.")
        if ratings.setdefault(item, _RATINGS[rating]) != _RATINGS[rating]:
            raise ProbeError(f"{path}, line {line}: {item} is rated both 1 and 0.")
    if not ratings:
        raise ProbeError(f"{path} holds no ratings.")
    return ratings


def _folder(study: Study) -> Path:
    return study.out / f"{study.stage}-ratings"


def import_ratings(study: Study, paths: Sequence[Path], items: Collection[str]) -> None:
    """A file is a rater, named by its stem. A later file of that name adds to the earlier ratings, or corrects them."""
    raters = {path.stem: read_ratings(path, items) for path in paths}
    if len(raters) < len(paths):
        raise ProbeError("Two of plates.ratings have the same name. Name each file after its rater.")
    for rater, ratings in raters.items():
        _folder(study).mkdir(exist_ok=True)
        stored = _folder(study) / f"{slug(rater)}.json"
        write_json(stored, {"rater": rater, "ratings": (read_json(stored) or {"ratings": {}})["ratings"] | ratings})


def votes_by_item(study: Study) -> dict[str, list[int]]:
    votes = defaultdict(list)
    for path in _folder(study).glob("*.json"):
        for item, rating in read_json(path)["ratings"].items():
            votes[item].append(rating)
    return votes


def summarise(votes: Sequence[int]) -> dict[str, float]:
    """Agreement is the share of pairs of raters who agree. An item under 0.5 is set aside; one rater stands alone."""
    count, yes = len(votes), sum(votes)
    agreement = (math.comb(yes, 2) + math.comb(count - yes, 2)) / math.comb(count, 2) if count > 1 else math.nan
    kept = count and not agreement < MIN_AGREEMENT
    return {
        "correct_human": float(2 * yes > count) if kept else math.nan,
        "raters": count,
        "raters_saying_correct": yes,
        "rater_agreement": agreement,
    }
