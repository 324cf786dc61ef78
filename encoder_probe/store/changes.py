"""A change to many of a study's files, which happens whole or not at all.

The change is made on a copy, and one rename commits it. Any command that finds a committed change carries it out,
which is safe to repeat.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from encoder_probe.errors import ProbeError
from encoder_probe.store.files import (
    clear_scratch,
    copy_new,
    locked,
    move_in,
    read_json,
    remove,
    replacing,
    replacing_folder,
    scratch_name,
    write_json,
)

# Files and folders in `out`. True marks one that is large and never changed, so that a link will do for a copy.
Names = Mapping[str, bool]

_PENDING = Path("parts", "change")
_LOCK = Path("parts", "change.lock")


def _version(path: Path) -> tuple[int, int]:
    return path.lstat().st_ino, path.lstat().st_mtime_ns


def _pieces(folder: Path) -> dict[str, Path]:
    """List by relative name the things that are replaced as a whole: files, links and cubes."""
    pieces: dict[str, Path] = {}
    for entry in folder.iterdir():
        is_plain_folder = entry.is_dir() and not entry.is_symlink() and entry.suffix != ".zarr"
        if is_plain_folder:
            pieces |= {f"{entry.name}/{name}": path for name, path in _pieces(entry).items()}
        elif entry.suffix != ".lock":
            pieces[entry.name] = entry
    return pieces


def _piece_versions(folder: Path) -> dict[str, tuple[int, int]]:
    return {name: _version(path) for name, path in _pieces(folder).items()}


def working_copy(out: Path, names: Names, copy: Path) -> None:
    copy.mkdir()
    for name, is_linked in names.items():
        if is_linked and (out / name).exists():
            (copy / name).symlink_to((out / name).absolute())
        else:
            copy_new(out / name, copy / name)


def _versions(out: Path, names: Names) -> dict[Path, tuple[int, int]]:
    """Note the version of each file that `working_copy` copies, so that any later write to it shows."""
    paths = []
    for name, is_linked in names.items():
        if not is_linked:
            paths += [out / name, *(out / name).rglob("*")]
    versions = {}
    for path in paths:
        is_scratch = any(part.startswith(".") for part in path.relative_to(out).parts)
        with suppress(FileNotFoundError):
            if path.is_file() and not is_scratch and path.suffix != ".lock":
                versions[path] = _version(path)
    return versions


@contextmanager
def changing(out: Path, own_files: Callable[[], Names]) -> Iterator[Path]:
    """Give a copy of these files and folders of `out` to change. The copy's parent is free for other scratch work.

    Changes take turns. One is refused if the study was written to meanwhile, by a sweep or for lack of locks.
    """
    overtaken = ProbeError(f"Another command wrote to {out} meanwhile, so this one changed nothing. Run it again.")
    pending = out / _PENDING
    pending.parent.mkdir(parents=True, exist_ok=True)
    with locked(out / _LOCK):
        _complete(out)
        clear_scratch(pending.parent, pending.name)
        names = own_files()
        study_as_copied = _versions(out, names)
        scratch = scratch_name(pending)
        scratch.mkdir()
        copy = scratch / "study"
        try:
            working_copy(out, names, copy)
            before = _piece_versions(copy)
            yield copy
            after = _piece_versions(copy)
            written = [name for name, version in after.items() if version != before.get(name)]
            removed = sorted(before.keys() - after.keys())
            write_json(scratch / "steps.json", {"write": written, "remove": removed})
            if _versions(out, own_files()) != study_as_copied:
                raise overtaken
            if not move_in(scratch, pending):  # this is the commit
                raise overtaken
        except FileNotFoundError:
            if _versions(out, own_files()) != study_as_copied:
                raise overtaken from None
            raise
        finally:
            remove(scratch)
        _complete(out)


def _remove_with_empty_folders(out: Path, name: str) -> None:
    remove(out / name)
    with suppress(OSError):
        for folder in Path(name).parents[:-1]:
            (out / folder).rmdir()


def _carry_out(pending: Path, out: Path, steps: dict[str, list[str]]) -> None:
    for folder in {(out / name).parent for name in steps["write"]}:
        folder.mkdir(parents=True, exist_ok=True)
        clear_scratch(folder)
    # The cubes are swapped last, one right after the other.
    with ExitStack() as cubes:
        for name in steps["write"]:
            source = pending / "study" / name
            target = out / name
            if source.is_symlink():
                with suppress(FileExistsError):
                    target.symlink_to(source.readlink())
            elif source.is_dir():
                new_cube = cubes.enter_context(replacing_folder(target))
                shutil.copytree(source, new_cube, dirs_exist_ok=True)
            else:
                with replacing(target) as file:
                    file.write(source.read_bytes())
    for name in steps["remove"]:
        _remove_with_empty_folders(out, name)


def _complete(out: Path) -> None:
    pending = out / _PENDING
    steps = read_json(pending / "steps.json")
    if not steps:
        return
    done = scratch_name(pending)
    try:
        _carry_out(pending, out, steps)
        pending.rename(done)
    except OSError:
        if pending.exists():  # if it is gone, another command that no lock kept out has completed it
            raise
    else:
        remove(done)


def complete_change(out: Path) -> None:
    """Carry out a change that was committed and then interrupted."""
    if (out / _PENDING).is_dir():
        with locked(out / _LOCK):
            _complete(out)
