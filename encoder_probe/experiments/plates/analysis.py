"""Tables from the answered questions. Control plates are in no accuracy but their own."""

from collections.abc import Iterable
from itertools import combinations, product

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
    """Sort by task, and then by a column's place in `order`."""
    places = answers[column].map(order.index)
    return answers.assign(place=places).sort_values(["task", "place"], kind="stable")


def _without_controls(answers: pd.DataFrame) -> pd.DataFrame:
    return _in_order(answers[answers.axis != "control"], "category", list(COUNTS))


def _scores(answers: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    table = accuracy_table(answers, by, meteor="meteor")
    for column, name in (("correct_llm", "llm"), ("correct_human", "human")):
        if column not in answers or answers[column].isna().all():
            continue
        by_judge = answers.groupby(by)[column].agg(**{f"{name}_judged": "count", name: "mean"})
        # A weak judge says yes to everything, so its agreement with the deterministic one is shown beside its score.
        agrees = (answers[column] == answers.correct).astype(float).where(answers[column].notna())
        by_judge[f"{name}_agreement"] = answers.assign(agrees=agrees).groupby(by).agrees.mean()
        table = table.join(by_judge, on=by)
    return table


def by_category(answers: pd.DataFrame) -> pd.DataFrame:
    return _scores(_without_controls(answers), ["model", "task", "category"])


def by_task(answers: pd.DataFrame) -> pd.DataFrame:
    """Score each task.

    `accuracy` is over the questions answered; `weighted` weighs the categories as the full set does.
    """
    categories = by_category(answers)
    shares = categories.accuracy * categories.category.map(COUNTS).astype(float) / sum(COUNTS.values())
    weighted = shares.groupby([categories.model, categories.task]).sum(min_count=len(COUNTS)).rename("weighted")
    return _scores(_without_controls(answers), ["model", "task"]).join(weighted, on=["model", "task"])


def by_axis(answers: pd.DataFrame) -> pd.DataFrame:
    ordered = _in_order(answers, "axis", ["hue", "protan", "deutan", "tritan", "control"])
    return accuracy_table(ordered, ["model", "task", "axis"])


def by_contrast(answers: pd.DataFrame) -> pd.DataFrame:
    bands = pd.cut(answers.contrast, [0, *CONTRAST_BANDS.values()], right=False, labels=list(CONTRAST_BANDS))
    banded = answers.assign(contrast=bands.astype(str).mask(answers.axis == "control", "control"))
    ordered = _in_order(banded, "contrast", [*CONTRAST_BANDS, "control"])
    return accuracy_table(ordered, ["model", "task", "contrast"])


def error_shares(answers: pd.DataFrame) -> pd.DataFrame:
    """Give each type's share of the wrong replies."""
    wrong = _without_controls(answers).query("correct == 0").groupby(["model", "task"], sort=False)
    shares = {name: (f"error_{name}", "mean") for name in ERRORS}
    return wrong.agg(wrong=("correct", "size"), **shares).reset_index()


def _both_vary(pairs: pd.DataFrame) -> bool:
    """Tell whether two columns can have a correlation."""
    return bool((pairs.nunique() > 1).all())


def _cohens_kappa(first: pd.Series, second: pd.Series) -> float:
    counts, *_ = np.histogram2d(first, second, bins=2, range=[(0, 1)] * 2)
    with np.errstate(all="ignore"):  # two judges that always say the same one thing have no κ
        return cohens_kappa(counts, return_results=False)


def judge_agreement(answers: pd.DataFrame) -> pd.DataFrame:
    """Compare each two judges on the replies that both judged, by Cohen's κ, and each with METEOR, by Pearson's r."""
    rows = []
    for first, second in combinations([*JUDGES, "meteor"], 2):
        both = answers[[first, second]].dropna()
        if both.empty:
            continue
        row = {"first": JUDGES[first], "second": JUDGES.get(second, "METEOR"), "replies": len(both)}
        row["pearson_r"] = both[first].corr(both[second]) if _both_vary(both) else np.nan
        if second != "meteor":
            row["cohen_kappa"] = _cohens_kappa(both[first], both[second])
            row["agreement"] = (both[first] == both[second]).mean()
        rows.append(row)
    return pd.DataFrame(rows, columns=["first", "second", "replies", "agreement", "cohen_kappa", "pearson_r"])


def rater_agreement(answers: pd.DataFrame) -> pd.DataFrame:
    """Tell how far the raters agree. Fleiss's κ is over the items with two raters or more, before any is set aside."""
    rated = answers[answers.raters > 0]
    if rated.empty:
        return pd.DataFrame()
    shared = answers[answers.raters > 1]
    agreement = shared.rater_agreement.mean()
    # κ is worked out here, since statsmodels' needs the same number of raters for every item.
    yes = shared.raters_saying_correct.sum() / shared.raters.sum() if len(shared) else np.nan
    chance = yes**2 + (1 - yes) ** 2
    row = {
        "items": len(rated),
        "with_several_raters": len(shared),
        "set_aside": int(rated.correct_human.isna().sum()),
        "agreement": agreement,
        "fleiss_kappa": (agreement - chance) / (1 - chance) if chance < 1 else np.nan,
    }
    return pd.DataFrame([row])


def _label_of(name: str, labels: Iterable[str]) -> str | None:
    """Find the one row that a name in the user's table stands for. It may leave out the backend or the owner."""
    matches = []
    for label in labels:
        spellings = (label, ModelSpec.parse(label).name, label.rpartition("/")[2])
        if name.lower() in map(str.lower, spellings):
            matches.append(label)
    return matches[0] if len(matches) == 1 else None


def correlations(answers: pd.DataFrame, benchmarks: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Correlate each task with each benchmark over the models, which takes three or more.

    Also list the names in `benchmarks` that match no row here, or several.
    """
    ours = _without_controls(answers).groupby(["model", "task"]).correct.mean().unstack()
    labels = benchmarks.model.map(lambda name: _label_of(name, ours.index))
    theirs = benchmarks.drop(columns="model")[labels.notna()].set_index(labels.dropna())
    rows = []
    for task, benchmark in product(ours, theirs):
        pairs = pd.concat([ours[task], theirs[benchmark]], axis=1, keys=["ours", "theirs"]).dropna()
        r = p = np.nan
        if len(pairs) >= 3 and _both_vary(pairs):
            r, p = stats.pearsonr(pairs.ours, pairs.theirs)
        rows.append((task, benchmark, len(pairs), r, p))
    table = pd.DataFrame(rows, columns=["task", "benchmark", "models", "pearson_r", "p"])
    return table, list(benchmarks.model[labels.isna()])
