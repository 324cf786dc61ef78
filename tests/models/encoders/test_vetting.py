import random

import numpy as np
import pytest
import torch
from torch import nn
from toy_encoders import Toy

from encoder_probe import ProbeError, probe

CELL = {"hues": [40], "chromas": [20], "samples": 20, "input_size": 4, "device": "cpu"}
ON_THE_BATCH = {
    "batch norm": lambda _, x: nn.functional.batch_norm(x, None, None, training=True),
    "the batch's range": lambda _, x: x / x.max(),
    "a little of the batch's mean": lambda _, x: x + 0.01 * x.mean(dim=0),
    "attention across the batch": lambda _, x: (x @ x.T).softmax(dim=1) @ x,
    "the place in the batch": lambda _, x: x + 0.02 * torch.arange(len(x))[:, None],
    "the batch's size": lambda _, x: x / len(x),
}
RANDOM = {
    "dropout": lambda _, x: nn.functional.dropout(x, 0.1),
    "faint noise": lambda _, x: x + 3e-4 * torch.randn_like(x),
    "numpy's noise": lambda _, x: x + torch.tensor(np.random.default_rng().normal(0, 0.01, x.shape)).float(),
    "an augmentation, now and then": lambda _, x: x.flip(1) if random.random() < 0.2 else x,
    "a running mean": lambda toy, x: x - vars(toy).setdefault("seen", torch.zeros(3)).add_(0.1 * x.mean(dim=0)),
}


@pytest.mark.parametrize("fault", ON_THE_BATCH)
def test_a_module_that_depends_on_its_batch_is_refused(fault):
    toy = Toy(before=ON_THE_BATCH[fault])
    with pytest.raises(ProbeError, match="other images in the batch"):
        probe(toy, **CELL)
    assert toy.passes == 0


@pytest.mark.parametrize("fault", RANDOM)
def test_a_module_that_is_random_in_eval_mode_is_refused(fault):
    random.seed(0)
    with pytest.raises(ProbeError, match="same images again"):
        probe(Toy(before=RANDOM[fault]), **CELL)


def test_what_does_not_change_a_distance_is_no_fault():
    class Scaled(Toy):
        def forward(self, images):
            order = torch.randperm(len(images))
            output = super().forward(images[order])[order.argsort()]
            return nn.functional.dropout(output / output.max(), 0.5, self.training)

    np.testing.assert_allclose(probe(Scaled(), **CELL).iou, probe(Toy(), **CELL).iou)
    with pytest.raises(ProbeError, match="batch"):
        probe(Scaled(), metric="euclidean", **CELL)


@pytest.mark.parametrize("seed", range(3))
def test_a_chaotic_model_may_magnify_the_rounding_of_another_batch_size(seed):
    def other_kernels(_, colors):
        return colors * (1 + 2e-7 * (len(colors) % 8 > 0))

    chaotic = Toy(seed, ripple=1, frequency=1e6, before=other_kernels)
    assert probe(chaotic, **CELL).iou.notnull().all()
