"""What the tests of releases share."""

import re
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).parent / "releases"
# Each has its step in the changelog.
NEW_DEFAULTS = {".api.key_env": "auto", ".generation.mode": "auto", ".judge.key_env": None, ".solver": "auto"}


def unpack(release, folder, monkeypatch):
    """Works in a copy of the release's archive, whose encoders can then be imported. Returns its study."""
    shutil.unpack_archive(HERE / f"{release}.zip", folder)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "own_encoders", raising=False)
    return folder / "study"


def commands():
    return [[*line.split(), "device=cpu", "out=study"] for line in Path("commands.txt").read_text().splitlines()]


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in leaves(item, f"{path}.{key}").items()}


def is_interval(name):
    """Intervals up to 0.6 were too narrow, so a later release gives others."""
    return re.search(r"[._](low|high)(\.\d+)*$", str(name)) is not None


def without_intervals(cube):
    return cube.drop_vars([name for name in cube if is_interval(name) and "threshold" not in name])


def only_those_of(before, cube):
    """Leave out the variables and coordinates that later releases added."""
    return cube.drop_vars(set(cube.variables) - set(before.variables))
