import json
import shutil

import pytest
import torch
import transformers

from encoder_probe.models.vlm import hf_backend
from encoder_probe.store.replies import read_replies

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture
def ask(command, out):
    """Asks afresh, and gives the saved lines."""

    def run(*settings):
        shutil.rmtree(out / "colorbench-replies", ignore_errors=True)
        outcome = command("stage=colorbench", "array_task=0", "device=cpu", f"out={out}", *settings)
        assert outcome.code == 0, outcome.text
        return read_replies(next(out.glob("colorbench-replies/*.jsonl")))

    return run


def texts(lines):
    return {question: (line["text"], line["input_tokens"]) for question, line in lines.items()}


def test_batched_answers_equal_single_ones_even_when_memory_runs_out(ask, tiny_vlm, monkeypatch):
    settings = (f"vlm=hf:{tiny_vlm}", "limit=24", "generation.max_tokens=8")
    single = texts(ask(*settings, "batch_size=1"))
    assert len(set(single.values())) > 12  # more than the prompts alone could cause
    sizes, generate = [], hf_backend.generate

    def cramped(chat, inputs, options):
        sizes.append(len(inputs["input_ids"]))
        if sizes[-1] > 8:
            raise torch.OutOfMemoryError
        return generate(chat, inputs, options)

    monkeypatch.setattr(hf_backend, "generate", cramped)
    assert texts(ask(*settings, "batch_size=16")) == single
    assert sizes == [16, 8, 8, 8]


def test_sampling_is_seeded_and_differs_from_greedy(ask, tiny_vlm):
    settings = (f"vlm=hf:{tiny_vlm}", "limit=3", "generation.max_tokens=8")
    first, second = (texts(ask(*settings, "generation.temperature=2")) for _ in range(2))
    assert first == second != texts(ask(*settings))


def test_changed_weights_and_unknown_options_are_refused(ask, command, tiny_vlm, out, tmp_path):
    folder = shutil.copytree(tiny_vlm, tmp_path / "model")
    settings = ("stage=colorbench", "array_task=0", f"vlm=hf:{folder}", "limit=1", f"out={out}")
    assert "Did you mean do_resize" in command(*settings, "+processor.do_resise=false").text
    ask(*settings[2:4], "generation.max_tokens=2")
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    torch.nn.init.zeros_(model.lm_head.weight)
    model.save_pretrained(folder)
    assert "has saved replies with revision=" in command(*settings, "generation.max_tokens=2").text


@pytest.mark.hub
@pytest.mark.slow
def test_smolvlm_answers_in_a_batch_as_the_librarys_own_recipe_does_singly(ask, out):
    options = ("processor.do_image_splitting=false", "generation.max_tokens=6", "batch_size=2")
    lines = ask(f"vlm=hf:{SMOLVLM}", "colorbench.families=[lightness,rgb]", "limit=2", *options)
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    folder = out / "colorbench-questions"
    entries = {entry["taskId"]: entry for entry in json.loads((folder / "manifest.json").read_text())}
    for question, line in lines.items():
        entry = entries[question]
        content = [
            {"type": "image", "path": str(folder / entry["imageFilename"])},
            {"type": "text", "text": entry["prompt"]},
        ]
        inputs = processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        length = inputs["input_ids"].shape[1]
        reply = processor.decode(
            model.generate(**inputs, max_new_tokens=6, do_sample=False)[0, length:], skip_special_tokens=True
        )
        assert (line["text"], line["input_tokens"]) == (reply, length)
    assert len(lines) == 2


@pytest.mark.gpu
def test_a_gpu_runs_in_half_precision(ask, tiny_vlm):
    (line,) = ask(f"vlm=hf:{tiny_vlm}", "limit=1", "device=cuda").values()
    assert line["identity"]["precision"] in ("bf16", "fp16")
