"""What `stage=plates` does and `stage=finetune` does not: the user's files, and the other judges' grades."""

from pathlib import Path
from typing import Any

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.plates import BENCHMARKS_FILE, PlatesSettings, llm_judge, questions, ratings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm.hf_files import adapter_folders
from encoder_probe.models.weights.hf_folders import training_notes
from encoder_probe.stages.questions import Answers
from encoder_probe.store import upgrade
from encoder_probe.store.files import write_json
from encoder_probe.store.study import Store
from encoder_probe.tabular.table import Table


def check(store: Store, settings: PlatesSettings) -> None:
    store.check_free(BENCHMARKS_FILE)
    sheet = settings.plates.sheet
    needs_earlier_replies = settings.plates.ratings or (sheet and not settings.vlm)
    if needs_earlier_replies and not store.questions.exists():
        raise ProbeError(f"{store.out} has no replies to rate. Ask a model first.")
    if sheet and sheet.exists() and settings.array_task is None:
        raise ProbeError(f"{sheet} exists and may hold ratings. Name another file in plates.sheet.")


def _import_benchmarks(store: Store, path: Path) -> None:
    table = Table(path, ["model"])
    scores = table.text("model").to_frame("model").join(table.other_numbers("model"))
    if len(scores.columns) < 2 or scores.model.str.lower().duplicated().any():
        raise ProbeError(f"{path} needs a column for each benchmark, and one row for each model.")
    write_json(store.out / BENCHMARKS_FILE, scores.to_dict("list"))


def take_in(store: Store, settings: PlatesSettings) -> None:
    questions.uses_synonyms()  # a missing extra should show now, not after the asking
    if settings.plates.benchmarks:
        _import_benchmarks(store, settings.plates.benchmarks)
    if settings.plates.ratings:
        full_sheet = ratings.sheet(store, questions.read(store.questions), with_unscored=True)
        ratings.import_ratings(store, settings.plates.ratings, set(full_sheet["item"]))


def write_sheet(store: Store, settings: PlatesSettings, is_finished: bool) -> None:
    path = settings.plates.sheet
    if not path:
        return
    if not is_finished:
        notice(f"{path} is not written yet. The same command writes it once every model has answered.")
        return
    sheet = ratings.sheet(store, questions.read(store.questions))
    ratings.write_sheet(sheet, path)
    notice(f"Rating sheet: {path}")


def merge_shared(source: Store, target: Store) -> None:
    questions.check_same_plates(source, target)
    ratings.merge_raters(source, target)


def trained_on(model: ModelSpec, settings: PlatesSettings) -> list[str]:
    """List the plates that a model's adapters were trained on. An unknown seed may be this study's, so it counts."""
    groups: set[str] = set()
    for folder in adapter_folders(model):
        notes = upgrade.training_notes(training_notes(folder), folder)
        if notes["plates_seed"] in (None, settings.plates.seed):
            groups.update(notes.get("trained_on", ()))
    return sorted(groups)


def lost_variables(store: Store, label: str) -> list[str]:
    """List the cube's variables that come from the LLM judge's or the raters' files, where there are none."""
    names = []
    if not llm_judge.read_verdicts(store, label):
        names += ["correct_llm", "judge"]
    if not store.folder("ratings").exists():
        names += ratings.summarise([]).keys()
    return names


def grade(store: Store, label: str, answers: Answers) -> list[dict[str, Any]]:
    """Add the LLM judge's verdict and the raters' votes to the deterministic judge's grades."""
    verdicts = llm_judge.read_verdicts(store, label)
    votes = ratings.votes_by_item(store)
    all_grades = questions.grade(store, label, answers)
    for (question, reply), grades in zip(answers, all_grades, strict=True):
        case = llm_judge.case_for(question, reply)
        grades["correct_llm"] = llm_judge.verdict(verdicts.get(case.id))
        item = ratings.item_id(reply.source, question.id, reply.text)
        grades.update(ratings.summarise(votes[item]))
    return all_grades
