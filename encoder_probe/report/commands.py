"""Writes settings back as a command that the shell and Hydra both read as meant."""

import re
import shlex
from collections.abc import Mapping

from hydra.core.override_parser.types import Quote, QuotedString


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
    return QuotedString(text.replace("${", r"\${"), Quote.double).with_quotes()


def command_line(settings: Mapping[str, object]) -> str:
    return " ".join(
        ["python -m encoder_probe", *(shlex.quote(f"{k}={_value(v)}") for k, v in settings.items())]
    )
