import json
import shutil

import pytest
import torch
import transformers
from report_commands import undo_command
from safetensors.torch import load_file
from tiny_vlm import save_relative

from encoder_probe.models.vlm import hf_model
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.stimuli.plates.questions import read_questions
from encoder_probe.store.replies import read_replies
from encoder_probe.training.recipe import Recipe
from encoder_probe.training.trainer import AnswerLoss, Trainer, recompute_activations

RECIPE = Recipe(split="plate", epochs=30, max_steps=12, batch_size=4, learning_rate=0.01, rank=4, seed=0)
OPTIONS = AskOptions()


@pytest.fixture
def questions(plates):
    return read_questions(plates, 1)


def test_splits_share_no_plate_and_the_answer_split_no_answer(questions):
    def values(part, key):
        return {str(sorted(question.entry[key])) if key == "answer" else question.entry[key] for question in part}

    training, held_out = RECIPE.divide(questions)
    assert not values(training, "id") & values(held_out, "id")
    assert (len(values(training, "id")), len(values(held_out, "id"))) == (
        pytest.approx(28, abs=1),
        pytest.approx(12, abs=1),
    )
    assert values(training, "category") == values(held_out, "category")
    assert "control" not in values(training + held_out, "axis")
    training, held_out = Recipe(split="answer").divide(questions)
    assert held_out
    assert not values(training, "answer") & values(held_out, "answer")


def test_the_loss_is_the_librarys_own_on_the_answer_tokens(tiny_vlm, questions):
    chat = hf_model.load(str(tiny_vlm), OPTIONS)
    loss, batch = AnswerLoss(chat, questions[0]), [questions[0], questions[61]]
    assert loss.splices
    assert chat.tokenizer.decode(loss.answer_tokens(batch[0])) == f" Number: {batch[0].entry['answer'][0]}</s>"
    total = count = 0
    for question in batch:
        inputs, answer = chat.inputs([question]), loss.answer_tokens(question)[None]
        tokens = torch.cat([inputs.input_ids, answer], dim=1)
        labels = torch.cat([torch.full_like(inputs.input_ids, -100), answer], dim=1)
        total += answer.numel() * chat.model(tokens, pixel_values=inputs.pixel_values, labels=labels).loss.item()
        count += answer.numel()
    for loss.splices in (True, True, False):  # fresh features, cached ones, and the model's own pass
        assert loss(batch).item() == pytest.approx(total / count, rel=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("kind", ["llava", "qwen2_5_vl", "gemma3"])
def test_features_are_spliced_only_where_the_model_does_no_more_itself(tiny_vlm, questions, tmp_path, kind, precision):
    folder = tiny_vlm if kind == "llava" else save_relative(kind, tmp_path)
    loss = AnswerLoss(hf_model.load(str(folder), AskOptions(precision=precision)), questions[0])
    assert (loss.splices, loss(questions[:2]).isfinite()) == (kind == "llava", True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_loss_falls_only_the_adapter_changes_and_it_reloads(tiny_vlm, questions, tmp_path, device):
    options = AskOptions(device=device)
    chat = hf_model.load(str(tiny_vlm), options)
    trainer = Trainer(chat, questions[:4], RECIPE)
    before = {name: weight.clone() for name, weight in trainer.model.state_dict().items()}
    for _ in range(trainer.steps):
        trainer.step()
    assert trainer.losses[-1] < 0.8 * trainer.losses[0]
    changed = {name for name, weight in trainer.model.state_dict().items() if not torch.equal(weight, before[name])}
    assert changed == {name for name in before if "lora_" in name}
    assert all("language_model" in name for name in changed)

    trainer.save_adapter(tmp_path / "adapter", str(tiny_vlm), {})
    inputs = chat.inputs(questions[:1])
    base, reloaded = (
        hf_model.load(str(path), options).model(**inputs).logits for path in (tiny_vlm, tmp_path / "adapter")
    )
    torch.testing.assert_close(reloaded, trainer.model.eval()(**inputs).logits)
    assert not torch.allclose(base, reloaded)


@pytest.mark.slow
def test_an_interrupted_run_ends_in_the_same_adapter_which_loads_as_a_vlm(
    command, graded, tiny_vlm, plate_study, tmp_path, monkeypatch, browse
):
    shared = ("plates.size=40", "limit=4", "generation.max_tokens=6", "device=cpu", "array_task=0")
    tune = ("stage=finetune", f"vlm=hf:{tiny_vlm}", "finetune.max_steps=6", "finetune.learning_rate=0.01", *shared)
    calm = shutil.copytree(plate_study, tmp_path / "calm")
    assert command(*tune, f"out={calm}").code == 0

    steps, step = [], Trainer.step

    def interrupted_once(trainer):
        steps.append(len(trainer.losses))
        if len(steps) == 4:
            raise KeyboardInterrupt
        step(trainer)

    monkeypatch.setattr(Trainer, "step", interrupted_once)
    assert [command(*tune, "checkpoint_seconds=0", f"out={plate_study}").code for _ in range(3)] == [130, 0, 0]
    assert steps == [0, 1, 2, 3, 3, 4, 5]
    (adapter,), (expected,) = ((out / "adapters").iterdir() for out in (plate_study, calm))
    torch.testing.assert_close(*(load_file(folder / "adapter_model.safetensors") for folder in (adapter, expected)))
    assert "another protocol" in command(*tune, "finetune.rank=2", f"out={plate_study}").text

    cube = graded(plate_study, "finetune")
    assert cube.tuned_from.values.tolist() == ["", f"hf:{tiny_vlm}"]
    assert (cube.correct.isnull() == cube.truncated).all()
    assert not set(cube.group.values) & set(json.loads((adapter / "training.json").read_text())["trained_on"])
    assert command("stage=plates", f"vlm=hf:{adapter}", *shared, f"out={plate_study}").code == 0
    assert len(read_replies(next(plate_study.glob("plates-replies/*.jsonl")))) == 4
    assert command("stage=collect", f"out={plate_study}", report=True).code == 0
    page = browse(plate_study)
    assert "cut off at the token limit" in page.inner_text("#finetune")
    assert "finetune.max_steps=6" in page.inner_text("#methods")


def test_a_removed_adapter_can_be_trained_again_or_put_back(command, no_workers, tiny_vlm, plate_study):
    model = (f"vlm=hf:{tiny_vlm}", f"out={plate_study}")
    tune = ("stage=finetune", *model, "plates.size=40", "limit=2", "generation.max_tokens=4", "finetune.max_steps=1")

    def adapters():
        return [path.read_bytes() for path in plate_study.glob("adapters/*/adapter_model.safetensors")]

    assert command(*tune).code == 0
    (trained,) = adapters()
    outcome = command("stage=remove", *model, "report=false")
    assert (outcome.code, adapters()) == (0, [])
    assert (command(*undo_command(outcome), "report=false").code, adapters()) == (0, [trained])
    assert "1 of 1 already done" in command(*tune).text
    assert command("stage=remove", *model, "report=false").code == 0
    assert (command(*tune).code, len(adapters())) == (0, 1)


def test_recomputing_activations_leaves_dropout_off():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    decoder = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=9, attention_dropout=0.5, **sizes)).eval()
    tokens, runs = torch.arange(8)[None], []
    expected = decoder(tokens).last_hidden_state
    recompute_activations(decoder)
    decoder.layers[0].self_attn.register_forward_pre_hook(lambda *_: runs.append(1))
    states = decoder(tokens, use_cache=False).last_hidden_state
    states.sum().backward()
    assert (len(runs), torch.equal(states, expected)) == (2, True)


def test_the_llava_config_is_a_valid_fine_tuning_run(command, plate_study):
    plan = command("+sweep=llava_lora", "plates.size=40", "--plan", f"out={plate_study}")
    assert plan.out.splitlines()[-1] == "0 hf:llava-hf/llava-1.5-7b-hf"
    assert (
        "Only an hf: base model"
        in command("stage=finetune", "vlm=openai:x", "plates.size=40", f"out={plate_study}").text
    )
