import errno
import fcntl
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import numpy as np
import pytest
import xarray as xr

from encoder_probe import ProbeError
from encoder_probe.store import files
from encoder_probe.store.cubes import open_cube, write_cube
from encoder_probe.store.files import is_locked, locked
from encoder_probe.store.records import Record
from encoder_probe.store.study import Store, slug


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)
    target = tmp_path / "cube"
    for name in ("old", "new"):
        with files.replacing_folder(target) as folder:
            (folder / name).touch()
            assert not (target / name).exists()
    with pytest.raises(OSError, match="full"), files.replacing_folder(target) as folder:
        (folder / "half").touch()
        raise OSError("full")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["cube", "new"]


@pytest.mark.parametrize("can_swap", [True, False])
def test_writers_with_no_lock_leave_a_whole_cube_and_readers_see_only_whole_ones(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)

    def write_and_read(number):
        cube = xr.Dataset({name: ("x", np.full(4, number)) for name in "abcd"}, attrs={"format_version": 1})
        write_cube(cube, tmp_path / "cube")
        return open_cube(tmp_path / "cube").to_array().values

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(write_and_read, range(1, 25)))
    assert all(each.shape == (4, 4) and each.min() == each.max() > 0 for each in seen)
    assert [path.name for path in tmp_path.iterdir()] == ["cube"]


def test_scratch_is_cleared_only_once_its_writer_is_gone(tmp_path, monkeypatch):
    script = "from pathlib import Path; from encoder_probe.store.files import *; scratch_name(Path('a')).mkdir()"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    kept = {files.scratch_name(tmp_path / "a"), tmp_path / ".a.0123abcd-1-0123456789ab.tmp", tmp_path / ".a.own.tmp"}
    for path in kept:
        path.touch()
    files.clear_scratch(tmp_path)
    assert set(tmp_path.iterdir()) == kept
    monkeypatch.setattr(files, "_ABANDONED_SECONDS", -1)
    files.clear_scratch(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".a.own.tmp"]


def test_of_two_runs_that_create_a_study_at_once_one_wins_and_the_other_is_refused(tmp_path, monkeypatch):
    both_ready, in_turn = threading.Barrier(2, timeout=30), threading.Lock()

    def at_the_last_moment(publish):
        """Both have found no settings and written their own. Each then publishes and reads back, in turn."""

        def wait_and_publish(*paths):
            both_ready.wait()
            in_turn.acquire()
            publish(*paths)

        return wait_and_publish

    def pin(seed):
        try:
            Store(tmp_path, "thresholds").pin({"seed": seed})
            return seed
        except ProbeError:
            return None
        finally:
            in_turn.release()

    for name in ("link", "replace"):
        monkeypatch.setattr(os, name, at_the_last_moment(getattr(os, name)))
    with ThreadPoolExecutor(2) as pool:
        winners = set(pool.map(pin, (1, 2))) - {None}
    assert winners == {Store(tmp_path, "thresholds").settings()["seed"]}


def test_a_lock_waits_for_its_holder_and_dies_with_it(tmp_path):
    script = "import fcntl, sys; fcntl.flock(f := open('lock', 'a'), fcntl.LOCK_EX); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdin=PIPE, stdout=PIPE) as holder:
        holder.stdout.readline()
        assert is_locked(tmp_path / "lock")
        with locked(tmp_path / "lock", on_wait=holder.kill):
            assert holder.wait(30) == -9
    assert is_locked(tmp_path / "lock") is False


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_simply_not_locked(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    with locked(tmp_path / "lock"), locked(tmp_path / "lock"):
        assert is_locked(tmp_path / "lock") is None


def test_labels_never_share_a_file_or_leave_the_folder():
    slugs = [slug(label).lower() for label in ("a/b", "a:b", "A/b", "../../a", "é" * 999)]
    assert len(set(slugs)) == 5
    assert all(len(name) < 100 and "/" not in name and "." not in name for name in slugs)


def test_a_running_record_counts_only_while_its_process_lives(tmp_path):
    study = Store(tmp_path, "thresholds")
    study.pin({})
    record = Record(study, "x")
    with locked(study.file("x", ".lock")), record.running():
        assert record.status().state == "running"
    assert record.status().state == "failed"
    record.update(host="another-node")  # whose locks we may not see
    assert record.status().state == "running"
    os.utime(study.file("x", ".task.json"), (0, time.time() - 600))
    assert "was killed" in record.status().detail
