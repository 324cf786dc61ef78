import json
import shutil

import peft
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_vlm import save_relative

from encoder_probe import ProbeError
from encoder_probe.models.vlm import hf_backend, hf_model
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.models.vlm.reading import final_text, reasoning_of
from encoder_probe.stimuli.plates.questions import read_questions
from encoder_probe.stimuli.question import Question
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
    return {question: (line.text, line.input_tokens) for question, line in lines.items()}


def test_batched_answers_equal_single_ones_even_when_memory_runs_out(ask, tiny_vlm, monkeypatch):
    settings = (f"vlm=hf:{tiny_vlm}", "limit=24", "generation.max_tokens=8")
    single = texts(ask(*settings, "batch_size=1"))
    assert len(set(single.values())) > 12  # more than the prompts alone could cause
    sizes, generate = [], hf_backend.HfBackend.answer

    def cramped(backend, questions):
        sizes.append(len(questions))
        if sizes[-1] > 8:
            raise torch.OutOfMemoryError
        return generate(backend, questions)

    monkeypatch.setattr(hf_backend.HfBackend, "answer", cramped)
    assert texts(ask(*settings, "batch_size=16")) == single
    assert sizes == [16, 8, 8, 8]


def test_sampling_is_seeded_and_differs_from_greedy(ask, tiny_vlm):
    settings = (f"vlm=hf:{tiny_vlm}", "limit=3", "generation.max_tokens=8", "generation.mode=text")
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


def backend_of(folder, **generation):
    return hf_backend.HfBackend(hf_model.load(str(folder), AskOptions()), AskOptions(generation=generation))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("sampling", [(), ("generation.temperature=2",)])
def test_a_checkpoints_generation_config_changes_no_reply(ask, command, tiny_vlm, tmp_path, out, sampling):
    folder = shutil.copytree(tiny_vlm, tmp_path / "model")
    own = {"do_sample": True, "top_k": 1, "top_p": 0.1, "repetition_penalty": 5.0, "no_repeat_ngram_size": 1}
    edit_json(folder / "generation_config.json", **own, suppress_tokens=list(range(4, 60)), min_new_tokens=5)
    settings = ("limit=2", "generation.max_tokens=12", *sampling)
    plain, lines = (ask(f"vlm=hf:{each}", *settings) for each in (tiny_vlm, folder))
    assert texts(plain) == texts(lines)
    earlier = (json.dumps({key: line[key] for key in line if key != "filtered"}) for line in map(vars, lines.values()))
    next(out.glob("colorbench-replies/*.jsonl")).write_text("\n".join(earlier))
    more = command("stage=colorbench", "array_task=0", f"out={out}", f"vlm=hf:{folder}", *settings, "limit=3")
    assert "cannot be mixed" in more.text


def test_sampling_reaches_beyond_the_librarys_fifty_likeliest_tokens(tiny_vlm):
    backend = backend_of(tiny_vlm, temperature=1, max_tokens=400)
    bias = 1e-3 * torch.arange(len(backend.chat.tokenizer)).float().index_fill(0, torch.tensor(1), -1e6)
    backend.chat.model.lm_head.register_forward_hook(lambda *call: 0 * call[2] + bias)
    torch.manual_seed(0)
    assert len(set(backend.answer([Question("id", "Say anything.")])[0].text)) > 80


def test_constrained_replies_are_all_valid_and_never_join_a_row_of_free_text(ask, command, tiny_vlm, out, graded):
    settings = (f"vlm=hf:{tiny_vlm}", "colorbench.families=[matching,lightness]", "limit=8")
    batched = texts(ask(*settings, "generation.mode=constrained"))
    assert batched == texts(ask(*settings, "generation.mode=constrained", "batch_size=1"))
    cube = graded(out)
    assert (cube.valid.values.tolist(), cube.mode.item()) == ([[1] * 8], "constrained")
    refused = command("stage=colorbench", "array_task=0", f"out={out}", *settings, "limit=9", "generation.mode=text")
    assert "generation.mode=constrained, not text" in refused.text
    assert "free text" in command("stage=plates", settings[0], "generation.mode=options", f"out={out}").text


def test_the_options_log_probabilities_are_those_of_a_plain_forward_pass(ask, tiny_vlm, out, graded):
    lines = ask(f"vlm=hf:{tiny_vlm}", "generation.mode=options", "limit=3")
    chat, folder = hf_model.load(str(tiny_vlm), AskOptions()), out / "colorbench-questions"
    entries = {entry["taskId"]: entry for entry in json.loads((folder / "manifest.json").read_text())}
    cube = graded(out).isel(model=0)
    for name, line in lines.items():
        entry, found = entries[name], line.log_probabilities
        text = f'user: <image>{entry["prompt"]}assistant: {{"choice": "'
        inputs = chat.processor(text=text, images=Image.open(folder / entry["imageFilename"]), return_tensors="pt")
        expected = chat.model(**inputs).logits[0, -1].log_softmax(0)[chat.tokenizer.convert_tokens_to_ids(list(found))]
        assert list(found.values()) == pytest.approx(expected.tolist(), abs=2e-3)
        assert json.loads(line.text)["choice"] == list(found)[expected.argmax()]
        of_truth = expected.softmax(0)[list(found).index(entry["groundTruth"]["choice"])].item()
        assert cube.probability.sel(question=name) == pytest.approx(of_truth, abs=1e-3)


def test_a_model_that_drops_the_logits_processor_is_still_constrained_and_checked(ask, tmp_path, plates):
    janus = save_relative("janus", tmp_path / "janus")
    (line,) = ask(f"vlm=hf:{janus}", "limit=1", "generation.mode=constrained").values()
    assert json.loads(line.text)["choice"] in "ABCD"
    backend = backend_of(janus, max_tokens=2)
    torch.nn.init.constant_(backend.chat.model.lm_head.weight, torch.nan)
    with pytest.raises(ProbeError, match="NaN"):
        backend.answer(read_questions(plates, 1)[:1])


def test_reasoning_that_the_chat_template_begins_is_marked_or_closed(ask, tiny_vlm, tmp_path):
    folder = shutil.copytree(tiny_vlm, tmp_path / "model")
    template = folder / "chat_template.jinja"
    template.write_text(template.read_text().replace("assistant:", "assistant:<think>"))
    (free,) = ask(f"vlm=hf:{folder}", "limit=1", "generation.max_tokens=4", "generation.mode=text").values()
    assert (final_text(free), bool(reasoning_of(free))) == ("", True)
    (constrained,) = ask(f"vlm=hf:{folder}", "limit=1", "generation.mode=constrained").values()
    assert (json.loads(constrained.text).keys(), constrained.input_tokens > free.input_tokens) == (
        {"choice"},
        True,
    )


@pytest.mark.parametrize("fault", ["renamed", "partly missing", "surplus"])
def test_an_adapter_that_does_not_fit_is_refused(tiny_vlm, tmp_path, fault):
    model = transformers.AutoModelForImageTextToText.from_pretrained(tiny_vlm)
    peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["up_proj"])).save_pretrained(tmp_path)
    assert " + " in hf_model.load(str(tmp_path), AskOptions()).revision
    tensors = load_file(tmp_path / "adapter_model.safetensors")
    renamed = {key.replace("language_model", "decoder"): each.clone() for key, each in tensors.items()}
    changed = {"renamed": renamed, "partly missing": dict(list(tensors.items())[1:]), "surplus": tensors | renamed}
    save_file(changed[fault], tmp_path / "adapter_model.safetensors")
    with pytest.raises(ProbeError, match="does not fit this model"):
        hf_model.load(str(tmp_path), AskOptions())


def test_replies_belong_to_the_weights_under_any_spelling_of_their_path(command, tiny_vlm, out, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_vlm, tmp_path / "model")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    settings = ("stage=colorbench", "array_task=0", "label=mine", "limit=1", "generation.max_tokens=1", f"out={out}")
    spellings = ["vlm=hf:~/model", "vlm=hf:./model/", f"vlm=hf:{folder}"]
    assert [command(*settings, each).code for each in spellings] == [0, 0, 0]
    tensors = load_file(folder / "model.safetensors")
    save_file({key: -each for key, each in tensors.items()}, folder / "model.safetensors")
    assert all("has saved replies with revision=" in command(*settings, each).text for each in spellings)


@pytest.mark.hub
@pytest.mark.slow
def test_smolvlm_answers_in_a_batch_as_the_librarys_own_recipe_does_singly(ask, out):
    options = ("processor.do_image_splitting=false", "generation.max_tokens=6", "generation.mode=text", "batch_size=2")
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
        assert (line.text, line.input_tokens) == (reply, length)
    assert len(lines) == 2


@pytest.mark.gpu
def test_a_gpu_runs_in_half_precision(ask, tiny_vlm):
    (line,) = ask(f"vlm=hf:{tiny_vlm}", "limit=1", "device=cuda").values()
    assert line.identity["precision"] in ("bf16", "fp16")
