"""A local VLM with the user's weights, and with an adapter from stage=finetune."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

from encoder_probe.experiments import STAGES
from encoder_probe.models.vlm import hf_model
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.sections.vlm import reply_commands
from encoder_probe.store.replies import all_replies
from encoder_probe.store.study import Store


@pytest.fixture
def run(command, no_workers, plate_study, tiny_vlm, monkeypatch):
    monkeypatch.chdir(plate_study.parent)
    shutil.copytree(tiny_vlm, "base")

    def run(*settings, code=0):
        outcome = command("stage=plates", "plates.size=40", "generation.max_tokens=4", "out=study", *settings)
        assert outcome.code == code, outcome.text
        return outcome.text

    return run


def texts(stage="plates", out="study"):
    rows = all_replies(Store(Path(out), stage)).items()
    return {label: {key: line.text for key, line in lines.items()} for label, lines in rows}


def tuned(folder="checkpoint-5"):
    """Saves it without a processor in `folder`, and with one in `whole`."""
    model = tf.LlavaForConditionalGeneration.from_pretrained("base")
    torch.nn.init.normal_(model.lm_head.weight, generator=torch.Generator().manual_seed(1))
    shutil.copytree("base", "whole")
    for each in (folder, "whole"):
        model.save_pretrained(each)
    return model


def test_weights_in_a_folder_a_file_or_a_compiled_folder_give_that_models_replies(run):
    torch.save({"state_dict": {f"net.{key}": value for key, value in tuned().state_dict().items()}}, "last.ckpt")
    path = Path(shutil.copytree("checkpoint-5", "compiled"), "model.safetensors")
    save_file({f"_orig_mod.{key}": value for key, value in load_file(path).items()}, path, {"format": "pt"})
    run("vlm=hf:base,hf:whole", "limit=3")
    run("vlm=hf:base", "weights=checkpoint-*,last.ckpt,compiled", "limit=3")
    found = texts()
    assert found.pop("hf:base") != found["hf:whole"]
    assert list(found) == ["hf:base@checkpoint-5", "hf:base@compiled", "hf:base@last.ckpt", "hf:whole"]
    assert all(each == found["hf:whole"] for each in found.values())


def test_a_label_keeps_its_weights_and_the_report_names_them(run):
    tuned()
    run("vlm=hf:base", "weights=checkpoint-5", "label=tuned", "limit=1")
    assert "tuned has saved replies with" in run("vlm=hf:base", "label=tuned", "limit=2", code=2)
    (settings,) = reply_commands(STAGES["plates"].store(Path("study")), {})
    assert settings.items() >= {"vlm": "hf:base", "weights": "checkpoint-5", "label": "tuned"}.items()


def test_weights_that_lack_a_tensor_are_refused(run):
    torch.save({key: value for key, value in tuned().state_dict().items() if key != "lm_head.weight"}, "last.pt")
    assert "lacks lm_head.weight" in run("vlm=hf:base", "weights=last.pt", "limit=1", code=1)


@pytest.fixture
def adapter(run):
    tuned()
    training = ("stage=finetune", "finetune.max_steps=1", "finetune.batch_size=1", "+processor.do_normalize=false")
    run(*training, "vlm=hf:base", "weights=checkpoint-5", "limit=2")
    return next(Path("study/adapters").iterdir())


def test_an_adapter_is_run_on_the_weights_and_with_the_options_that_it_was_trained_with(adapter):
    expected = load_file("checkpoint-5/model.safetensors")
    for name, weights in ((str(adapter), ""), ("base", str(adapter))):
        chat = hf_model.load(name, AskOptions(), weights)
        assert not chat.processor.image_processor.do_normalize
        assert chat.model.lm_head.weight.equal(next(expected[key] for key in expected if "lm_head" in key))
    chat = hf_model.load(str(adapter), AskOptions(processor={"do_normalize": True}))
    assert chat.processor.image_processor.do_normalize


@pytest.mark.parametrize("records_its_seed", [True, False])
def test_an_adapter_is_not_asked_the_plates_that_it_was_trained_on(run, adapter, records_its_seed):
    notes = json.loads((adapter / "training.json").read_text())
    if not records_its_seed:
        del notes["plates_seed"]
        (adapter / "training.json").write_text(json.dumps(notes))
    settings = (f"vlm=hf:{adapter}", "label=tuned", "plates.tasks=cvte", "plates.categories=animal")

    def asked(out):
        return {key.split("/")[0].removeprefix("control-") for key in texts(out=out)["tuned"]}

    assert "trained on are left out" in run(*settings)
    assert asked("study").isdisjoint(notes["trained_on"])
    run(*settings, "plates.seed=1", "out=other")  # where the same names stand for other plates
    assert asked("other") > asked("study")
