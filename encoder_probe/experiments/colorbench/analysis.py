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


def numeric(answers: pd.DataFrame) -> pd.DataFrame:
    """Score the estimates.

    Strict reading. Bands and similarity count an invalid reply as a miss; errors use valid replies only.
    """
    rows = []
    for (model, family), part in _in_order(answers[answers.family.isin(COMPONENTS)]).groupby(
        ["model", "family"], sort=False
    ):
        distance = part.delta_e_ok.dropna()
        errors = (f"{key} {part[f'error_{place}'].mean():.3g}" for place, key in enumerate(COMPONENTS[family], 1))
        rows.append(
            {"model": model, "family": family, "answered": len(part), "valid": len(distance)}
            | {name.replace("0_", "0."): part[name].mean() for name in part if name.startswith("within_")}
            | {"exact": part.exact.mean(), "similarity": part.score.mean(), "tight_similarity": part.tight_score.mean()}
            | {
                "mean_delta_e": distance.mean(),
                "median_delta_e": distance.median(),
                "p90_delta_e": distance.quantile(0.9),
            }
            | {"out_of_srgb": int(part.out_of_srgb.sum()), "component_errors": ", ".join(errors).replace("nan", "–")}
        )
    return pd.DataFrame(rows)


def paired_changes(answers: pd.DataFrame) -> pd.DataFrame:
    """Compare the same colours and reference under two conditions.

    A question whose partner has no reply is left out.
    """
    small, context = (answers[answers.family == family] for family in ("smallmatch", "context"))
    neutral = context.condition.str.startswith("neutral")
    comparisons = {
        "size: 20 px to 84 px": (small[small.condition == "filled-20"], small[small.condition == "filled-84"]),
        "outline: 3 px to 12 px": (small[small.condition == "outline-3"], small[small.condition == "outline-12"]),
        "surround: neutral to coloured": (context[neutral], context[~neutral]),
    }
    rows = []
    for name, (before, after) in comparisons.items():
        for model, pairs in before.merge(after, on=["model", "group", "truth"]).groupby("model", sort=False):
            for reading, suffix in READINGS.items():
                first, second = pairs[f"correct{suffix}_x"], pairs[f"correct{suffix}_y"]
                change = second - first
                low, high = change_interval(change, pairs.group)
                rows.append(
                    {"model": model, "comparison": name, "reading": reading, "pairs": len(pairs)}
                    | {"wrong_to_right": (change > 0).sum(), "right_to_wrong": (change < 0).sum()}
                    | {
                        "before": first.mean(),
                        "after": second.mean(),
                        "change": change.mean(),
                        "low": low,
                        "high": high,
                    }
                )
    return pd.DataFrame(rows)


def same_different(answers: pd.DataFrame) -> pd.DataFrame:
    """Score the valid replies. Consistency is giving one image the same judgement under both letter mappings."""
    trials = answers[(answers.family == "samediff") & answers.direction.isin(["sameA", "sameB"])]
    rows = []
    for reading, suffix in READINGS.items():
        for model, part in trials[trials[f"valid{suffix}"] == 1].groupby("model", sort=False):
            is_same = part.direction == "same" + part.truth.astype(str)
            right = part[f"correct{suffix}"] == 1
            says_same = (is_same == right).astype(float)
            both = says_same.groupby(part.image).agg(["size", "nunique"]).query("size == 2")
            rows.append(
                {"model": model, "reading": reading, "valid": len(part), "says_same": says_same.mean()}
                | dict(zip(("low", "high"), accuracy_interval(says_same, part.group), strict=True))
                | {"says_a": ((part.truth == "A") == right).mean()}
                | {"right_when_same": right[is_same].mean(), "right_when_different": right[~is_same].mean()}
                | {"image_pairs": len(both), "consistency": (both["nunique"] == 1).mean()}
            )
    return pd.DataFrame(rows)
