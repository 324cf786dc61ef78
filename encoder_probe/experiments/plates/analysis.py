"""Tables from the answered questions. Control plates are in no accuracy but their own."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.inter_rater import cohens_kappa

from encoder_probe.experiments.plates import ERRORS
from encoder_probe.model_spec import ModelSpec
from encoder_probe.scores.stats import accuracy_table
from encoder_probe.stimuli.plates.vocabulary import COUNTS

JUDGES = {"correct": "deterministic", "correct_llm": "LLM", "correct_human": "human"}
CONTRAST_BANDS = {"<12": 12, "12–20": 20, "20–30": 30, "≥30": np.inf}  # ΔE00


def _in_order(answers: pd.DataFrame, column: str, order: list[str]) -> pd.DataFrame:
    return answers.assign(place=answers[column].map(order.index)).sort_values(["task", "place"], kind="stable")


def _plates(answers: pd.DataFrame) -> pd.DataFrame:
    return _in_order(answers[answers.axis != "control"], "category", list(COUNTS))


def _scores(answers: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    table = accuracy_table(answers, by, meteor="meteor")
    for score, name in JUDGES.items():
        if score != "correct" and score in answers and answers[score].notna().any():
            other = answers.groupby(by)[score].agg(**{f"{name.lower()}_judged": "count", name.lower(): "mean"})
            # Beside the score, since a weak judge says yes to everything.
            alike = (answers[score] == answers.correct).astype(float).where(answers[score].notna())
            other[f"{name.lower()}_agreement"] = answers.assign(alike=alike).groupby(by).alike.mean()
            table = table.join(other, on=by)
    return table


def by_category(answers: pd.DataFrame) -> pd.DataFrame:
    return _scores(_plates(answers), ["model", "task", "category"])


def by_task(answers: pd.DataFrame) -> pd.DataFrame:
    """Score each task.

    `accuracy` is over the questions answered; `weighted` weighs the categories as the full set does.
    """
    categories = by_category(answers)
    shares = categories.accuracy * categories.category.map(COUNTS).astype(float) / sum(COUNTS.values())
    weighted = shares.groupby([categories.model, categories.task]).sum(min_count=len(COUNTS)).rename("weighted")
    return _scores(_plates(answers), ["model", "task"]).join(weighted, on=["model", "task"])


def by_axis(answers: pd.DataFrame) -> pd.DataFrame:
    ordered = _in_order(answers, "axis", ["hue", "protan", "deutan", "tritan", "control"])
    return accuracy_table(ordered, ["model", "task", "axis"])


def by_contrast(answers: pd.DataFrame) -> pd.DataFrame:
    bands = pd.cut(answers.contrast, [0, *CONTRAST_BANDS.values()], right=False, labels=list(CONTRAST_BANDS))
    banded = answers.assign(contrast=bands.astype(str).mask(answers.axis == "control", "control"))
    return accuracy_table(_in_order(banded, "contrast", [*CONTRAST_BANDS, "control"]), ["model", "task", "contrast"])


def error_shares(answers: pd.DataFrame) -> pd.DataFrame:
    """Give each type's share of the wrong replies."""
    wrong = _plates(answers).query("correct == 0").groupby(["model", "task"], sort=False)
    return wrong.agg(wrong=("correct", "size"), **{name: (f"error_{name}", "mean") for name in ERRORS}).reset_index()


def judge_agreement(answers: pd.DataFrame) -> pd.DataFrame:
    """Compare each two judges on the replies that both judged, with Cohen's κ; and each against METEOR,
    with Pearson's r.
    """
    rows = []
    for first, second in combinations([*JUDGES, "meteor"], 2):
        if len(both := answers[[first, second]].dropna()):
            row = {"first": JUDGES[first], "second": JUDGES.get(second, "METEOR"), "replies": len(both)}
            row |= {"pearson_r": both[first].corr(both[second]) if (both.nunique() > 1).all() else np.nan}
            if second != "meteor":
                counts, *_ = np.histogram2d(both[first], both[second], bins=2, range=[(0, 1)] * 2)
                with np.errstate(all="ignore"):  # two judges that always say the same one thing have no κ
                    row["cohen_kappa"] = cohens_kappa(counts, return_results=False)
                row["agreement"] = (both[first] == both[second]).mean()
            rows.append(row)
    return pd.DataFrame(rows, columns=["first", "second", "replies", "agreement", "cohen_kappa", "pearson_r"])


def rater_agreement(answers: pd.DataFrame) -> pd.DataFrame:
    """Tell how far the raters agree. Fleiss's κ is over the items with two raters or more, before any is set aside."""
    rated, shared = answers[answers.raters > 0], answers[answers.raters > 1]
    if rated.empty:
        return pd.DataFrame()
    yes = shared.raters_saying_correct.sum() / shared.raters.sum() if len(shared) else np.nan
    agreement = shared.rater_agreement.mean()
    row = {"items": len(rated), "with_several_raters": len(shared), "set_aside": int(rated.correct_human.isna().sum())}
    chance = yes**2 + (1 - yes) ** 2  # statsmodels' κ needs the same number of raters for every item
    kappa = (agreement - chance) / (1 - chance) if chance < 1 else np.nan
    return pd.DataFrame([row | {"agreement": agreement, "fleiss_kappa": kappa}])


def correlations(answers: pd.DataFrame, benchmarks: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Give Pearson's r over models, which needs three; and the file's names that match no one model here."""
    ours = _plates(answers).groupby(["model", "task"]).correct.mean().unstack()

    def label_of(name: str) -> str | None:
        names = {label: (label, ModelSpec.parse(label).name, label.rpartition("/")[2]) for label in ours.index}
        found = [label for label in names if name.lower() in map(str.lower, names[label])]
        return found[0] if len(found) == 1 else None

    labels = benchmarks.model.map(label_of)
    theirs = benchmarks.drop(columns="model")[labels.notna()].set_index(labels.dropna())
    rows = []
    for task in ours:
        for benchmark in theirs:
            pairs = pd.concat([ours[task], theirs[benchmark]], axis=1, keys=["ours", "theirs"]).dropna()
            usable = len(pairs) >= 3 and (pairs.nunique() > 1).all()
            rows.append(
                (task, benchmark, len(pairs), *(stats.pearsonr(pairs.ours, pairs.theirs) if usable else [np.nan] * 2))
            )
    return pd.DataFrame(rows, columns=["task", "benchmark", "models", "pearson_r", "p"]), list(
        benchmarks.model[labels.isna()]
    )
