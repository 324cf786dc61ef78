"""A setting that is typed and has no effect is an error."""

import numpy as np
import pytest
from toy_encoders import Toy

from encoder_probe import ProbeError, embed, probe

ENCODER, VLM = "encoder=baseline:srgb", "vlm=baseline:oracle"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{ENCODER} robustness.scenes=[disc]", "for stage=robustness. Did you mean protocol.scene?"),
        (f"{ENCODER} confusions={{steps:3}}", "confusions.steps, which is for stage=confusions"),
        (f"{ENCODER} {VLM}", "for stage=colorbench, plates, finetune, psychometric"),
        (f"{ENCODER} +processor.do_normalize=false", "processor, which is for stage=colorbench"),
        (f"{ENCODER} sources=a", "for stage=merge"),
        (f"{ENCODER} protocol.size=0.2", "needs protocol.scene=disc or mondrian or image"),
        (f"{ENCODER} protocol.image=docs/images/plates.jpg", "needs protocol.scene=image"),
        (f"stage=confusions {ENCODER} protocol.scene=image protocol.image=docs/images", "takes one picture"),
        (f"stage=human {ENCODER} protocol=uniform", "protocol.sampling, which is for stage=thresholds"),
        (f"stage=human,confusions {ENCODER} solver=exact,adaptive", "for stage=thresholds, robustness, layers"),
        (f"stage=robustness {ENCODER} protocol.scene=disc", "Did you mean robustness.scenes?"),
        (f"stage=robustness {ENCODER} protocol.seed=3 robustness.seeds=[1,2]", "cannot go with robustness.seeds"),
        (f"stage=layers {ENCODER} layers.count=3 layers.names=[a]", "cannot go with layers.names"),
        ("stage=spatial encoder=baseline:pixels protocol.seed=1", "does not use protocol.seed"),
        (f"stage=plates {VLM} readout=mean", "readout, which is for stage=thresholds"),
        (f"stage=plates {VLM} judge.base_url=http://localhost:1/v1", "needs judge.model"),
        (f"stage=psychometric {VLM} protocol.hues=[0]", "Did you mean psychometric.hues?"),
        ("stage=finetune vlm=hf:m plates.sheet=a.csv", "plates.sheet, which is for stage=plates"),
        ("stage=plates vlm=openai:m weights=README.md", "weights is for a local model"),
        (f"stage=plates {VLM} weights=README.md", "weights is for a local model"),
        ("stage=plates vlm=hf:m weights=untrained", "is for encoders"),
    ],
)
def test_the_command_line_refuses_it_before_anything_is_written(command, tmp_path, monkeypatch, request, line, message):
    monkeypatch.chdir(request.config.rootpath)
    outcome = command(*line.split(), f"out={tmp_path / 'out'}")
    assert (outcome.code, list(tmp_path.iterdir())) == (2, [])
    assert message in outcome.text


@pytest.mark.parametrize(
    "line",
    [
        "+sweep=demo stage=confusions",
        f"stage=thresholds,confusions {ENCODER} protocol.hues=[0] confusions.steps=3",
        f"{ENCODER} protocol.hues=[0] vlm=null",
    ],
)
def test_a_preset_and_a_setting_that_one_of_the_stages_uses_pass(command, tmp_path, line):
    assert command(*line.split(), "--plan", f"out={tmp_path}").code == 0
    assert command("stage=status", "robustness.scenes=[disc]", "plates.size=3", f"out={tmp_path}").code == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scenes": ["disc"]}, "for stage=robustness"),
        ({"stage": "confusions", "formula": "cie94"}, "for stage=thresholds"),
        ({"plates": {"size": 3}}, "for stage=plates"),
        ({"hues": [0], "protocol": {"hues": [90]}}, "protocol.hues is given twice"),
        ({"surround": [20, 0, 0]}, "needs protocol.scene=disc"),
    ],
)
def test_probe_refuses_it(settings, message):
    with pytest.raises(ProbeError, match=message):
        probe("baseline:srgb", **settings)


@pytest.mark.parametrize("settings", [{"precision": "fp16"}, {"metric": "euclidean"}, {"hues": [0]}, {"scene": "disc"}])
def test_embed_refuses_it(settings):
    with pytest.raises(ProbeError, match=next(iter(settings))):
        embed(Toy(), np.zeros((1, 3, 4, 4)), input_size=4, **settings)


def test_probe_shows_the_command_lines_notices(tmp_path, caplog, capsys):
    settings = {"scenes": ["flat"], "hues": [0], "chromas": [5], "samples": 20, "input_size": 4, "report": False}
    for _ in range(2):
        probe(Toy(), "robustness", tmp_path, **settings)
    out, told = capsys.readouterr().out, caplog.text
    assert ("untrained: left out" in told, "already done" in told, "already measured" in told, out) == (
        True,
        True,
        True,
        "",
    )
