"""Selecting a model's questions reads the whole set, and making its asker reads all of its replies."""

import gc
import weakref
from collections import Counter

import pytest

from encoder_probe.experiments import naming
from encoder_probe.models.vlm import hf_model
from encoder_probe.models.vlm.asker import Asker
from encoder_probe.runner.task import Task
from encoder_probe.stages import questions
from encoder_probe.stages.plan import Step
from encoder_probe.store.replies import replies_of


@pytest.fixture
def counts(monkeypatch):
    counts = Counter()

    def counted(name, function):
        def call(*arguments, **keywords):
            counts[name] += 1
            return function(*arguments, **keywords)

        return call

    monkeypatch.setattr(questions, "select_evenly", counted("selections", questions.select_evenly))
    monkeypatch.setattr(Asker, "__init__", counted("askers", Asker.__init__))
    return counts


@pytest.mark.parametrize("is_local", [False, True])
def test_preparing_selects_once_and_so_does_planning_and_running(counts, tiny_vlm, tmp_path, is_local):
    vlm = f"hf:{tiny_vlm}" if is_local else "baseline:oracle"
    settings = naming.NamingSettings.parse({"stage": "naming", "vlm": vlm, "limit": 2, "out": tmp_path})
    (model,) = settings.named()
    naming.STAGE.pin(settings, [model])
    assert [plan.step for plan in naming.STAGE.prepare(settings, [model])] == [Step.START]
    assert counts == {"selections": 1, "askers": 1}

    counts.clear()
    plan = naming.STAGE.plan(settings, model)
    naming.STAGE.run(plan, Task(settings, model).monitor())
    assert counts == {"selections": 1, "askers": 1}
    assert len(replies_of(naming.STAGE.store(tmp_path), model.label)) == 2
    assert naming.STAGE.plan(settings, model).step is Step.SKIP


def test_a_whole_run_selects_in_the_sweep_and_in_its_task(counts, command, no_workers, tmp_path):
    assert command("stage=naming", "vlm=baseline:oracle", "limit=2", f"out={tmp_path}").code == 0
    assert counts == {"selections": 2, "askers": 2}


def test_plates_that_two_models_share_are_drawn_once(command, tmp_path):
    settings = ("stage=plates", "plates.size=40", "limit=2", "--plan", f"out={tmp_path}")
    assert command("vlm=baselines", *settings).text.count("Drawing") == 1


def test_fine_tuning_holds_one_model_at_a_time(command, no_workers, tiny_vlm, plate_study, monkeypatch):
    load = hf_model.load
    loaded = []
    alive_at_each_load = []

    def watched_load(*arguments, **keywords):
        gc.collect()
        alive_at_each_load.append(sum(model() is not None for model in loaded))
        chat = load(*arguments, **keywords)
        loaded.append(weakref.ref(chat.model))
        return chat

    monkeypatch.setattr(hf_model, "load", watched_load)
    tune = ("stage=finetune", f"vlm=hf:{tiny_vlm}", "plates.size=40", "limit=2", "finetune.max_steps=1")
    assert command(*tune, "generation.max_tokens=2", f"out={plate_study}").code == 0
    assert alive_at_each_load == [0, 0, 0]  # to ask the base model, to train, and to ask the tuned one
