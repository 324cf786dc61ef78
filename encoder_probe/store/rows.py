"""Finds, drops, copies and merges one row's files, from its stage's layout alone."""

import json
import shutil
from dataclasses import replace
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import READOUTS, ModelSpec
from encoder_probe.store import upgrade
from encoder_probe.store.files import copy_new, holds_something, remove
from encoder_probe.store.records import Record
from encoder_probe.store.replies import (
    append_line,
    check_served_once,
    first_of,
    first_served,
    read_lines,
    replies_file,
    replies_of,
)
from encoder_probe.store.results import CHECKPOINT, REDO, RESULT, Provenance, Result
from encoder_probe.store.study import Store, slug
from encoder_probe.wording import count

_NO_WORK = (".json", ".txt", REDO)  # records and notes
_LINES = (".jsonl", ".failures", ".requests")


class Part(NamedTuple):
    """A row's work in one variant, under a label that also names the readout."""

    store: Store
    label: str
    provenance: Provenance

    def relabelled(self, row: str) -> str:
        readout = self.provenance.spec(self.label).readout
        return replace(self.provenance, readout="").spec(row).with_readout(readout).label


def cube_rows(store: Store, label: str) -> list[str]:
    """List the cube's rows that one task makes."""
    return [label, label + store.layout.companion] if store.layout.companion else [label]


def files_of(store: Store, label: str) -> list[Path]:
    """List all that the study keeps of a row, outside the cube and the variants."""
    found = [path for path in store.parts.glob(f"{slug(label)}.*") if path.suffix != ".lock"]
    for folder, row in product(store.layout.folders, cube_rows(store, label)):
        found += filter(holds_something, (store.out / folder).glob(f"{slug(row)}*"))
    return found


def _own_provenance(store: Store, label: str) -> list[Provenance]:
    work = Result.read(store, label) or Result.read(store, label, CHECKPOINT)
    return [work.provenance] if work else []


def parts_of(store: Store, label: str) -> list[Part]:
    """Find a row's results and checkpoints in the variants."""
    # A readout's name stands at the end of a label, or before the metric's.
    stem = label.removesuffix("+euclidean")
    labels = [label, *(f"{label}+{each}" for each in READOUTS)]
    labels += [f"{stem}+{each}+euclidean" for each in READOUTS]
    found = [
        Part(variant, own, provenance)
        for variant, own in product(store.variants(), labels)
        for provenance in _own_provenance(variant, own)
    ]
    return [part for part in found if part.provenance.spec(part.label).with_readout("").label == label]


def provenance_of(store: Store, label: str) -> list[Provenance]:
    """List that of an encoder's results and checkpoints."""
    if store.layout.row != "encoder":
        return []
    return _own_provenance(store, label) + [part.provenance for part in parts_of(store, label)]


def model_of(store: Store, label: str) -> ModelSpec | None:
    """Tell which model a row is of, if anything of it has been measured."""
    if first := first_of(replies_of(store, label)):
        return replace(ModelSpec.parse(first.source), weights=first.settings.get("weights", ""))
    for provenance in provenance_of(store, label):
        return (replace(provenance, readout="") if store.layout.variants_of else provenance).spec(label)
    return None


def has_work(store: Store, label: str) -> bool:
    """Tell whether anything of this row has been measured."""
    return any(not path.name.endswith(_NO_WORK) for path in files_of(store, label)) or bool(parts_of(store, label))


def has_result(store: Store, label: str) -> bool:
    """Tell whether an encoder's row is finished, in every variant that was asked for."""
    if store.layout.variants_of:
        asked = Record(store, label).read().parts
        return asked is not None and all(has_result(store.variant(name), own) for name, own in asked)
    return not store.file(label, REDO).exists() and Result.read(store, label) is not None


def describe_row(store: Store, label: str) -> str:
    """Say what the study keeps of a row, for the user who removes it."""
    if store.layout.row == "encoder":
        return "results" if has_work(store, label) else "no results"
    replies = count(sum(len(replies_of(store, row)) for row in cube_rows(store, label)), "reply", "replies")
    has_adapter = any(path.is_dir() for path in files_of(store, label))
    return f"{replies} and its adapter" if has_adapter else replies


def drop_row(store: Store, label: str) -> None:
    for part in parts_of(store, label):
        drop_row(part.store, part.label)
    for name, own in Record(store, label).read().parts or ():
        drop_row(store.variant(name), own)
    for path in files_of(store, label):
        remove(path)


def _relabel_work(source: Store, label: str, target: Store, new_label: str) -> None:
    """Write again those of a row's copied files that would otherwise tell the wrong name."""
    for kind in (RESULT, CHECKPOINT):
        if work := Result.read(source, label, kind):
            work.save(target, new_label, kind)
    for row in cube_rows(target, new_label):
        if lines := read_lines(path := replies_file(target, row)):
            renamed = (line | {"model": row, "source": upgrade.reply(line)["source"]} for line in lines)
            path.write_text("".join(f"{json.dumps(line)}\n" for line in renamed))


def copy_row(source: Store, label: str, target: Store, new_label: str) -> None:
    """Copy a row within a study, or from another with the same protocol."""
    rows = zip(cube_rows(source, label), cube_rows(target, new_label), strict=True)
    slugs = {slug(old): slug(new) for old, new in rows}
    for path in files_of(source, label):
        stem, dot, suffixes = path.name.partition(".")
        copy = target.out / path.parent.relative_to(source.out) / (slugs[stem] + dot + suffixes)
        copy.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copy)
    _relabel_work(source, label, target, new_label)
    labels = {}
    for part in parts_of(source, label):
        labels[part.label] = part.relabelled(new_label)
        copy_row(part.store, part.label, target.variant(part.store.out.name), labels[part.label])
    record = Record(target, new_label)
    asked = record.read().parts
    record.update(parts=asked and [(name, labels.get(own, new_label)) for name, own in asked])


def copy_result(store: Store, label: str, new_label: str) -> bool:
    """Copy what is finished of an encoder's row, as a row that is done. Return False where nothing is."""
    record = Record(store, new_label)
    if result := Result.read(store, label):
        result.save(store, new_label)
        record.update(state="ended")
        return True
    copied = set()
    for part in parts_of(store, label):
        if copy_result(part.store, part.label, part.relabelled(new_label)):
            copied.add((part.store.out.name, part.relabelled(new_label)))
    if copied:
        before_a_kill = map(tuple, record.read().parts or ())
        record.update(state="ended", parts=sorted({*before_a_kill, *copied}))
    return bool(copied)


def another_model(label: str) -> ProbeError:
    return ProbeError(f"{label} is another model there. Change one of the labels with stage=rename.")


def _merge_results(source: Store, target: Store, label: str) -> None:
    for own, other in product(_own_provenance(target, label), _own_provenance(source, label)):
        if not own.may_be_same_model(other) or (own.readout, own.metric) != (other.readout, other.metric):
            raise another_model(label)
    if not target.file(label, RESULT).exists() and (has_result(source, label) or not has_work(target, label)):
        drop_row(target, label)
        copy_row(source, label, target, label)


def _merge_variants(source: Store, target: Store, label: str) -> None:
    for part in parts_of(source, label):
        _merge_results(part.store, target.variant(part.store.out.name), part.label)
    if not has_result(target, label):
        Record(target, label).write(Record(source, label).read())


def _check_same_vlm(source: Store, target: Store, label: str) -> None:
    for row in cube_rows(target, label):
        replies = [*replies_of(target, row).values(), *replies_of(source, row).values()]
        kinds = ([each.identity or each.source, each.settings, each.mode] for each in replies if not each.filtered)
        served = {each.served_model for each in replies if each.served_model}
        if len({json.dumps(kind, sort_keys=True) for kind in kinds}) > 1 or len(served) > 1:
            raise ProbeError(f"{row} has other weights or settings there. Change one of the labels with stage=rename.")


def _pool_replies(source: Store, target: Store, label: str) -> None:
    """Add the source's lines. A question that both have answered keeps the target's reply."""
    for path in files_of(source, label):
        own = target.out / path.relative_to(source.out)
        if path.suffix not in _LINES:
            copy_new(path, own)
            continue
        key = itemgetter("question") if path.suffix == ".jsonl" else json.dumps
        known = set(map(key, read_lines(own)))
        for line in read_lines(path):
            if key(line) not in known:
                append_line(own, line)


def _merge_replies(source: Store, target: Store, label: str) -> None:
    if not has_work(target, label):
        drop_row(target, label)
        copy_row(source, label, target, label)
    else:
        _check_same_vlm(source, target, label)
        if not target.layout.is_adaptive:
            _pool_replies(source, target, label)
        elif len(replies_of(source, label)) > len(replies_of(target, label)):
            raise ProbeError(f"{label} has got further there than here. Remove or rename one of the two rows.")
    check_served_once(first_served(replies_of(target, label).values()), replies_file(target, label))


def merge_row(source: Store, target: Store, label: str) -> None:
    """Add what `source` has of a row. Raise ProbeError where `target` has another model under that label."""
    if target.layout.variants_of:
        _merge_variants(source, target, label)
    elif target.layout.row == "encoder":
        _merge_results(source, target, label)
    else:
        _merge_replies(source, target, label)


def merge_shared(source: Store, target: Store) -> None:
    """Give `target` the protocol of `source` and the files that belong to no row, or refuse another protocol."""
    layout = target.layout
    target.pin_like(source)
    for variant in source.variants():
        target.variant(variant.out.name).pin_like(variant)
    if layout.merge_shared:
        layout.merge_shared(source, target)
    for name in layout.shared:
        copy_new(source.out / name, target.out / name)
    if layout.questions and not target.questions.exists():
        copy_new(source.questions, target.questions)
