"""What `stage=plates` has besides its questions: an LLM judge, people's ratings, and other benchmarks' scores."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.plates import BENCHMARKS_FILE, PlatesSettings, questions, ratings
from encoder_probe.experiments.plates.questions import uses_synonyms
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm.asker import Asker, unanswered
from encoder_probe.models.vlm.hf_files import adapter_folders
from encoder_probe.models.vlm.reading import final_text, why_unscored
from encoder_probe.models.weights.hf_folders import training_notes
from encoder_probe.monitor import Monitor
from encoder_probe.stages.questions import Answers
from encoder_probe.stages.vlm import VlmJob
from encoder_probe.stimuli.plates.questions import answer_text
from encoder_probe.stimuli.question import Question, stable_hash
from encoder_probe.store import upgrade
from encoder_probe.store.files import write_json
from encoder_probe.store.replies import Replies, Reply, Wanted, first_of, read_replies, replies_of
from encoder_probe.store.study import Store, slug
from encoder_probe.tabular.table import Table


def verdicts_file(store: Store, model: str, judge: str) -> Path:
    return store.folder("judgements") / f"{slug(model)}.by.{slug(judge)}.jsonl"


def case_for(question: Question, reply: Reply) -> Question:
    """Make the judge's question.

    The reply is quoted as a JSON string, so that it cannot pass for part of the instructions.
    """
    prompt = (
        f"A picture shows: {answer_text(question.entry)}\n"
        f"Asked what it shows, someone replied: {json.dumps(final_text(reply).strip(), ensure_ascii=False)}\n"
        "Did they name exactly what it shows? A synonym counts; a part of it, or a list of guesses, does not. "
        "Answer yes or no."
    )
    return Question(f"{stable_hash(prompt):016x}", prompt)


def cases(questions: Iterable[Question], replies: Replies) -> list[Question]:
    answered = (each for each in questions if each.id in replies and not why_unscored(replies[each.id]))
    found = (case_for(question, replies[question.id]) for question in answered)
    return list({case.id: case for case in found}.values())


def verdict(reply: Reply | None) -> bool | None:
    """Read the judge's yes or no. Give None where it has not answered, or said neither."""
    text = final_text(reply) if reply and not reply.filtered else ""
    said = re.match(r"\W*(?:(?:boxed|answer)\W+)?(yes|no)\b(?! or\b)", text, re.IGNORECASE)
    return said[1].lower() == "yes" if said else None


def check(store: Store, settings: PlatesSettings) -> None:
    store.check_free(BENCHMARKS_FILE)
    own = settings.plates
    if (own.ratings or (own.sheet and not settings.vlm)) and not store.questions.exists():
        raise ProbeError(f"{store.out} has no replies to rate. Ask a model first.")
    if own.sheet and own.sheet.exists() and settings.array_task is None:
        raise ProbeError(f"{own.sheet} exists and may hold ratings. Name another file in plates.sheet.")


def take_in(store: Store, settings: PlatesSettings) -> None:
    uses_synonyms()  # a missing extra should show now, not after the asking
    own = settings.plates
    if own.benchmarks:
        found = Table(own.benchmarks, ["model"])
        table = found.text("model").to_frame("model").join(found.other_numbers("model"))
        if len(table.columns) < 2 or table.model.str.lower().duplicated().any():
            raise ProbeError(f"{own.benchmarks} needs a column for each benchmark, and one row for each model.")
        write_json(store.out / BENCHMARKS_FILE, table.to_dict("list"))
    if own.ratings:
        known = ratings.sheet(store, questions.read(store.questions), with_unscored=True)
        ratings.import_ratings(store, own.ratings, set(known["item"]))


def write_sheet(store: Store, settings: PlatesSettings, is_finished: bool) -> None:
    if (path := settings.plates.sheet) and is_finished:
        ratings.write_sheet(ratings.sheet(store, questions.read(store.questions)), path)
        notice(f"Rating sheet: {path}")
    elif path:
        notice(f"{path} is not written yet. The same command writes it once every model has answered.")


def merge_shared(source: Store, target: Store) -> None:
    questions.check_same_plates(source, target)
    ratings.merge_raters(source, target)


def trained_on(model: ModelSpec, settings: PlatesSettings) -> list[str]:
    """List the plates that its adapters were trained on. Where their seed is unknown, it may be this one."""
    groups: set[str] = set()
    for folder in adapter_folders(model):
        notes = upgrade.training_notes(training_notes(folder), folder)
        if notes["plates_seed"] in (None, settings.plates.seed):
            groups.update(notes.get("trained_on", ()))
    return sorted(groups)


def _unjudged(store: Store, label: str, judge: str) -> list[Question]:
    wanted = cases(questions.read(store.questions), replies_of(store, label))
    return unanswered(wanted, read_replies(verdicts_file(store, label, judge)))


def is_unjudged(store: Store, label: str, wanted: Wanted) -> bool:
    judge = wanted.selection.get("judge.model")
    return bool(judge and _unjudged(store, label, judge))


def run_judge(job: VlmJob[PlatesSettings], _: Sequence[Question], monitor: Monitor) -> None:
    if judge := job.settings.judge.model:
        path = verdicts_file(job.store, job.model.label, judge.label)
        asker = Asker(judge, job.settings.judging(judge), path, hashes=job.store.hashes)
        asker.ask(_unjudged(job.store, job.model.label, judge.label), monitor.progress)


def _verdicts(store: Store, label: str) -> Replies:
    """Read those of the judge that has judged most of the row. Among equals, it is the one named last."""
    wanted = Wanted.read(store, label)
    named = [each.get("judge.model") for each in (*wanted.earlier, wanted.selection)]
    files = sorted(store.folder("judgements").glob(f"{slug(label)}.by.*.jsonl"))
    files += [verdicts_file(store, label, judge) for judge in named if judge]
    return max(map(read_replies, reversed(files)), key=len, default={})


def without_sources(store: Store, label: str) -> list[str]:
    of_judge = () if _verdicts(store, label) else ("correct_llm", "judge")
    of_raters = () if store.folder("ratings").exists() else ratings.summarise([])
    return [*of_judge, *of_raters]


def grade(store: Store, label: str, answers: Answers) -> list[dict[str, Any]]:
    verdicts = _verdicts(store, label)
    votes = ratings.votes_by_item(store)
    return [
        grades
        | {"correct_llm": verdict(verdicts.get(case_for(question, reply).id))}
        | ratings.summarise(votes[ratings.item_id(reply.source, question.id, reply.text)])
        for (question, reply), grades in zip(answers, questions.grade(store, label, answers), strict=True)
    ]


def describe_row(store: Store, label: str) -> dict[str, Any]:
    first = first_of(_verdicts(store, label))
    return {"judge": first.model if first else ""}
