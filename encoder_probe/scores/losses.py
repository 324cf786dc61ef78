"""Whether a condition is reliably worse than its control by more than a margin."""

import math

from encoder_probe.scores.findings import one_change
from encoder_probe.scores.verdict import Verdict


def loss_beyond(verdict: Verdict, name: str, margin: float) -> str | None:
    """Word the loss, if its whole interval lies beyond this share of the control's score. None means no test."""
    controls = [
        control for model, control in verdict.design.controls if model == name and control in verdict.rows.index
    ]
    if not controls:
        return None
    if name not in verdict.rows.index:  # as where all its embeddings are the same
        return f"{name} has no {verdict.score.name}, though its control {controls[0]} has."
    row = verdict.rows.loc[name]
    control = verdict.rows.loc[row.control]
    allowed = margin * abs(control.value)
    if math.isinf(control.value):  # a threshold that the control does not reach either
        return None
    if math.isinf(row.value):
        is_worse = math.isfinite(control.high) and not row.low <= control.value + allowed  # `low` may be unknown
    elif math.isnan(row.gain_high):
        return None
    else:
        is_worse = row.gain_high < -allowed
    return f"{one_change(verdict, name)} That is beyond the margin of {margin:.0%}." if is_worse else ""
