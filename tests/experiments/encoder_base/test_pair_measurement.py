import numpy as np
import torch
from toy_encoders import Fragile

from encoder_probe.experiments.human import measure
from encoder_probe.experiments.human.config import HumanSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import python_backend
from encoder_probe.stimuli.pairs import Pairs
from encoder_probe.store.result import Result

TOY = ModelSpec.parse("module:toy")


def pair_measurement(monkeypatch, colors, last=0, **settings):
    """Of these pairs alone. The `last` stand for Luo and Rigg's."""
    sets = [Pairs(part, np.ones(len(part))) for part in np.split(colors, [len(colors) - last])]
    monkeypatch.setattr(measure, "all_pairs", lambda own: dict(zip(("own", "luo_rigg"), sets, strict=True)))
    return measure.HumanMeasurement(TOY, python_backend.adapt(Fragile(), 2), HumanSettings(device="cpu", **settings))


def test_a_checkpoint_of_pairs_from_0_2_goes_on_with_the_pairs_that_came_later(monkeypatch):
    colors = np.random.default_rng(0).random((24, 2, 3))
    then = pair_measurement(monkeypatch, colors[:20], batch_size=8)
    whole, resumed = (pair_measurement(monkeypatch, colors, last=4, batch_size=8) for _ in range(2))
    list(whole.measure())
    in_order = np.unique(colors[:20].reshape(-1, 3).astype(np.float32), axis=0)
    embeddings = torch.cat([then.embedder.embed(torch.from_numpy(each)) for each in np.split(in_order[:16], 2)])
    assert resumed.resume(Result({"embeddings": embeddings.numpy()}, then.provenance))
    assert len(list(resumed.measure())) == 4
    np.testing.assert_allclose(resumed.result().arrays["length"], whole.result().arrays["length"], rtol=1e-5)


def test_the_embeddings_in_memory_do_not_grow_with_the_pairs(monkeypatch):
    colors = np.random.default_rng(0).uniform(0.1, 0.9, (1500, 1, 3)) + np.array([[0], [0.05]])
    pairs = pair_measurement(monkeypatch, colors, batch_size=32)
    assert max(len(pairs.checkpoint().arrays["embeddings"]) for _ in pairs.measure()) < 32
    ends = Fragile()(torch.tensor(colors, dtype=torch.float32).view(-1, 3, 1, 1)).detach().double()
    first, second = torch.nn.functional.normalize(ends).view(1500, 2, -1).unbind(1)
    np.testing.assert_allclose(pairs.result().arrays["length"], (first - second).norm(dim=1), rtol=1e-4)


def test_half_precision_is_accepted_and_the_row_says_that_fp32_ran(monkeypatch):
    colors = np.random.default_rng(0).random((20, 2, 3))
    half, true = (pair_measurement(monkeypatch, colors, precision=name) for name in ("fp16", "fp32"))
    list(half.measure()), list(true.measure())
    assert (half.provenance["precision"], half.provenance["precision_setting"]) == ("fp32", "fp16")
    np.testing.assert_array_equal(half.length, true.length)


def test_a_checkpoint_with_unchecked_half_precision_starts_again(monkeypatch):
    then = pair_measurement(monkeypatch, np.random.default_rng(0).random((90, 2, 3)), batch_size=8)
    next(then.measure())
    assert then.resume(then.checkpoint())
    assert not then.resume(Result(then.checkpoint().arrays, then.provenance | {"precision": "bf16"}))
