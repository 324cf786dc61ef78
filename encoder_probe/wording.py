"""Numbers in sentences, and settings as a command."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence


def count(number: int, noun: str, plural: str = "") -> str:
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"


def number(value: float, digits: int = 3, *, is_signed: bool = False) -> str:
    rounded = round(value, digits) + 0  # which turns −0 into 0
    sign = "+" if is_signed else ""
    return f"{rounded:{sign}.{digits}f}".replace("-", "−")


def with_interval(value: float, low: float, high: float, digits: int = 3, *, is_signed: bool = False) -> str:
    value_text, low_text, high_text = (number(end, digits, is_signed=is_signed) for end in (value, low, high))
    if math.isfinite(low) and math.isfinite(high):
        return f"{value_text} (95% interval {low_text} to {high_text})"
    if math.isfinite(low):
        return f"{value_text} (95% interval {low_text} or more)"
    if math.isfinite(high):
        return f"{value_text} (95% interval up to {high_text})"
    return value_text


def some_of(names: Sequence[object], most: int = 3) -> str:
    """List the first few, as in "a, b, c and 2 more"."""
    shown = [str(name) for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most} more")
    if len(shown) < 2:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} and {shown[-1]}"


def _quoted(text: str) -> str:
    """Quote it for Hydra, which takes backslashes as escapes only before a quote. The closing quote counts."""

    def escape(match: re.Match[str]) -> str:
        backslashes, quote = match.groups()
        return 2 * backslashes + (r"\"" if quote else "")

    text = text.replace("${", r"\${")
    text = re.sub(r'(\\*)("|\Z)', escape, text)
    return f'"{text}"'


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
    return text if re.fullmatch(r"[\w./:@+-]+", text, re.ASCII) else _quoted(text)


def command_line(settings: Mapping[str, object]) -> str:
    """Write settings as a command that the shell and Hydra both read as meant."""
    overrides = [shlex.quote(f"{key}={_value(value)}") for key, value in settings.items()]
    return " ".join(["python -m encoder_probe", *overrides])
