"""Tables from the answered questions. None pools the families into one score."""

import pandas as pd

from encoder_probe.scores.stats import accuracy_interval, accuracy_table, change_interval
from encoder_probe.stimuli.colorbench.families import COMPONENTS, FAMILIES

READINGS = {"strict": "", "lenient": "_lenient"}  # and the suffix of their cube variables


def _in_order(answers: pd.DataFrame) -> pd.DataFrame:
    return answers.sort_values("family", key=lambda family: family.map(FAMILIES.index), kind="stable")


def by_family(answers: pd.DataFrame) -> pd.DataFrame:
    """Score each family. Cost and time are per question, and unknown if they are for any question."""
    answers = _in_order(answers)
    by = ["model", "family"]
    means = {"chance": "chance", "valid": "valid", "cost": "cost", "seconds": "seconds"}
    strict = accuracy_table(answers, by, **means)
    lenient = accuracy_table(answers, by, "correct_lenient", lenient_valid="valid_lenient")
    names = {"accuracy": "lenient", "low": "lenient_low", "high": "lenient_high"}
    return strict.merge(lenient.rename(columns=names).drop(columns="answered"), on=by)


def by_separation(answers: pd.DataFrame) -> pd.DataFrame:
    separated = _in_order(answers.sort_values(["axis", "separation"]))
    by = ["model", "family", "axis", "separation"]
    lenient = accuracy_table(separated, by, "correct_lenient")[["low", "high"]].add_prefix("lenient_")
    return accuracy_table(separated, by, chance="chance", lenient="correct_lenient").join(lenient)


def _estimate_scores(family: str, estimates: pd.DataFrame) -> dict[str, object]:
    distance = estimates.delta_e_ok.dropna()
    bands = [name for name in estimates if name.startswith("within_")]
    errors = []
    for place, component in enumerate(COMPONENTS[family], 1):
        mean_error = estimates[f"error_{place}"].mean()
        errors.append(f"{component} –" if pd.isna(mean_error) else f"{component} {mean_error:.3g}")
    return {
        "answered": len(estimates),
        "valid": len(distance),
        **{band.replace("0_", "0."): estimates[band].mean() for band in bands},
        "exact": estimates.exact.mean(),
        "similarity": estimates.score.mean(),
        "tight_similarity": estimates.tight_score.mean(),
        "mean_delta_e": distance.mean(),
        "median_delta_e": distance.median(),
        "p90_delta_e": distance.quantile(0.9),
        "out_of_srgb": int(estimates.out_of_srgb.sum()),
        "component_errors": ", ".join(errors),
    }


def numeric(answers: pd.DataFrame) -> pd.DataFrame:
    """Score the estimates, read strictly.

    Bands and similarity count an invalid reply as a miss. Errors use valid replies only.
    """
    estimates = _in_order(answers[answers.family.isin(COMPONENTS)])
    rows = []
    for (model, family), part in estimates.groupby(["model", "family"], sort=False):
        rows.append({"model": model, "family": family} | _estimate_scores(str(family), part))
    return pd.DataFrame(rows)


def _change(before: pd.Series, after: pd.Series, groups: pd.Series) -> dict[str, object]:
    change = after - before
    low, high = change_interval(change, groups)
    return {
        "pairs": len(change),
        "wrong_to_right": (change > 0).sum(),
        "right_to_wrong": (change < 0).sum(),
        "before": before.mean(),
        "after": after.mean(),
        "change": change.mean(),
        "low": low,
        "high": high,
    }


def paired_changes(answers: pd.DataFrame) -> pd.DataFrame:
    """Compare the same colours and reference under two conditions.

    A question whose partner has no reply is left out.
    """
    small = answers[answers.family == "smallmatch"]
    context = answers[answers.family == "context"]
    neutral = context.condition.str.startswith("neutral")
    comparisons = {
        "size: 20 px to 84 px": (small[small.condition == "filled-20"], small[small.condition == "filled-84"]),
        "outline: 3 px to 12 px": (small[small.condition == "outline-3"], small[small.condition == "outline-12"]),
        "surround: neutral to coloured": (context[neutral], context[~neutral]),
    }
    rows = []
    for name, (before, after) in comparisons.items():
        all_pairs = before.merge(after, on=["model", "group", "truth"], suffixes=("_before", "_after"))
        for model, pairs in all_pairs.groupby("model", sort=False):
            for reading, suffix in READINGS.items():
                change = _change(pairs[f"correct{suffix}_before"], pairs[f"correct{suffix}_after"], pairs.group)
                rows.append({"model": model, "comparison": name, "reading": reading} | change)
    return pd.DataFrame(rows)


def _same_different_scores(trials: pd.DataFrame, is_right: pd.Series) -> dict[str, object]:
    is_same = trials.direction == "same" + trials.truth.astype(str)  # the direction names the letter for "same"
    says_same = (is_same == is_right).astype(float)
    says_a = (trials.truth == "A") == is_right
    low, high = accuracy_interval(says_same, trials.group)
    asked_twice = says_same.groupby(trials.image).agg(["size", "nunique"]).query("size == 2")
    return {
        "valid": len(trials),
        "says_same": says_same.mean(),
        "low": low,
        "high": high,
        "says_a": says_a.mean(),
        "right_when_same": is_right[is_same].mean(),
        "right_when_different": is_right[~is_same].mean(),
        "image_pairs": len(asked_twice),
        "consistency": (asked_twice["nunique"] == 1).mean(),
    }


def same_different(answers: pd.DataFrame) -> pd.DataFrame:
    """Score the valid replies. Consistency is giving one image the same judgement under both letter mappings."""
    trials = answers[(answers.family == "samediff") & answers.direction.isin(["sameA", "sameB"])]
    rows = []
    for reading, suffix in READINGS.items():
        valid = trials[trials[f"valid{suffix}"] == 1]
        for model, part in valid.groupby("model", sort=False):
            is_right = part[f"correct{suffix}"] == 1
            rows.append({"model": model, "reading": reading} | _same_different_scores(part, is_right))
    return pd.DataFrame(rows)
