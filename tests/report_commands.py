"""Reads a report's commands as a user would copy them."""

import html
import re
import shlex


def commands_of(out):
    """List each command's settings."""
    blocks = re.findall(r'<pre class="commands">(.*?)</pre>', (out / "report" / "index.html").read_text(), re.S)
    lines = html.unescape("\n".join(blocks)).splitlines()
    return [words[3:] for line in lines if (words := shlex.split(line, comments=True))]
