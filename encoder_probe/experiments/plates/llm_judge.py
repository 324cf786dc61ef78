"""The optional LLM judge, which is asked whether each reply names what its plate shows."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from encoder_probe.experiments.plates import PlatesSettings, questions
from encoder_probe.models.vlm.asker import Asker, unanswered
from encoder_probe.models.vlm.reading import final_text, why_unscored
from encoder_probe.monitor import Monitor
from encoder_probe.stages.vlm import VlmJob
from encoder_probe.stimuli.plates.questions import answer_text
from encoder_probe.stimuli.question import Question, stable_hash
from encoder_probe.store.replies import Replies, Reply, Wanted, first_of, read_replies, replies_of
from encoder_probe.store.study import Store, slug

_YES_OR_NO = re.compile(r"\W*(?:(?:boxed|answer)\W+)?(yes|no)\b(?! or\b)", re.IGNORECASE)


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


def _cases(plate_questions: Iterable[Question], replies: Replies) -> list[Question]:
    """Make the judge's questions for a model's scored replies. Two replies that make the same case are judged once."""
    cases = {}
    for question in plate_questions:
        reply = replies.get(question.id)
        if reply and not why_unscored(reply):
            case = case_for(question, reply)
            cases[case.id] = case
    return list(cases.values())


def verdict(reply: Reply | None) -> bool | None:
    """Read the judge's yes or no. Give None where it has not answered, or said neither."""
    if reply is None or reply.filtered:
        return None
    said = _YES_OR_NO.match(final_text(reply))
    return said[1].lower() == "yes" if said else None


def _unjudged(store: Store, label: str, judge: str) -> list[Question]:
    cases = _cases(questions.read(store.questions), replies_of(store, label))
    verdicts = read_replies(verdicts_file(store, label, judge))
    return unanswered(cases, verdicts)


def is_left(store: Store, label: str, wanted: Wanted) -> bool:
    """Tell whether the command names a judge that has replies of this model left to judge."""
    judge = wanted.selection.get("judge.model")
    return bool(judge and _unjudged(store, label, judge))


def run(job: VlmJob[PlatesSettings], _: Sequence[Question], monitor: Monitor) -> None:
    if judge := job.settings.judge.model:
        path = verdicts_file(job.store, job.model.label, judge.label)
        asker = Asker(judge, job.settings.judging(judge), path, hashes=job.store.hashes)
        asker.ask(_unjudged(job.store, job.model.label, judge.label), monitor.progress)


def read_verdicts(store: Store, label: str) -> Replies:
    """Read the verdicts of the judge that has judged most of a row. In a tie, take the one that was named last."""
    wanted = Wanted.read(store, label)
    files = sorted(store.folder("judgements").glob(f"{slug(label)}.by.*.jsonl"))
    for selection in (*wanted.earlier, wanted.selection):
        if judge := selection.get("judge.model"):
            files.append(verdicts_file(store, label, judge))
    latest_first = map(read_replies, reversed(files))
    return max(latest_first, key=len, default={})


def describe_row(store: Store, label: str) -> dict[str, Any]:
    first = first_of(read_verdicts(store, label))
    return {"judge": first.model if first else ""}
