"""The settings that every stage has."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, StrictBool

from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.options import ModelOptions
from encoder_probe.settings import UserPath, number, whole


def _check_label(label: str) -> str:
    if not label.strip() or not label.isprintable() or len(label) > 200:
        raise ValueError(" must be one line of text, of up to 200 characters.")
    return label


Label = Annotated[str, AfterValidator(_check_label)]


def labelled(models: Sequence[ModelSpec], label: str | None) -> tuple[ModelSpec, ...]:
    """Label the one model, and its untrained controls after it. Baselines beside it keep their names."""
    if not label:
        return tuple(models)
    rows = [model for model in models if not model.is_baseline] or models
    trained = [model for model in rows if model.untrained_seed is None] or rows
    architectures = {replace(model, weights="") for model in rows}
    if len(trained) > 1 or len(architectures) > 1:
        raise ProbeError(f"label={label} names one row, and there are {len(rows)} models. Use models=FILE.yaml.")

    def with_label(model: ModelSpec) -> ModelSpec:
        if model in trained:
            return replace(model, given_label=label)
        if model in rows:
            return replace(model, given_label=f"{label}@{model.weights}")
        return model

    return tuple(with_label(model) for model in models)


class StageSettings(ModelOptions):
    unused_settings: ClassVar[tuple[str, ...]] = ()  # the beginnings of keys that it inherits and has no use for

    stage: Annotated[str, "an experiment or a command, as listed above"] = "thresholds"
    out: Annotated[UserPath, "the study's folder; the same command again resumes"] = Path("outputs/study")
    label: Annotated[Label | None, "the row's name, for one model"] = None
    redo: Annotated[StrictBool, "measure the named encoders again, though `out` has them"] = False
    report: Annotated[StrictBool, "false skips the page after a run"] = True
    gate: Annotated[StrictBool, "exit 3 if a row has a fault, or is worse than its control"] = False
    gate_margin: Annotated[float, number(0, 1), "by which a score may be worse, as a share of the control's"] = 0.1
    checkpoint_seconds: Annotated[float, number(0, 3600)] = 20
    array_task: Annotated[int | None, whole(0, 10**6), "run only this task of the sweep, as numbered by --plan"] = None

    @classmethod
    def used_keys(cls) -> list[str]:
        return [key for key in cls.dotted_fields() if not key.startswith(cls.unused_settings)]

    def why_no_effect(self, key: str) -> str:
        """Say why the other settings leave one of `used_keys` without effect, if they do."""
        return ""

    def among(self, variants: Sequence["StageSettings"]) -> Self:
        """Adjust to the other settings that the command's commas have made."""
        return self

    def named(self) -> tuple[ModelSpec, ...]:
        """List the models that the command names, one for each row."""
        return ()

    def shared(self) -> dict[str, Any]:
        """Give what all the models of a study must have in common, as JSON. A key that one lacks takes its default."""
        return {}

    def uses_gpu(self, model: ModelSpec) -> bool:
        return self.device != "cpu" and model.backend not in ("baseline", "openai")
