import numpy as np
import torch
from toy_encoders import Fragile

from encoder_probe.experiments.human.measure import pair_chords
from encoder_probe.models.encoders.backends import python_backend
from encoder_probe.models.encoders.embedder import Embedder

COLORS = (np.random.default_rng(0).uniform(0.1, 0.9, (1500, 1, 3)) + np.array([[0], [0.05]])).reshape(-1, 3)
PAIRS = np.arange(len(COLORS)).reshape(-1, 2)


def steps(arrays):
    return pair_chords(
        Embedder(python_backend.adapt(Fragile(), 2), torch.device("cpu"), "fp32", 33), COLORS, PAIRS, arrays
    )


def test_the_embeddings_in_memory_do_not_grow_with_the_pairs():
    arrays = {}
    assert max(len(arrays["embeddings"]) for _ in steps(arrays)) == 1
    ends = Fragile()(torch.tensor(COLORS, dtype=torch.float32).view(-1, 3, 1, 1)).detach().double()
    first, second = torch.nn.functional.normalize(ends).view(1500, 2, -1).unbind(1)
    np.testing.assert_allclose(arrays["length"], (first - second).norm(dim=1), rtol=1e-4)


def test_it_goes_on_from_the_middle_of_a_pair():
    whole, begun = {}, {}
    count = len(list(steps(whole)))
    next(steps(begun))
    saved = {name: np.array(values) for name, values in begun.items()}
    assert len(list(steps(saved))) == count - 1
    np.testing.assert_array_equal(saved["length"], whole["length"])
