"""`probe` leaves the caller's module and process as they were."""

import subprocess
import sys

import pytest
import timm
import torch
from own_models import CELL, assert_measures, redrawn
from torch import nn

from encoder_probe import embed, probe

SMALL = CELL | {"input_size": 4}


class Merging(nn.Linear):
    """Merges in eval mode, as loralib's layers do."""

    def __init__(self):
        super().__init__(3, 8)
        self.change, self.merged = nn.Parameter(torch.randn(8, 3)), False

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += -self.change.data if mode else self.change.data
            self.merged = not mode
        return super().train(mode)

    def forward(self, images):
        colors = images.mean((2, 3))
        return super().forward(colors) + (0 if self.merged else colors @ self.change.T)


@pytest.mark.parametrize("training", [True, False])
def test_a_layer_with_its_own_train_method_comes_back_exactly(training):
    model = nn.Sequential(Merging()).train(training)
    before = {name: each.clone() for name, each in model.state_dict().items()}
    probe(model, **SMALL), embed(model, "#123456", input_size=4)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (model[0].training, model[0].merged) == (training, not training)


def test_a_checkpoint_is_loaded_into_such_a_layer_unmerged(tmp_path):
    torch.save((trained := Merging()).state_dict(), tmp_path / "last.pt")
    assert_measures(Merging(), trained, 0, 1, weights=tmp_path / "last.pt", input_size=4)


@pytest.mark.parametrize("training", [True, False])
def test_levit_does_not_give_the_last_probes_numbers(training):
    def levit(seed):
        sizes = {"embed_dim": (32, 32), "num_heads": (2, 2), "depth": (1, 1), "key_dim": 8, "img_size": 32}
        return nn.Sequential(redrawn(timm.models.Levit(**sizes), seed))

    model, later = levit(0).train(training), levit(1)
    probe(model, **CELL, input_size=32)
    model.load_state_dict(later.state_dict())
    assert_measures(model, later, 0, 1, input_size=32)


def test_a_compiled_module_gains_no_graph_and_loses_none():
    graphs = []
    inner = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Tanh(), nn.Flatten())
    model = torch.compile(inner, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    model(torch.rand(2, 3, 4, 4))
    probe(model, **SMALL)
    model(torch.rand(2, 3, 4, 4))
    assert len(graphs) == 1


PROGRAM = """
import logging, os, sys, warnings
import matplotlib, numpy, torch
from encoder_probe import probe

def state():
    return (
        dict(os.environ), list(warnings.filters), numpy.get_printoptions(), numpy.geterr(), list(logging.root.handlers),
        logging.root.level, dict.copy(matplotlib.rcParams), torch.get_num_threads(),
        torch.get_float32_matmul_precision(),
    )

def no_mallopt(event, arguments):
    assert not (event == "ctypes.dlsym" and arguments[1] == "mallopt")

sys.addaudithook(no_mallopt)
before = state()
probe(["timm:test_vit", "baseline:cam16ucs"], weights="untrained", hues=[0], chromas=[5], samples=8, out=sys.argv[1])
changed = [(then, now) for then, now in zip(before, state()) if then != now]
assert not changed, changed
"""


@pytest.mark.slow
def test_the_process_keeps_its_global_settings(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
