"""A change to many of a study's files, which happens whole or not at all.

It is made on a copy. One rename then commits it, and whoever finds it committed carries it out, as often as need be.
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

# Files and folders in `out`, each with whether a link will do for a copy, since it is large and never changed.
Names = Mapping[str, bool]

_PENDING = Path("parts", "change")
_LOCK = Path("parts", "change.lock")


def _version(path: Path) -> tuple[int, int]:
    return path.lstat().st_ino, path.lstat().st_mtime_ns


def _pieces(folder: Path) -> dict[str, Path]:
    """List what is replaced as one: a file, a link or a cube."""
    found: dict[str, Path] = {}
    for each in folder.iterdir():
        if each.is_dir() and not each.is_symlink() and each.suffix != ".zarr":
            found |= {f"{each.name}/{name}": path for name, path in _pieces(each).items()}
        elif each.suffix != ".lock":
            found[each.name] = each
    return found


def working_copy(out: Path, names: Names, copy: Path) -> None:
    copy.mkdir()
    for name, is_linked in names.items():
        if is_linked and (out / name).exists():
            (copy / name).symlink_to((out / name).absolute())
        else:
            copy_new(out / name, copy / name)


def _versions(out: Path, names: Names) -> dict[Path, tuple[int, int]]:
    """Note what `working_copy` copies, so that any later write to it shows."""
    tops = [out / name for name, is_linked in names.items() if not is_linked]
    found = {}
    for path in (*tops, *(each for top in tops for each in top.rglob("*"))):
        is_scratch = any(part.startswith(".") for part in path.relative_to(out).parts)
        with suppress(FileNotFoundError):
            if path.is_file() and not is_scratch and path.suffix != ".lock":
                found[path] = _version(path)
    return found


@contextmanager
def changing(out: Path, own_files: Callable[[], Names]) -> Iterator[Path]:
    """Give a copy of these files and folders of `out`. Its parent is free for other scratch work.

    Changes take turns. One is refused if the study has moved under it, as a sweep or a lack of locks allows.
    """
    overtaken = ProbeError(f"Another command wrote to {out} meanwhile, so this one changed nothing. Run it again.")
    (out / _PENDING).parent.mkdir(parents=True, exist_ok=True)
    with locked(out / _LOCK):
        _complete(out)
        clear_scratch((out / _PENDING).parent, _PENDING.name)
        copied = _versions(out, names := own_files())
        (scratch := scratch_name(out / _PENDING)).mkdir()
        try:
            working_copy(out, names, copy := scratch / "study")
            before = {name: _version(path) for name, path in _pieces(copy).items()}
            yield copy
            after = _pieces(copy)
            written = [name for name, path in after.items() if _version(path) != before.get(name)]
            write_json(scratch / "steps.json", {"write": written, "remove": sorted(before.keys() - after.keys())})
            if _versions(out, own_files()) != copied or not move_in(scratch, out / _PENDING):
                raise overtaken
        except FileNotFoundError:
            if _versions(out, own_files()) != copied:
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
                shutil.copytree(source, cubes.enter_context(replacing_folder(target)), dirs_exist_ok=True)
            else:
                with replacing(target) as file:
                    file.write(source.read_bytes())
    for name in steps["remove"]:
        _remove_with_empty_folders(out, name)


def _complete(out: Path) -> None:
    pending = out / _PENDING
    if not (steps := read_json(pending / "steps.json")):
        return
    try:
        _carry_out(pending, out, steps)
        pending.rename(done := scratch_name(pending))
    except OSError:
        if pending.exists():  # or else another command, which no lock kept out, has completed it
            raise
    else:
        remove(done)


def complete_change(out: Path) -> None:
    """Carry out a change that was committed and then interrupted."""
    if (out / _PENDING).is_dir():
        with locked(out / _LOCK):
            _complete(out)
