"""Numbers in sentences, and settings as a command."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def number(value: float, digits: int = 3, *, is_signed: bool = False) -> str:
    return f"{round(value, digits) + 0:{'+' * is_signed}.{digits}f}".replace("-", "−")


def with_interval(value: float, low: float, high: float, digits: int = 3, *, is_signed: bool = False) -> str:
    told, least, most = (number(each, digits, is_signed=is_signed) for each in (value, low, high))
    if math.isfinite(low) and math.isfinite(high):
        return f"{told} (95% interval {least} to {most})"
    if math.isfinite(low):
        return f"{told} (95% interval {least} or more)"
    return f"{told} (95% interval up to {most})" if math.isfinite(high) else told


def some_of(names: Sequence[object], most: int = 3) -> str:
    shown = list(map(str, names[:most]))
    if len(names) > most:
        shown.append(f"{len(names) - most} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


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
    """Write settings as a command that the shell and Hydra both read as meant."""
    return " ".join(["python -m encoder_probe", *(shlex.quote(f"{k}={_value(v)}") for k, v in settings.items())])
