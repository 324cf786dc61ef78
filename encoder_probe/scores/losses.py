"""Whether a condition is reliably worse than its control by more than a margin."""

import math

from encoder_probe.scores.findings import one_change
from encoder_probe.scores.verdict import Verdict


def loss_beyond(verdict: Verdict, name: str, margin: float) -> str | None:
    """Describe a condition's loss against its control, if its whole interval lies beyond the margin.

    `margin` is a share of the control's score. Return "" if there is no such loss, and None if it cannot be tested.
    """
    controls = [control for model, control in verdict.design.controls if model == name]
    controls = [control for control in controls if control in verdict.rows.index]
    if not controls:
        return None
    if name not in verdict.rows.index:  # for example, if all its embeddings are the same
        return f"{name} has no {verdict.score.name}, though its control {controls[0]} has."
    row = verdict.rows.loc[name]
    control = verdict.rows.loc[row.control]
    allowed = margin * abs(control.value)
    if math.isinf(control.value):  # a threshold that the control does not reach either
        return None
    if math.isinf(row.value):
        may_be_within_margin = row.low <= control.value + allowed  # False if `low` is NaN
        is_worse = math.isfinite(control.high) and not may_be_within_margin
    elif math.isnan(row.gain_high):
        return None
    else:
        is_worse = row.gain_high < -allowed
    return f"{one_change(verdict, name)} That is beyond the margin of {margin:.0%}." if is_worse else ""
