"""Reads the commands of a report or a message as a user would copy them."""

import html
import re
import shlex


def commands_of(out):
    """List each command's settings."""
    blocks = re.findall(r'<pre class="commands">(.*?)</pre>', (out / "report" / "index.html").read_text(), re.S)
    lines = html.unescape("\n".join(blocks)).splitlines()
    return [words[3:] for line in lines if (words := shlex.split(line, comments=True))]


def undo_command(outcome):
    """List the settings of the command that `stage=remove` prints."""
    return shlex.split(outcome.text.partition("To put it back:")[2].strip().splitlines()[0])[3:]
