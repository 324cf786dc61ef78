"""Writes settings back as a command that the shell and Hydra both read as meant."""

import re
import shlex
from collections.abc import Mapping


def _value(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_value, value))}]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if value is None:
        return "null"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if re.fullmatch(r"[\w./:@+-]+", text, re.ASCII):
        return text
    # Hydra takes backslashes as escapes only before a quote, and the closing one counts.
    escaped = re.sub(r'(\\*)("|\Z)', lambda match: 2 * match[1] + (match[2] and r"\""), text.replace("${", r"\${"))
    return f'"{escaped}"'


def command_line(settings: Mapping[str, object]) -> str:
    return " ".join(["python -m encoder_probe", *(shlex.quote(f"{k}={_value(v)}") for k, v in settings.items())])
