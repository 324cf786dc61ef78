"""Hydra's part: from command-line overrides to plain settings, one mapping per variant of a sweep."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from hydra import compose, initialize_config_module
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from encoder_probe import checks
from encoder_probe.errors import ProbeError, did_you_mean

Settings = dict[str, Any]
_MODEL_KEYS = ("encoder", "vlm")


def plain(config: DictConfig) -> Settings:
    ours = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return cast(Settings, OmegaConf.to_container(ours, resolve=True))


def _dotted_keys(settings: Settings, prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _dotted_keys(value, f"{prefix}{key}.")


def _explain(error: Exception) -> str:
    first_line = str(error).strip().splitlines()[0]
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override!r}. Write KEY=VALUE, and quote odd characters: \"out='a (b)'\"."
    if isinstance(error, MissingConfigException) and error.options:
        return f"There is no {error.missing_cfg_file}; choose from {', '.join(error.options)}."
    if match := re.match(r"Could not override '([^']+)'", first_line):
        if match[1] in ("sweep", "cluster"):
            return f"Write +{match[1]}=… with a plus sign."
        if match[1].startswith("hydra.launcher."):
            return f"{match[1]} is not a setting of this launcher. Is +cluster=slurm missing?"
        known = list(_dotted_keys(plain(compose("config"))))
        by_end = [key for key in known if key.endswith(f".{match[1]}")]
        hint = f" Did you mean {by_end[0]}?" if by_end else did_you_mean(match[1], known)
        return f"Unknown setting {match[1]!r}.{hint}"
    return first_line


@contextmanager
def hydra_session() -> Iterator[None]:
    with initialize_config_module("encoder_probe.conf", job_name="encoder_probe", version_base="1.3"):
        try:
            yield
        except (HydraException, OmegaConfBaseException) as error:
            raise ProbeError(_explain(error)) from error


def compose_variants(overrides: list[str]) -> list[DictConfig]:
    """One config for each combination of comma-separated values. Models stay together, as a list."""
    parser = OverridesParser.create()
    parsed = parser.parse_overrides(overrides)
    for index, override in enumerate(parsed):
        key = override.key_or_group
        if key in _MODEL_KEYS and override.is_choice_sweep() and f"${{{key}}}" not in " ".join(overrides):
            parsed[index] = parser.parse_override(f"{key}=[{','.join(override.sweep_string_iterator())}]")
    (variants,) = BasicSweeper.split_arguments(parsed, max_batch_size=None)
    configs = [compose("config", variant, return_hydra_config=True) for variant in variants]
    if any(item.startswith("+") and not item.startswith(("+sweep=", "+cluster=")) for item in overrides):
        given, known = plain(configs[0]), plain(compose("config"))
        checks.known_keys("setting", given, known)
        for group, keys in known.items():
            if isinstance(keys, dict) and group != "processor":  # whose options are the model's own
                checks.known_keys(f"{group} setting", given[group], keys)
    return configs
