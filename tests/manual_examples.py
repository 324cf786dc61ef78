"""The manual's examples of a scene and an experiment, as a user would save them."""

import re
import shlex
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs/guides/extending.md").read_text()
MODULES = dict(re.findall(r"```python\n# (\w+)\.py\n(.*?)```", PAGE, re.S))
COMMANDS = [shlex.split(line) for line in re.findall(r"^python -m encoder_probe (.*)", PAGE, re.M)]


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """Works in a folder with those modules. Gives a function that saves one again, with a change."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    saved = set()

    def save(name, old="", new="", to=None):
        assert old in MODULES[name]
        Path(f"{to or name}.py").write_text(MODULES[name].replace(old, new))
        sys.modules.pop(to or name, None)
        saved.add(to or name)

    for name in MODULES:
        save(name)
    yield save
    for name in saved:
        sys.modules.pop(name, None)
