"""The settings of every stage on encoders."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import IMAGE_BASELINES, PIXELS, ModelSpec, size_mark
from encoder_probe.models.encoders import registry
from encoder_probe.models.options import PLAIN, EncoderOptions
from encoder_probe.models.weights import checkpoint_paths
from encoder_probe.settings import UserPath, as_list
from encoder_probe.stage_settings.common import Label, StageSettings, labelled
from encoder_probe.stage_settings.model_list import KEYS, read_model_list
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import Scene, hashed_layers
from encoder_probe.store.results import Provenance, is_missing


def _encoders(value: object) -> list[ModelSpec]:
    return registry.expand(as_list(value))


def changed_settings(protocol: SceneSettings) -> dict[str, Any]:
    """List those that differ from the defaults, by their keys. A study knows its pictures only by their hashes."""
    changed = protocol.model_dump(exclude_defaults=True, exclude={"sampling", *protocol.derived})
    return {f"protocol.{key}": "YOUR_PICTURES" if key == "image" else value for key, value in changed.items()}


def _missing_controls(models: Sequence[ModelSpec]) -> list[ModelSpec]:
    """List the pretrained models that these rows have as their controls, and that are not among them."""
    listed = {(model.label, model.input_size) for model in models}
    controls = [model.pretrained() for model in models if model.compared_with == model.pretrained().label]
    missing = [control for control in controls if (control.label, control.input_size) not in listed]
    return list(dict.fromkeys(missing))


class EncoderSettings(EncoderOptions, StageSettings):
    """The settings of a stage on encoders. Each field of a subclass is a further key of the command line.

    Examples
    --------
    >>> from encoder_probe.extend import EncoderSettings
    >>> class GreySettings(EncoderSettings):
    ...     steps: int = 8
    >>> GreySettings.parse({"steps": "5", "protocol": {"scene": "disc"}}).steps
    5
    """

    encoder: Annotated[
        Annotated[tuple[ModelSpec, ...], BeforeValidator(_encoders)] | None,
        "BACKEND:NAME or a list; `roster` and `baselines` stand for those groups",
    ] = None
    models: Annotated[
        Annotated[Any, AfterValidator(read_model_list)] | None, "a YAML list of encoders with settings of their own"
    ] = None
    series: Annotated[str | None, "the training run that these checkpoints belong to, which names their curve"] = None
    group: Annotated[Label | None, "the condition that these rows are runs of"] = None
    control: Annotated[Label | None, "the label of the row to compare these with, or pretrained"] = None
    protocol: SceneSettings = Field(default_factory=SceneSettings)
    sizes: tuple[int, ...] = ()  # where the command has several, which then go into the labels

    rows: Any = None  # where a card has chosen them: the ModelSpecs, in place of those that the settings name

    derived = ("sizes", "rows")

    @model_validator(mode="before")
    @classmethod
    def _take_sizes(cls, values: Any) -> Any:
        sizes = values.get("input_size") if isinstance(values, Mapping) else None
        if not isinstance(sizes, list | tuple):
            return values
        checked = [EncoderOptions.parse({"input_size": size}).input_size for size in sizes]
        if None in checked or not checked:
            raise ProbeError("input_size must list sizes in pixels, as in [64,128].")
        return {**values, "input_size": None, "sizes": list(dict.fromkeys(checked))}

    def among(self, variants: Sequence[StageSettings]) -> Self:
        in_this_study = [other for other in variants if isinstance(other, EncoderSettings) and other.out == self.out]
        sizes = {other.input_size for other in in_this_study}
        if self.input_size and len(sizes) > 1:
            return self.model_copy(update={"sizes": (self.input_size,)})
        return self

    def _at_one_size(self) -> list[ModelSpec]:
        return [match for model in self.as_given() for match in checkpoint_paths.expand(model)]

    def _needs_size_in_label(self, model: ModelSpec) -> bool:
        """Tell whether its label needs its size, though the command has no other."""
        return False

    def _at_every_size(self) -> list[ModelSpec]:
        """Put the size into a label that would otherwise stand for several, and into that of its control."""
        each_size = [self.model_copy(update={"input_size": size}) for size in self.sizes] or [self]
        models = [model for settings in each_size for model in settings._at_one_size()]
        sizes = defaultdict(set)
        for model in models:
            sizes[model.label].add(model.input_size)
        marked = set()
        for model in models:
            is_ambiguous = self.sizes or len(sizes[model.label]) > 1
            if model.input_size and (is_ambiguous or self._needs_size_in_label(model)):
                marked.add((model.label, model.input_size))

        def told_apart(model: ModelSpec) -> ModelSpec:
            if model.input_size and (model.compared_with, model.input_size) in marked:
                model = replace(model, compared_with=model.compared_with + size_mark(model.input_size))
            return model.with_size_in_label() if (model.label, model.input_size) in marked else model

        return [told_apart(model) for model in models]

    def named(self) -> tuple[ModelSpec, ...]:
        """List each encoder with its variants, and one for each checkpoint and size."""
        if self.rows:
            return tuple(self.rows)
        by_label: dict[str, ModelSpec] = {}
        for model in self._at_every_size():
            first = by_label.setdefault(model.label, model)
            if model.is_optional:
                continue
            if first != model:
                raise ProbeError(f"Two models would have the label {model.label}. Give each a label of its own.")
            if first.is_optional:  # the user's own entry wins over a control that we added
                by_label[model.label] = model
        return tuple(by_label.values())

    def as_given(self) -> list[ModelSpec]:
        """List the encoders with their patterns of checkpoints. An entry's settings come before the command's."""
        if self.rows:
            return list(self.rows)
        models = [variant for model in self.encoder or () for variant in self.variants_of(model)]
        models = [replace(model, series=self.series or "") if model.checkpoint else model for model in models]
        models = self._with_design(models)
        inherited = self.model_dump(include=set(KEYS) - {"encoder", "label"})
        for where, entry in self.models or ():
            try:
                models += EncoderSettings.parse(inherited | entry).as_given()
            except ProbeError as error:
                raise ProbeError(f"{where}: {error}") from None
        models = list(labelled(models, self.label))
        return [*models, *_missing_controls(models)]

    def _with_design(self, models: list[ModelSpec]) -> list[ModelSpec]:
        """Give the command's group and control to its checkpoints, or failing those to its other models."""
        checkpoints = [model for model in models if model.checkpoint]
        encoders = [model for model in models if not model.is_baseline]
        pretrained = [model for model in encoders if not model.weights]
        subjects = checkpoints or pretrained or encoders

        def with_design(model: ModelSpec) -> ModelSpec:
            control = self.control or ""
            if control.lower() == "pretrained" or self.control == model.source:
                control = model.pretrained().label
            if control == model.label:
                control = ""
            return replace(model, group=self.group or "", compared_with=control)

        return [with_design(model) if model in subjects else model for model in models]

    def why_no_effect(self, key: str) -> str:
        if key == "series" and not any(model.checkpoint for model in self.as_given()):
            return "series names a run of checkpoints, so it needs weights=PATH."
        name = key.removeprefix("protocol.")
        return self.protocol.why_unused(name) if name in self.protocol.unused() else ""

    @classmethod
    def _added_fields(cls) -> list[str]:
        return [name for name in cls.model_fields if name not in EncoderSettings.model_fields]

    def shared(self) -> dict[str, Any]:
        """Give the scene's settings, and those that the subclass adds."""
        added = self.model_dump(mode="json", include=set(self._added_fields()))
        return added | self.protocol.in_effect().to_json()

    @classmethod
    def as_overrides(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        """Give the keys and values of a command that would have these `shared` settings."""
        added = {name: shared[name] for name in cls._added_fields()}
        return added | changed_settings(SceneSettings.parse(shared))

    def passes(self) -> float:
        """Count one model's forward passes, roughly, for a plan. NaN stands for unknown."""
        return math.nan

    def work(self) -> str:
        """Say how much one model has to do, for the opening of a run."""
        passes = self.passes()
        return "" if math.isnan(passes) else f"about {passes:,.0f} forward passes each"

    def per_row(self) -> dict[str, Any]:
        """Give the settings that may differ between a study's encoders. They go into a row's provenance."""
        return {}

    @classmethod
    def stored_per_row(cls, provenance: Provenance) -> dict[str, Any]:
        """Give a stored row's `per_row` settings. One that it lacks takes its default."""
        stored = {key: value for key, value in provenance.more.items() if not is_missing(value)}
        return {key: stored.get(key, default) for key, default in cls().per_row().items()}

    @classmethod
    def row_as_overrides(cls, per_row: dict[str, Any]) -> dict[str, Any]:
        """Give the keys and values of a command that would have these `per_row` settings."""
        return per_row

    def resolved(self, model: ModelSpec, multiply_adds: float, jump: str, *, on_gpu: bool) -> Self:
        """Replace each `auto` by what will run, for a model that takes so many multiply-adds an image.

        `jump` says what can make its embedding jump with the colour, if anything.
        """
        return self.model_copy(update={"precision": self.precision if self.precision in PLAIN else "fp32"})

    def check(self) -> None:
        """Refuse a run that its settings alone do not rule out, before anything is written."""
        for weights in self.weights or ():  # refuses a wrong one even where only baselines are named
            list(checkpoint_paths.expand(ModelSpec("", "", "", weights)))
        for model in self.as_given():
            stages = IMAGE_BASELINES.get(model.source)
            if stages and self.stage not in stages:
                raise ProbeError(f"{model.source} is for stage={' or '.join(stages)}. For colours, use baseline:srgb.")
        hashed_layers(self.protocol)  # refuses a scene that cannot be drawn
        if self.protocol.scene == "image":
            Scene(self.protocol).examples()


class WholeImageSettings(EncoderSettings):
    """For a stage whose images have no one colour. Raw pixels join every run, in place of the colour spaces."""

    def _chosen(self) -> tuple[ModelSpec, ...]:
        return tuple(model for model in super().named() if not model.is_baseline or model.source == PIXELS)

    def named(self) -> tuple[ModelSpec, ...]:
        chosen = self._chosen()
        if not super().named() or any(model.source == PIXELS for model in chosen):
            return chosen
        return (*chosen, replace(ModelSpec.parse(PIXELS), is_optional=bool(chosen)))

    def check(self) -> None:
        if not self._chosen():
            raise ProbeError(f"The colour spaces see one colour, and no pattern. Use encoder={PIXELS}.")


class EmbedSettings(EncoderSettings):
    unused_settings = (
        "out",
        "redo",
        "report",
        "gate",
        "checkpoint_seconds",
        "precision",
        "metric",
        "series",
        "group",
        "control",
    )

    stage: str = "embed"
    color_head: UserPath | None = None
