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

_NOTE_SUFFIXES = (".json", ".txt", REDO)  # records and notes, which hold no measurement
_LINE_SUFFIXES = (".jsonl", ".failures", ".requests")  # files of JSON Lines


class Part(NamedTuple):
    """A row's work in one variant, under a label that also names the readout."""

    store: Store
    label: str
    provenance: Provenance

    @property
    def variant(self) -> str:
        """Give the name of its variant's folder."""
        return self.store.out.name

    def relabelled(self, row: str) -> str:
        """Give the label that it would have if its row were called `row`."""
        readout = self.provenance.spec(self.label).readout
        return replace(self.provenance, readout="").spec(row).with_readout(readout).label


def cube_rows(store: Store, label: str) -> list[str]:
    """List the cube's rows that one task makes."""
    return [label, label + store.layout.companion] if store.layout.companion else [label]


def files_of(store: Store, label: str) -> list[Path]:
    """List all that the study keeps of a row, outside the cube and the variants."""
    paths = [path for path in store.parts.glob(f"{slug(label)}.*") if path.suffix != ".lock"]
    for folder, row in product(store.layout.folders, cube_rows(store, label)):
        paths += filter(holds_something, (store.out / folder).glob(f"{slug(row)}*"))
    return paths


def _stored_provenance(store: Store, label: str) -> Provenance | None:
    """Read it from the row's result, or else from its checkpoint. Variants are not searched."""
    work = Result.read(store, label) or Result.read(store, label, CHECKPOINT)
    return work.provenance if work else None


def parts_of(store: Store, label: str) -> list[Part]:
    """Find a row's results and checkpoints in the variants."""
    # A readout's name stands at the end of a label, or before the metric's.
    stem = label.removesuffix("+euclidean")
    candidates = [label, *(f"{label}+{readout}" for readout in READOUTS)]
    candidates += [f"{stem}+{readout}+euclidean" for readout in READOUTS]
    parts = []
    for variant, candidate in product(store.variants(), candidates):
        provenance = _stored_provenance(variant, candidate)
        if provenance and provenance.spec(candidate).with_readout("").label == label:
            parts.append(Part(variant, candidate, provenance))
    return parts


def provenance_of(store: Store, label: str) -> list[Provenance]:
    """List the provenance of an encoder's results and checkpoints, including those in variants."""
    if store.layout.row != "encoder":
        return []
    provenance = _stored_provenance(store, label)
    in_variants = [part.provenance for part in parts_of(store, label)]
    return [provenance, *in_variants] if provenance else in_variants


def model_of(store: Store, label: str) -> ModelSpec | None:
    """Tell which model a row is of, if anything of it has been measured."""
    if first := first_of(replies_of(store, label)):
        return replace(ModelSpec.parse(first.source), weights=first.settings.get("weights", ""))
    provenances = provenance_of(store, label)
    if not provenances:
        return None
    provenance = provenances[0]
    if store.layout.variants_of:  # there the readout belongs to the variant, and not to the model
        provenance = replace(provenance, readout="")
    return provenance.spec(label)


def has_work(store: Store, label: str) -> bool:
    """Tell whether anything of this row has been measured."""
    has_measurements = any(not path.name.endswith(_NOTE_SUFFIXES) for path in files_of(store, label))
    return has_measurements or bool(parts_of(store, label))


def has_result(store: Store, label: str) -> bool:
    """Tell whether an encoder's row is finished, in every variant that was asked for."""
    if store.layout.variants_of:
        asked = Record(store, label).read().parts
        if asked is None:
            return False
        return all(has_result(store.variant(variant), part_label) for variant, part_label in asked)
    return not store.file(label, REDO).exists() and Result.read(store, label) is not None


def describe_row(store: Store, label: str) -> str:
    """Say what the study keeps of a row, for the user who removes it."""
    if store.layout.row == "encoder":
        return "results" if has_work(store, label) else "no results"
    reply_count = sum(len(replies_of(store, row)) for row in cube_rows(store, label))
    replies = count(reply_count, "reply", "replies")
    has_adapter = any(path.is_dir() for path in files_of(store, label))
    return f"{replies} and its adapter" if has_adapter else replies


def drop_row(store: Store, label: str) -> None:
    for part in parts_of(store, label):
        drop_row(part.store, part.label)
    for variant, part_label in Record(store, label).read().parts or ():
        drop_row(store.variant(variant), part_label)
    for path in files_of(store, label):
        remove(path)


def _relabel_work(source: Store, label: str, target: Store, new_label: str) -> None:
    """Rewrite those of a row's copied files that would otherwise give the wrong name."""
    for kind in (RESULT, CHECKPOINT):
        if work := Result.read(source, label, kind):
            work.save(target, new_label, kind)
    for row in cube_rows(target, new_label):
        path = replies_file(target, row)
        if lines := read_lines(path):
            renamed = (line | {"model": row, "source": upgrade.reply(line)["source"]} for line in lines)
            path.write_text("".join(f"{json.dumps(line)}\n" for line in renamed))


def _copy_files(source: Store, label: str, target: Store, new_label: str) -> None:
    """Copy a row's files, under the names that its new label gives."""
    rows = zip(cube_rows(source, label), cube_rows(target, new_label), strict=True)
    new_slugs = {slug(old): slug(new) for old, new in rows}
    for path in files_of(source, label):
        stem, dot, suffixes = path.name.partition(".")
        folder = target.out / path.parent.relative_to(source.out)
        folder.mkdir(parents=True, exist_ok=True)
        copy = folder / (new_slugs[stem] + dot + suffixes)
        if path.is_dir():
            shutil.copytree(path, copy)
        else:
            shutil.copyfile(path, copy)


def copy_row(source: Store, label: str, target: Store, new_label: str) -> None:
    """Copy a row within a study, or from another with the same protocol."""
    _copy_files(source, label, target, new_label)
    _relabel_work(source, label, target, new_label)
    new_part_labels = {}
    for part in parts_of(source, label):
        new_part_labels[part.label] = part.relabelled(new_label)
        copy_row(part.store, part.label, target.variant(part.variant), new_part_labels[part.label])
    record = Record(target, new_label)
    asked = record.read().parts
    if asked:
        asked = [(variant, new_part_labels.get(part_label, new_label)) for variant, part_label in asked]
    record.update(parts=asked)  # which also writes the new label into the record


def copy_result(store: Store, label: str, new_label: str) -> bool:
    """Copy what is finished of an encoder's row, as a row that is done. Return False where nothing is."""
    record = Record(store, new_label)
    if result := Result.read(store, label):
        result.save(store, new_label)
        record.update(state="ended")
        return True
    copied = set()
    for part in parts_of(store, label):
        new_part_label = part.relabelled(new_label)
        if copy_result(part.store, part.label, new_part_label):
            copied.add((part.variant, new_part_label))
    if not copied:
        return False
    copied_earlier = map(tuple, record.read().parts or ())  # by a run that was killed
    record.update(state="ended", parts=sorted({*copied_earlier, *copied}))
    return True


def another_model(label: str) -> ProbeError:
    return ProbeError(f"{label} is another model there. Change one of the labels with stage=rename.")


def _replace_row(source: Store, target: Store, label: str) -> None:
    drop_row(target, label)
    copy_row(source, label, target, label)


def _merge_results(source: Store, target: Store, label: str) -> None:
    """Take the source's row, unless the target's is finished, or both are only begun."""
    here = _stored_provenance(target, label)
    there = _stored_provenance(source, label)
    if here and there and not (here.may_be_same_model(there) and here.is_read_like(there)):
        raise another_model(label)
    if target.file(label, RESULT).exists():
        return
    if has_result(source, label) or not has_work(target, label):
        _replace_row(source, target, label)


def _merge_variants(source: Store, target: Store, label: str) -> None:
    for part in parts_of(source, label):
        _merge_results(part.store, target.variant(part.variant), part.label)
    if not has_result(target, label):
        Record(target, label).write(Record(source, label).read())


def _check_same_vlm(source: Store, target: Store, label: str) -> None:
    for row in cube_rows(target, label):
        replies = [*replies_of(target, row).values(), *replies_of(source, row).values()]
        setups = set()
        for reply in replies:
            if not reply.filtered:
                setups.add(json.dumps([reply.identity or reply.source, reply.settings, reply.mode], sort_keys=True))
        served_models = {reply.served_model for reply in replies if reply.served_model}
        if len(setups) > 1 or len(served_models) > 1:
            raise ProbeError(f"{row} has other weights or settings there. Change one of the labels with stage=rename.")


def _pool_replies(source: Store, target: Store, label: str) -> None:
    """Add the source's lines. A question that both have answered keeps the target's reply."""
    for path in files_of(source, label):
        target_path = target.out / path.relative_to(source.out)
        if path.suffix not in _LINE_SUFFIXES:
            copy_new(path, target_path)
            continue
        key = itemgetter("question") if path.suffix == ".jsonl" else json.dumps
        known = set(map(key, read_lines(target_path)))
        for line in read_lines(path):
            if key(line) not in known:
                append_line(target_path, line)


def _merge_replies(source: Store, target: Store, label: str) -> None:
    if not has_work(target, label):
        _replace_row(source, target, label)
    else:
        _check_same_vlm(source, target, label)
        if not target.layout.is_adaptive:
            _pool_replies(source, target, label)
        elif len(replies_of(source, label)) > len(replies_of(target, label)):
            raise ProbeError(f"{label} has got further there than here. Remove or rename one of the two rows.")
    served = first_served(replies_of(target, label).values())
    check_served_once(served, replies_file(target, label))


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
