"""A local model's mode, its arithmetic, and what resuming it costs."""

import hashlib
import shutil

import pytest
import torch
from api_fixtures import saved
from PIL import Image
from tiny_vlm import save_relative

from encoder_probe.models.vlm import hf_backend, hf_model
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.stimuli.question import Question
from encoder_probe.store.replies import read_replies


@pytest.fixture
def ask(command, out, tiny_vlm):
    settings = ("stage=colorbench", "colorbench.families=matching", f"vlm=hf:{tiny_vlm}", "device=cpu", f"out={out}")
    return lambda *more: command(*settings, "array_task=0", *more)


def test_by_default_a_question_with_a_schema_is_constrained(ask, out, graded):
    assert ask("limit=3").code == 0
    assert (graded(out).mode.item(), int(graded(out).valid.sum())) == ("constrained", 3)


@pytest.mark.parametrize("mode", ["text", "options"])
def test_by_default_a_stored_row_goes_on_in_its_mode(ask, out, graded, mode):
    assert (ask("limit=1", f"generation.mode={mode}").code, ask("limit=2").code) == (0, 0)
    assert (graded(out).mode.item(), len(saved(out))) == (mode, 2)
    assert ask("limit=3", "generation.mode=constrained").code == 2


def tower_response(folder, precision, questions):
    """Give the change in the tower's last state between two images, before it is rounded for the language model."""
    chat, states = hf_model.load(str(folder), AskOptions(device="cpu", precision=precision)), []
    tower = chat.model.get_encoder(modality="image")
    tower.register_forward_hook(lambda *seen: states.append(seen[2].last_hidden_state.double()), prepend=True)
    backend = hf_backend.HfBackend(chat, AskOptions(generation={"max_tokens": 1}))
    for question in questions:
        backend.answer([question])
    return states[-1] - states[0]


@pytest.mark.parametrize("kind", ["llava", "gemma3", "qwen2_5_vl", "janus"])
def test_half_precision_leaves_the_towers_response_to_one_step_of_colour(tiny_vlm, tmp_path, kind):
    folder, questions = tiny_vlm if kind == "llava" else save_relative(kind, tmp_path / "model"), []
    for red in (200, 201):
        Image.new("RGB", (64, 64), (red, 90, 60)).save(image := tmp_path / f"{red}.png")
        questions.append(Question(str(red), "What?", image))
    exact, mixed, plain = (tower_response(folder, each, questions) for each in ("fp32", "bf16", "bf16_plain"))
    mixed_error, plain_error = (torch.dist(each, exact) / exact.norm() for each in (mixed, plain))
    assert mixed_error < min(0.05, plain_error / 5)


def test_a_row_keeps_its_arithmetic(ask, out):
    assert (ask("limit=1", "precision=bf16_plain").code, ask("limit=2", "precision=bf16").code) == (0, 0)
    assert ["tower_precision" in line.identity for line in saved(out).values()] == [False] * 2
    assert ask("limit=3", "precision=fp32").code == 2


@pytest.mark.gpu
def test_thresholds_are_measured_in_fp32_where_other_stages_take_half(command, tiny_vlm, tmp_path):
    discs = [f"psychometric.{each}" for each in ("hues=[0]", "directions=1", "trials=8")]
    for stage, own, precision in (
        ("psychometric", discs, "fp32"),
        ("plates", ["plates.size=5", "limit=1", "generation.max_tokens=4"], "bf16"),
    ):
        outcome = command(f"stage={stage}", f"vlm=hf:{tiny_vlm}", *own, "array_task=0", f"out={tmp_path}")
        assert outcome.code == 0, outcome.text
        lines = read_replies(next(tmp_path.glob(f"{stage}-replies/*.jsonl"))).values()
        assert {line.identity["precision"] for line in lines} == {precision}


def test_weights_are_hashed_once_until_they_change(ask, tiny_vlm, tmp_path, monkeypatch):
    folder, hashed, digest = shutil.copytree(tiny_vlm, tmp_path / "model"), [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, name: hashed.append(file.name) or digest(file, name))
    weights = folder / "model.safetensors"
    assert [ask(f"vlm=hf:{folder}", f"limit={limit}").code for limit in (1, 2, 2)] == [0] * 3
    assert hashed.count(str(weights)) == 1
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "revision=" in ask(f"vlm=hf:{folder}", "limit=3").text
