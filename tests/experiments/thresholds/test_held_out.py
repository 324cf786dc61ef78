from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from toy_encoders import Toy

from encoder_probe import probe
from encoder_probe.experiments.thresholds import ThresholdSettings, held_out
from encoder_probe.experiments.thresholds.measure import measure
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.backends import python_backend
from encoder_probe.stages.measuring import Identified
from encoder_probe.stimuli.cells import build_stimuli
from jobs import planted_flaws

HUES = tuple(range(0, 360, 30))


@pytest.mark.parametrize("kind", ["spot", "jump"])
def test_planted_flaws_are_caught_and_measured_in_full(kind, monkeypatch):
    def runs():
        return pd.DataFrame([planted_flaws.trial(kind, 25, 18, seed) for seed in range(3)]).mean()

    caught = runs()
    assert (caught.alarm > 0.5, caught.covered) == (True, 1)
    for name in ("MISS", "MISS_ACROSS_CUT", "ROUGH_PASSES"):
        monkeypatch.setattr(held_out, name, np.inf)
    assert runs().right < caught.right


def test_a_smooth_encoder_raises_no_alarm_and_the_exact_solver_has_no_error():
    settings = {"hues": HUES, "chromas": [20], "input_size": 1, "device": "cpu"}
    adaptive, exact = (probe(Toy(), solver=solver, **settings).isel(encoder=0) for solver in ("adaptive", "exact"))
    assert adaptive.flagged_cells == 0 == exact.solver_error == exact.solver_error_limit
    assert 0 <= adaptive.solver_error <= 0.005 < adaptive.solver_error_limit < 0.4


def test_the_estimate_on_paper():
    checks = np.zeros(100, held_out.CHECKS)
    checks[:] = (3, 3, 0, 0.001, False)
    interpolated, size = np.full(100, 475), np.full(100, 250)
    clean = held_out.error_estimate(checks, interpolated, size)
    assert clean["solver_error"] == pytest.approx(0.001)
    assert clean["solver_error_limit"] == pytest.approx((1 - 0.05 ** (1 / 300)) * 475 * 2 / 250)
    checks["misplaced"][0] = 1
    assert held_out.error_estimate(checks, interpolated, size)["solver_error"] == pytest.approx(475 / 300 * 2 / 250)


def test_resuming_at_any_step_gives_the_same_result_after_an_alarm():
    protocol = {"hues": HUES, "chromas": [20], "samples": 150}
    settings = ThresholdSettings.parse({"protocol": protocol, "device": "cpu", "batch_size": 32, "solver": "adaptive"})
    stimuli, random = build_stimuli(settings.protocol), np.random.default_rng(0)
    model = planted_flaws.Flawed(
        "spot", [planted_flaws.plant("spot", stimuli, cell, 12, random) for cell in range(4, 12)]
    )

    def start():
        return Identified(ModelSpec.parse("module:Flawed"), python_backend.adapt(model, 1), settings).measurement(
            settings
        )

    whole, piecemeal = start(), start()
    list(whole.steps(measure))
    while next(piecemeal.steps(measure), None) is not None:
        earlier, piecemeal = deepcopy(piecemeal.result), start()
        piecemeal.resume(earlier)
    assert whole.provenance.more["flagged_cells"] > 0
    np.testing.assert_array_equal(piecemeal.arrays["measured"], whole.arrays["measured"])
    np.testing.assert_allclose(piecemeal.arrays["distance"], whole.arrays["distance"], rtol=1e-5)
