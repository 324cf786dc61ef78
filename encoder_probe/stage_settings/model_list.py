"""`models=FILE.yaml`: encoders with settings of their own."""

from collections.abc import Mapping
from typing import Any

from encoder_probe.errors import ProbeError, check_keys, describe
from encoder_probe.settings import as_path

KEYS = ("encoder", "weights", "label", "series", "group", "control", "readout", "metric", "input_size")
_EXAMPLE = "- {encoder: timm:resnet18, weights: run/last.ckpt, label: mine}"


def _load(path: object) -> Any:
    """Read every value as text, so that a label such as 1.10 or `no` is not changed."""
    import yaml

    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            keys = [key.value for key, _ in node.value]
            if twice := [key for key in keys if keys.count(key) > 1]:
                line = node.start_mark.line + 1
                raise ProbeError(f"{path}: the model at line {line} has {twice[0]} twice. Is a dash missing?")
            return super().construct_mapping(node, deep)

    try:
        return yaml.load(as_path(path).read_bytes(), Loader)
    except (OSError, yaml.YAMLError) as error:
        raise ProbeError(f"models={path} cannot be read ({describe(error)}). A * or # needs quotes.") from error


def _is_blank(value: object) -> bool:
    return isinstance(value, str) and value in ("", "null", "~")


def _entry(item: object) -> dict[str, Any]:
    as_written = item if isinstance(item, Mapping) else {"encoder": item}
    entry = {str(key).strip().lower().replace("-", "_"): value for key, value in as_written.items()}
    check_keys("key", entry, KEYS)
    entry = {key: value for key, value in entry.items() if not _is_blank(value)}
    if "encoder" not in entry:
        raise ProbeError(f"It has no encoder. A line looks like this: {_EXAMPLE}")
    return entry


def read_model_list(value: object) -> list[tuple[str, dict[str, Any]]]:
    """Read a file, or a list from Python. Each entry comes with its place, for messages."""
    is_from_python = isinstance(value, list | tuple)
    where = "models" if is_from_python else value
    items = value if is_from_python else _load(value)
    if isinstance(items, Mapping) and [key.lower() for key in items] == ["models"]:
        (items,) = items.values()
    if not isinstance(items, list | tuple) or not items:
        raise ProbeError(f"{where} must be a list of models, with lines like this: {_EXAMPLE}")
    entries = []
    for number, item in enumerate(items, 1):
        try:
            entries.append((f"{where}, model {number}", _entry(item)))
        except ProbeError as error:
            raise ProbeError(f"{where}, model {number}: {error}") from None
    return entries
