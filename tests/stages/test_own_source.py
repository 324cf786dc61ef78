"""A user's module is known by its source too, apart from comments and layout."""

import importlib
import sys

import pytest
from toy_encoders import Toy

from encoder_probe import ProbeError, probe

MODULE = """
import torch

EDGE = 0.9

def bend(colors):
    return colors.where((colors - EDGE).abs() > 0.01, 0)

class Net(torch.nn.Module):
    def forward(self, images):
        return 1 + bend(images.mean(dim=(2, 3)))
"""


@pytest.fixture
def measure(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(text):
        (tmp_path / "my_net.py").write_text(text)
        sys.modules.pop("my_net", None)
        importlib.invalidate_caches()
        return probe("python:my_net:Net", hues=[0], chromas=[5], samples=20, out=tmp_path / "out", report=False)

    yield run
    sys.modules.pop("my_net", None)


@pytest.mark.parametrize(("old", "new"), [("0.9", "0.95"), ("0.01, 0)", "0.01, 0.5)")])
def test_a_change_that_no_trial_image_shows_is_another_model(measure, old, new):
    measure(MODULE)
    with pytest.raises(ProbeError, match=r"redo=[tT]rue"):
        measure(MODULE.replace(old, new))


def test_comments_layout_and_unused_code_change_nothing(measure):
    before = measure(MODULE)
    after = measure("# Mine.\n" + MODULE.replace("return 1 + bend(", "return 1+bend(  # bent\n") + "\nUNUSED = 3\n")
    assert after.source_sha256.item() == before.source_sha256.item() != ""


@pytest.mark.parametrize("change", [lambda x: x.clamp_min(0.05), lambda x: x.clamp_max(0.95)], ids=["black", "white"])
def test_a_change_at_the_ends_of_the_range_shows_in_the_fingerprint(tmp_path, change):
    settings = {"hues": [0], "chromas": [5], "samples": 20, "input_size": 2, "out": tmp_path, "report": False}
    probe(Toy(), label="mine", **settings)
    with pytest.raises(ProbeError, match=r"redo=[tT]rue"):
        probe(Toy(before=lambda toy, colors: change(colors)), label="mine", **settings)
