"""Reads the commands of a report or a message as a user would copy them."""

import html
import re
import shlex
from pathlib import Path

from encoder_probe.experiments import STAGES
from encoder_probe.stages.judging import finding_of, verdicts_of
from encoder_probe.store.cubes import open_cube


def commands_of(out):
    """List each command's settings."""
    blocks = re.findall(r'<pre class="commands">(.*?)</pre>', (out / "report" / "index.html").read_text(), re.S)
    lines = html.unescape("\n".join(blocks)).splitlines()
    return [words[3:] for line in lines if (words := shlex.split(line, comments=True))]


def undo_command(outcome):
    """List the settings of the command that `stage=remove` prints."""
    return shlex.split(outcome.text.partition("To put it back:")[2].strip().splitlines()[0])[3:]


def stored_commands(out, stage, cube=None):
    """List the settings that a stage's section gives, without exporting its figures."""
    store = STAGES[stage].store(Path(out))
    return STAGES[stage].section_of(store, open_cube(store.cube) if cube is None else cube).commands


def finding(cube):
    """Give what a run would print of a cube."""
    stage = STAGES[cube.attrs["stage"]]
    return " ".join(finding_of(stage, cube, verdicts_of(stage, cube)))
