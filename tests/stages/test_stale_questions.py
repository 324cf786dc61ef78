"""Questions and replies that have outlived the settings that made them."""

import json
import shutil

import pytest

from encoder_probe.store.study import slug


def forget_settings(out):
    for path in (out / "parts", *out.glob("*.zarr")):
        shutil.rmtree(path)


@pytest.mark.parametrize("change", ["colorbench.seed=1", "colorbench.size=1024", "colorbench.manifest={own}"])
def test_colorbench_questions_of_other_settings_are_refused(command, out, tmp_path, change):
    own = shutil.copytree(out / "colorbench-questions", tmp_path / "own")
    (own / "manifest.json").write_text((own / "manifest.json").read_text().replace("Which?", "Which one?"))
    ask = ("stage=colorbench", "vlm=baseline:always_a", "limit=2", "array_task=0", f"out={out}")
    outcome = command(*ask, change.format(own=own))
    assert (outcome.code, "questions of another seed" in outcome.text) == (2, True)
    assert command(*ask).code == 0  # the refusal pinned nothing


@pytest.mark.parametrize("stage", ["plates", "finetune"])
@pytest.mark.parametrize("change", ["plates.seed=1", "plates.size=41"])
def test_plates_of_other_settings_are_refused(command, plate_study, stage, change):
    outcome = command(f"stage={stage}", "vlm=hf:lab/model", "plates.size=40", change, "--plan", f"out={plate_study}")
    assert (outcome.code, "questions of another seed" in outcome.text) == (2, True)
    assert [path.name for path in plate_study.iterdir()] == ["plates-questions"]


def test_replies_are_never_graded_against_other_questions(command, out):
    ask = ("stage=colorbench", "vlm=baseline:always_a", "limit=1", "array_task=0", f"out={out}")
    assert command(*ask).code == 0
    manifest = out / "colorbench-questions" / "manifest.json"
    manifest.write_text(manifest.read_text().replace("Which?", "Which one?"))
    assert "stimuli of stage=colorbench are not those" in command(*ask).text
    assert "is to another image or prompt" in command("stage=collect", f"out={out}").text
    forget_settings(out)
    shutil.rmtree(manifest.parent)
    assert "replies to questions that are gone" in command(*ask, "colorbench.seed=1").text


def test_a_plate_that_was_swapped_is_not_sent(command, plate_study, tiny_vlm):
    first, *others = sorted(plate_study.glob("plates-questions/number/*.png"))
    for path in others:
        shutil.copy(first, path)
    ask = ("stage=plates", "plates.size=40", "plates.categories=number", f"vlm=hf:{tiny_vlm}", "array_task=0")
    assert "is not the image that its manifest lists" in command(*ask, "device=cpu", f"out={plate_study}").text


def test_an_adapter_from_another_split_is_refused(command, plate_study):
    (folder := plate_study / "adapters" / slug("hf:lab/model")).mkdir(parents=True)
    (folder / "training.json").write_text(json.dumps({"seed": 0, "rank": 16}))
    tune = ("stage=finetune", "vlm=hf:lab/model", "plates.size=40", "--plan", f"out={plate_study}")
    assert "from another recipe" in command(*tune, "finetune.seed=1").text
    assert command(*tune).code == 0


def test_a_refused_model_leaves_the_others_done(command, out):
    ask = ("stage=colorbench", f"out={out}")
    command(*ask, "vlm=baseline:always_a", "limit=1", "array_task=0")
    (saved,) = out.glob("colorbench-replies/*.jsonl")
    line = json.loads(saved.read_text()) | {"model": "openai:x", "settings": {"generation.temperature": 1}}
    saved.with_name(f"{slug('openai:x')}.jsonl").write_text(json.dumps(line))
    assert command(*ask, "vlm=baseline:always_a,openai:x", "limit=2", "--plan").code == 2
    assert "done     baseline:always_a" in command("stage=status", f"out={out}").text
