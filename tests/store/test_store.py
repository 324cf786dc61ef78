import os
import time

import pytest

from encoder_probe.store import atomic
from encoder_probe.store.locks import locked
from encoder_probe.store.records import Record
from encoder_probe.store.study import Study, slug


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    target = tmp_path / "cube"
    for name in ("old", "new"):
        with atomic.replacing_folder(target) as folder:
            (folder / name).touch()
            assert not (target / name).exists()
    with pytest.raises(OSError, match="full"), atomic.replacing_folder(target) as folder:
        (folder / "half").touch()
        raise OSError("full")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["cube", "new"]


def test_the_first_of_two_writers_wins_where_asked(tmp_path):
    for value in (1, 2):
        atomic.write_json(tmp_path / "a", value, keep_existing=True)
    assert atomic.read_json(tmp_path / "a") == 1


def test_labels_never_share_a_file_or_leave_the_folder():
    slugs = [slug(label).lower() for label in ("a/b", "a:b", "A/b", "../../a", "é" * 999)]
    assert len(set(slugs)) == 5
    assert all(len(name) < 100 and "/" not in name and "." not in name for name in slugs)


def test_a_running_record_counts_only_while_its_process_lives(tmp_path):
    study = Study(tmp_path, "thresholds")
    study.pin({})
    record = Record(study, "x")
    with locked(study.file("x", ".lock")), record.running():
        assert record.status().state == "running"
    assert record.status().state == "failed"
    record.update(host="another-node")  # whose locks we may not see
    assert record.status().state == "running"
    os.utime(study.file("x", ".task.json"), (0, time.time() - 600))
    assert "was killed" in record.status().detail
