"""Hydra's part: from command-line overrides to plain values, one mapping per variant of a sweep."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic.fields import FieldInfo

from encoder_probe.errors import ProbeError, check_keys, did_you_mean
from encoder_probe.runner.cluster import Launcher
from encoder_probe.settings import takes_text

_DEFAULTS = "setting_defaults"
_MODEL_KEYS = ("encoder", "vlm", "weights", "sources")
_LAUNCHERS_TEXT = re.compile(r"hydra\.launcher\.(name|partition|account|qos|comment|constraint|exclude)")
# A whole item of a list or a sweep, outside quotes, calls and interpolations.
_WORD = re.compile(r"""'.*?'|".*?"|\(.*\)|\{.*?\}|(?<![^\[,]) *(?!null *(?:[],]|$))([\w.+=#/:@*~-]+) *(?![^],])""")
# A value in which nothing but its commas has a meaning to Hydra.
_PLAIN = re.compile(r"""(?!\[|(choice|range|glob|sort|shuffle|tag|str)\()[^'"\\{]+""")
_LAUNCHERS = {"BasicLauncher": "", "SlurmLauncher": "slurm", "LocalLauncher": "local"}


def _resolved(node: DictConfig) -> Any:
    return OmegaConf.to_container(node, resolve=True)


def plain(config: DictConfig) -> dict[str, Any]:
    """Give our own settings, without Hydra's."""
    keys = [str(key) for key in config if key != "hydra"]
    return _resolved(OmegaConf.masked_copy(config, keys))


def as_yaml(config: DictConfig, part: str) -> str:
    hydra = {"hydra": OmegaConf.to_container(config.hydra)}
    parts = {"job": plain(config), "hydra": hydra, "all": hydra | plain(config)}
    return OmegaConf.to_yaml(parts[part])


def launcher(config: DictConfig) -> Launcher | None:
    """Give the launcher, or None where tasks run on this machine."""
    options = {key: value for key, value in _resolved(config.hydra.launcher).items() if value is not None}
    name = options.pop("_target_", "").rpartition(".")[2]
    check_keys("launcher", [name], _LAUNCHERS)
    if not _LAUNCHERS[name]:
        return None
    return Launcher(_LAUNCHERS[name], options, _resolved(config.hydra.job.env_set))


def _explain(error: Exception, known: Collection[str]) -> str:
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override!r}. Write KEY=VALUE, and quote odd characters: \"out='a (b)'\"."
    if isinstance(error, MissingConfigException) and error.options:
        return f"There is no {error.missing_cfg_file}; choose from {', '.join(error.options)}."
    if first_line.startswith("Config group override"):
        return "protocol, +sweep and +cluster each take a name, such as protocol=uniform."
    if match := re.match(r"Could not override '([^']+)'", first_line):
        if match[1] in ("sweep", "cluster"):
            return f"Write +{match[1]}=… with a plus sign."
        if match[1].startswith("hydra.launcher."):
            return f"{match[1]} is not a setting of this launcher. Is +cluster=slurm missing?"
        by_end = [key for key in known if key.endswith(f".{match[1]}")]
        hint = f" Did you mean {by_end[0]}?" if by_end else did_you_mean(match[1], known)
        return f"Unknown setting {match[1]!r}.{hint}"
    return first_line


@contextmanager
def hydra_session(defaults: Mapping[str, Any]) -> Iterator[None]:
    """Set Hydra up. `defaults` has every setting, by its dotted key. conf/config.yaml starts from them."""
    node = OmegaConf.create()
    for key, value in defaults.items():
        OmegaConf.update(node, key, str(value) if isinstance(value, Path) else value)
    ConfigStore.instance().store(_DEFAULTS, node)
    with initialize_config_module("encoder_probe.conf", job_name="encoder_probe", version_base="1.3"):
        try:
            yield
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            raise ProbeError(_explain(error, defaults)) from error


def _check_against_defaults(given: Mapping[str, Any]) -> None:
    """Refuse a misspelt key, also in the groups that this stage does not use."""
    known = plain(ConfigStore.instance().load(f"{_DEFAULTS}.yaml").node)
    check_keys("setting", given, known)
    for group, values in given.items():
        if not isinstance(known[group], dict):
            continue
        if not isinstance(values, dict):
            raise ProbeError(f"{group} is a group of settings. Set one of them, such as {group}.{min(known[group])}.")
        if group != "processor":  # whose options are the model's own
            check_keys(f"{group} setting", values, known[group])


def _is_text_setting(key: str, fields: Mapping[str, FieldInfo]) -> bool:
    if key in fields:
        return takes_text(fields[key].annotation)
    return _LAUNCHERS_TEXT.fullmatch(key) is not None


def _quote_word(match: re.Match[str]) -> str:
    bare_word = match[1]
    return f"'{bare_word}'" if bare_word else match[0]


def with_text_quoted(override: str, fields: Mapping[str, FieldInfo]) -> str:
    """Quote each bare word in the value of a key that takes text. `null` keeps its meaning.

    Hydra would read 1.10 and 2025_12_25 as numbers, and refuse the = in epoch=3-step=800.ckpt.
    """
    key, equals, value = override.partition("=")
    name = key.lstrip("+")
    if not _is_text_setting(name, fields):
        return override
    if _PLAIN.fullmatch(value):
        items = [item.strip() for item in value.split(",")]
        quoted = ",".join(item if item == "null" else f"'{item}'" for item in items)
    else:
        quoted = _WORD.sub(_quote_word, value)
    return key + equals + quoted


def compose_variants(overrides: list[str]) -> list[DictConfig]:
    """Compose one config for each combination of comma-separated values. Models stay together, as a list."""
    choices = []
    for text, override in zip(overrides, OverridesParser.create().parse_overrides(overrides), strict=True):
        key = override.get_key_element()
        if not override.is_discrete_sweep():
            choices.append([text])
        elif key in _MODEL_KEYS and f"${{{key}}}" not in " ".join(overrides):
            choices.append([f"{key}=[{','.join(override.sweep_string_iterator())}]"])
        else:
            choices.append([f"{key}={value}" for value in override.sweep_string_iterator()])
    configs = [compose("config", list(variant), return_hydra_config=True) for variant in product(*choices)]
    if not configs:
        raise ProbeError("A range in this command is empty.")
    _check_against_defaults(plain(configs[0]))
    return configs


def _dotted(key: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _dotted(f"{key}.{name}", inner)
    elif value is not None:
        yield key


def typed_settings(overrides: list[str], known: Collection[str]) -> list[str]:
    """List those of the `known` dotted keys that the overrides give a value. A preset's are not among them."""
    typed: list[str] = []
    for override in OverridesParser.create().parse_overrides(overrides):
        if not override.is_delete():
            typed += _dotted(override.key_or_group, override.value())
    typed = ["protocol.sampling" if key == "protocol" else key for key in typed]

    def is_typed(setting: str) -> bool:
        return any(key == setting or key.startswith(f"{setting}.") for key in typed)

    return [setting for setting in known if is_typed(setting)]
