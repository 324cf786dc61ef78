"""How VLMs are named and asked."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from encoder_probe.errors import ProbeError, one_of
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.options import ModelOptions
from encoder_probe.settings import Settings, choice, number, whole

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_KEY = "OPENAI_API_KEY"
MODES = ("auto", "text", "constrained", "options")
BASELINE_NAMES = ("random", "always_a", "oracle")


def parse_vlm(text: object, key: str = "vlm") -> ModelSpec:
    """Parse a VLM's name. Only `vlm` may name a baseline."""
    spec = ModelSpec.parse(text)
    forms = {"hf": "hf:ID_OR_FOLDER", "openai": "openai:MODEL"}
    if key == "vlm":
        forms["baseline"] = "baseline:NAME"
    if spec.backend not in forms or not spec.name:
        raise ProbeError(f"Unknown {key} {text!r}: write {' or '.join(forms.values())}.")
    if spec.is_baseline:
        return replace(spec, name=one_of("baseline", spec.name.replace("-", "_"), BASELINE_NAMES))
    return spec


# These two leave the value out of their messages, since it may hold a key.
def _check_url(url: object) -> str:
    with suppress(ValueError):
        parts = urlsplit(str(url))
        if parts.username or parts.password or parts.query:
            raise ProbeError(
                "A base_url is stored, so it must hold no password or query. Name the key's variable in key_env."
            )
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return str(url).rstrip("/")
    raise ProbeError("A base_url, or $OPENAI_BASE_URL, must look like http://localhost:8000/v1.")


def _check_variable(name: object) -> object:
    if name not in (None, "auto") and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(name)):
        raise ValueError(" must be the upper-case name of an environment variable, not the key itself.")
    return name


def _url_in_environment() -> str:
    return os.environ.get("OPENAI_BASE_URL", "").rstrip("/")


def usual_key(url: str | None) -> str | None:
    """Name the environment variable that is known to hold this server's key, or return None."""
    return OPENAI_KEY if url in (OPENAI_URL, _url_in_environment()) else None


KeyVariable = Annotated[str | None, BeforeValidator(_check_variable)]


class ServerOptions(Settings):
    base_url: Annotated[
        str | None,
        BeforeValidator(lambda url: _check_url(url) if url else None),
        "null is $OPENAI_BASE_URL, or else OpenAI; for a judge, api.base_url",
    ] = None
    key_env: Annotated[
        KeyVariable, "the variable with the key; auto is OPENAI_API_KEY for OpenAI and $OPENAI_BASE_URL, or else none"
    ] = "auto"
    input_price: Annotated[float | None, number(0, 10**9), "per million tokens"] = None
    output_price: Annotated[float | None, number(0, 10**9)] = None
    max_cost: Annotated[float | None, number(0, 10**9), "per model and stage, earlier runs included"] = None

    @model_validator(mode="after")
    def _check_prices(self) -> Self:
        prices = (self.input_price, self.output_price)
        wants_costs = any(value is not None for value in (*prices, self.max_cost))
        if wants_costs and None in prices:
            raise ValueError(": costs and max_cost need both input_price and output_price.")
        return self

    def account(self) -> dict[str, Any]:
        """List the settings that say who pays, and how much. They name the key's variable, and never hold the key."""
        return self.model_dump(include={"key_env", "input_price", "output_price", "max_cost"}, exclude_none=True)


class ApiOptions(ServerOptions):
    concurrency: Annotated[int, whole(1, 256)] = 8
    timeout: Annotated[float, number(0.01, 3600), "seconds for a whole request"] = 120
    retries: Annotated[int, whole(0, 20)] = 4
    send_schema: Annotated[str, choice(("auto", "always", "never")), "or always, never"] = Field("auto", alias="schema")
    detail: Annotated[
        Annotated[str, choice(("auto", "low", "high", "original"))] | None,
        "of the image: auto, low, high or original; null is high for ColorBench, or else auto",
    ] = None
    extra_body: Annotated[dict[str, Any], "further request fields: +api.extra_body.seed=1"] = {}

    @field_validator("base_url")
    @classmethod
    def _resolve(cls, url: str | None) -> str:
        return url or _url_in_environment() or OPENAI_URL

    @field_validator("key_env")
    @classmethod
    def _resolve_key(cls, variable: str | None, info: ValidationInfo) -> str | None:
        return usual_key(info.data.get("base_url")) if variable == "auto" else variable


class GenerationOptions(Settings):
    insists_on_temperature: ClassVar[bool] = True  # if False, it is left out for a server that refuses it

    mode: Annotated[str, choice(MODES), "or text, constrained, options"] = "auto"
    temperature: Annotated[float | None, number(0, 2), "null is greedy, or the server's default"] = None
    max_tokens: Annotated[int | None, whole(1, 10**6), "null is 64 (4096 if it reasons), or the server's default"] = (
        None
    )

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.mode == "options" and self.temperature:
            raise ValueError(".mode=options takes the likeliest option, so it has no use for a temperature.")
        return self


class AskOptions(ModelOptions):
    # What the stage's questions call for, where the user leaves it open.
    usual_mode: ClassVar[str] = "text"
    usual_detail: ClassVar[str] = "auto"
    allows_half: ClassVar[bool] = True  # under precision=auto

    generation: GenerationOptions = Field(default_factory=GenerationOptions)
    processor: Annotated[dict[str, Any], "for hf:; add +processor.NAME=VALUE"] = {"do_image_splitting": None}
    api: ApiOptions = Field(default_factory=ApiOptions)

    @field_validator("processor")
    @classmethod
    def _drop_unset(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in options.items() if value is not None}

    @property
    def sends_schema(self) -> bool | None:
        """Tell whether a server is sent the schema. Return None if that depends on whether the server takes one."""
        if self.generation.mode in ("constrained", "text"):
            return self.generation.mode == "constrained"
        if self.api.send_schema in ("always", "never"):
            return self.api.send_schema == "always"
        return None

    def check_for(self, model: ModelSpec) -> None:
        if model.backend != "openai":
            return
        _check_url(self.api.base_url)  # it may have come from the environment
        mode = self.generation.mode
        schema = self.api.send_schema
        if mode == "options":
            raise ProbeError(f"generation.mode=options needs a local model's log-probabilities, so not {model.label}.")
        if (mode, schema) in (("constrained", "never"), ("text", "always")):
            raise ProbeError(f"generation.mode={mode} and api.schema={schema} contradict each other.")

    def with_mode(self, mode: str) -> Self:
        return self.model_copy(update={"generation": self.generation.model_copy(update={"mode": mode})})

    def affecting(self, model: ModelSpec) -> dict[str, Any]:
        """List the settings that shape this model's replies, by their names on the command line."""
        if model.is_baseline:
            return {}
        settings = {f"generation.{key}": value for key, value in self.generation}
        if model.backend != "hf" or self.generation.mode in ("auto", "text"):
            del settings["generation.mode"]
        if model.backend == "hf":
            settings["weights"] = model.weights or None
            settings |= {f"++processor.{key}": value for key, value in self.processor.items()}
        if model.backend == "openai":
            settings["api.base_url"] = _check_url(self.api.base_url)
            settings["api.schema"] = self.api.send_schema
            settings["api.detail"] = None if self.api.detail == "auto" else self.api.detail
            settings |= {f"++api.extra_body.{key}": value for key, value in self.api.extra_body.items()}
        return {key: value for key, value in settings.items() if value is not None}
