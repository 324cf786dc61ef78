"""A checkpoint file that training overwrites, such as last.ckpt. Its label means one step in every stage."""

from collections.abc import Iterable

from encoder_probe.errors import ProbeError
from encoder_probe.models.options import ROUND_TRIP_READOUT, TEXT_READOUT
from encoder_probe.monitor import Monitor
from encoder_probe.stages.job import Job
from encoder_probe.store import rows
from encoder_probe.store.cubes import relabel_rows
from encoder_probe.store.files import locked
from encoder_probe.store.records import Record
from encoder_probe.store.results import Provenance
from encoder_probe.store.study import Store


def _keep_point(store: Store, label: str, new_label: str, *, is_running: bool) -> None:
    """Move a row to `new_label`. After a kill at any moment, doing it again completes it."""
    record = Record(store, label)
    with locked(store.cube_lock):
        if rows.copy_result(store, label, new_label):
            relabel_rows(store.cube, "encoder", {label: new_label})
        task = record.read()
        rows.drop_row(store, label)
        if is_running:
            record.write(task)


def _has_other_weights(stored: Provenance, now: Provenance) -> bool:
    """Tell whether they are of other weights.

    A digest covers the input size, and a text tower or decoder if that was loaded. Stages may differ in those.
    """
    if stored.is_later_than(now) or now.is_later_than(stored):
        return True
    for readout in (TEXT_READOUT, ROUND_TRIP_READOUT):
        if (stored.readout == readout) != (now.readout == readout):
            return False
    return stored.input_size == now.input_size and stored.weights_sha256 != now.weights_sha256


def keep_earlier_points(job: Job, now: Provenance, stores: Iterable[Store], monitor: Monitor) -> None:
    """Keep the earlier points of a file that holds a later step `now`, and refuse any other mix among the stages."""
    label = job.model.label
    is_redo = job.settings.redo
    for store in stores:
        others = [row for row in rows.provenance_of(store, label) if _has_other_weights(row, now)]
        if not others:
            continue
        has_moved_on = all(now.is_later_than(other) for other in others)
        if has_moved_on and (job.model.pattern or is_redo):
            new_label = label + others[-1].point_suffix
            monitor.note(f"training has moved on. In {store.stage}, the earlier point is now {new_label}")
            _keep_point(store, label, new_label, is_running=store == job.store)
        elif store != job.store and not is_redo:
            raise ProbeError(
                f"stage={store.stage} has other weights as {label} in {store.out}. "
                "Give these another label, or add redo=true here and in that stage."
            )
