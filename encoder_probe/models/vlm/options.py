"""How models are asked: the `generation`, `processor` and `api` settings, checked."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from encoder_probe import checks
from encoder_probe.errors import ProbeError
from encoder_probe.models.options import PLAIN, EncoderOptions

OPENAI_URL = "https://api.openai.com/v1"


def _base_url(given: object) -> str:
    # The messages leave the value out, since it may hold a key.
    url = str(given or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).rstrip("/")
    try:
        parts = urlsplit(url)
        well_formed = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        well_formed = False
    if not well_formed:
        raise ProbeError("api.base_url must look like http://localhost:8000/v1.")
    if parts.username or parts.password or parts.query:
        raise ProbeError(
            "api.base_url is stored, so it must hold no password or query. Put the key in $OPENAI_API_KEY."
        )
    return url


@dataclass(frozen=True)
class ApiOptions:
    base_url: str
    key_env: str = "OPENAI_API_KEY"
    concurrency: int = 8
    timeout: float = 120
    retries: int = 4
    schema: str = "auto"
    input_price: float | None = None
    output_price: float | None = None
    max_cost: float | None = None
    extra_body: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def checked(cls, api: Mapping[str, Any]) -> "ApiOptions":
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(api["key_env"])):
            raise ProbeError("api.key_env must be the upper-case name of an environment variable, not the key itself.")
        money = {
            key: checks.optional(checks.number, f"api.{key}", api[key], 0, 1e9)
            for key in ("input_price", "output_price", "max_cost")
        }
        unpriced = [money[key] is None for key in ("input_price", "output_price")]
        if any(unpriced) and (not all(unpriced) or money["max_cost"] is not None):
            raise ProbeError("Costs and api.max_cost need both api.input_price and api.output_price.")
        return cls(
            base_url=_base_url(api["base_url"]),
            key_env=api["key_env"],
            concurrency=checks.integer("api.concurrency", api["concurrency"], 1, 256),
            timeout=checks.number("api.timeout", api["timeout"], 0.01, 3600),
            retries=checks.integer("api.retries", api["retries"], 0, 20),
            schema=checks.one_of("api.schema", api["schema"], ("auto", "always", "never")),
            extra_body=dict(api["extra_body"]),
            **money,
        )


@dataclass(frozen=True)
class AskOptions:
    api: ApiOptions
    model: EncoderOptions = field(default_factory=EncoderOptions)
    temperature: float | None = None
    max_tokens: int | None = None
    processor: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def checked(cls, settings: Mapping[str, Any]) -> "AskOptions":
        generation, model = settings["generation"], EncoderOptions.pick(settings)
        if model.precision in PLAIN:  # a VLM's half precision is always plain
            model = replace(model, precision=model.precision.removesuffix("_plain"))
        return cls(
            ApiOptions.checked(settings["api"]),
            model,
            checks.optional(checks.number, "generation.temperature", generation["temperature"], 0, 2),
            checks.optional(checks.integer, "generation.max_tokens", generation["max_tokens"], 1, 1_000_000),
            {key: value for key, value in settings["processor"].items() if value is not None},
        )

    def affecting(self, label: str) -> dict[str, Any]:
        """The settings that shape this model's replies, by their names on the command line."""
        generation = {"generation.temperature": self.temperature, "generation.max_tokens": self.max_tokens}
        api = {f"api.{key}": getattr(self.api, key) for key in ("base_url", "schema")}
        by_backend = {
            "hf": generation | {f"++processor.{key}": value for key, value in self.processor.items()},
            "openai": generation | api | {f"++api.extra_body.{k}": v for k, v in self.api.extra_body.items()},
        }
        return {key: value for key, value in by_backend.get(label.partition(":")[0], {}).items() if value is not None}
