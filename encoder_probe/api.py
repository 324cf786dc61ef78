"""The library's entry points. They need no Hydra."""

import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from encoder_probe.errors import ProbeError, check_keys, one_of
from encoder_probe.imports import is_own_code

if TYPE_CHECKING:
    import xarray

    from encoder_probe.runner.task import Task
    from encoder_probe.stage_settings.encoder import EncoderSettings
    from encoder_probe.stages.encoder import EncoderStage

S = TypeVar("S", bound="EncoderSettings")


def _entries(models: Any) -> list[Any]:
    """List them as the setting `models` takes them. Several modules of one class are numbered."""
    if isinstance(models, Mapping):
        if "encoder" in models:  # one entry, and no mapping from labels
            return [models]
        return [{"encoder": model, "label": label} for label, model in models.items()]
    entries = []
    modules_seen = Counter[str]()
    for model in models:
        name = f"module:{type(model).__name__}"
        if callable(model):
            modules_seen[name] += 1
        if modules_seen[name] > 1:
            entries.append({"encoder": model, "label": f"{name} ({modules_seen[name]})"})
        else:
            entries.append(model)
    return entries


def _named_protocol(name: object) -> dict[str, Any]:
    """Read the settings that `protocol=NAME` stands for."""
    import yaml

    folder = resources.files("encoder_probe.conf") / "protocol"
    files = {file.name.removesuffix(".yaml"): file for file in folder.iterdir()}
    chosen = files[one_of("protocol", name, sorted(files))]
    return yaml.safe_load(chosen.read_text(encoding="utf-8"))


def _short_name(key: str) -> str:
    return key.rpartition(".")[2]


def _keywords(kind: "type[EncoderSettings]") -> dict[str, str]:
    """Map each keyword that a caller may use to its dotted key.

    A setting of a group may also go by its short name. Those of other stages are known too, so that the error can say
    which stage they are for. Later entries win: a full key over another stage's short name, and this stage's over both.
    """
    from encoder_probe.experiments import STAGES

    keywords: dict[str, str] = {}
    for stage in STAGES.values():
        if stage.model_key == "encoder":
            keywords |= {_short_name(key): key for key in stage.settings.used_keys()}
    for settings in (*(stage.settings for stage in STAGES.values()), kind):
        keywords |= {key: key for key in settings.dotted_fields()}
    keywords |= {_short_name(key): key for key in kind.used_keys() if _short_name(key) not in kind.model_fields}
    del keywords["encoder"], keywords["array_task"]
    return keywords


def _by_dotted_key(kind: "type[EncoderSettings]", settings: Mapping[str, Any]) -> dict[str, Any]:
    """Take a group's setting from a mapping, by its dotted key, or by its short name."""
    keywords = _keywords(kind)
    flat: list[tuple[str, Any]] = []
    for key, value in settings.items():
        if key == "protocol" and not isinstance(value, Mapping):
            value = _named_protocol(value)
        is_group = any(keyword.startswith(f"{key}.") for keyword in keywords)
        if is_group and isinstance(value, Mapping):
            flat += [(f"{key}.{name}", inner) for name, inner in value.items()]
        else:
            flat.append((key, value))
    check_keys("setting", (key for key, _ in flat), keywords)
    for key, times in Counter(keywords[key] for key, _ in flat).items():
        if times > 1:
            raise ProbeError(f"{key} is given twice.")
    return {keywords[key]: value for key, value in flat}


def _parse(kind: type[S], models: Any, settings: Mapping[str, Any]) -> S:
    from encoder_probe.experiments import refuse_unused

    by_key = _by_dotted_key(kind, settings)
    used_keys = kind.used_keys()
    nested: dict[str, Any] = {}
    for key, value in by_key.items():
        if key not in used_keys:
            continue
        group, _, name = key.rpartition(".")
        if group:
            nested.setdefault(group, {})[name] = value
        else:
            nested[name] = value
    if isinstance(models, list | tuple | Mapping):
        if nested.get("models") is not None:
            raise ProbeError("Give the models either as the first argument or as models=, and not both.")
        parsed = kind.parse(nested | {"models": _entries(models)})
    else:
        parsed = kind.parse(nested | {"encoder": models})
    refuse_unused((key for key, value in by_key.items() if value is not None), [parsed])
    return parsed


def _measure(stage: "EncoderStage[Any]", settings: "EncoderSettings", *, stores: bool) -> "xarray.Dataset":
    """Run the sweep in this process. A stored study gets every row that works before the first error is raised."""
    from encoder_probe.models.devices import choose_device
    from encoder_probe.runner import collecting, gate
    from encoder_probe.runner.driver import Sweep

    choose_device(settings.device)
    sweep = Sweep([settings])
    gate.check_in_advance(sweep.tasks)
    store = stage.store(settings.out)
    models = [task.model for task in sweep.tasks]
    errors = []
    cube = None

    def execute(tasks: "Sequence[Task]", _: object) -> None:
        for task in tasks:
            try:
                task.attempt(task.monitor())
            except Exception as error:
                error.add_note(f"The encoder was {task.model.label}.")
                if not stores:
                    raise
                errors.append(error)

    def finish() -> None:
        nonlocal cube
        if stores or settings.gate:  # the gate reads the stored cube
            cube = collecting.add_to_cube(stage, store, [model.label for model in models])
            if stores and settings.report and cube is not None:
                collecting.write_report(settings.out)
        elif (cube := stage.collect(store)) is not None:
            cube = collecting.labelled_cube(stage, store, cube)

    sweep.run(execute, finish)
    if errors:
        raise errors[0]
    if cube is None:
        raise ProbeError("None of these models has an untrained form.")
    gate.check_tasks(sweep.tasks)
    named = (model for model in models if not (model.is_baseline and model.is_optional))
    labels = [model.label for model in named if model.label in cube.indexes["encoder"]]
    if any(model.series for model in models):  # the cube has a run's checkpoints in step order
        labels = [label for label in cube.encoder.values if label in labels]
    return cube.sel(encoder=labels).drop_encoding()


def probe(
    spec_or_module: Any = None,
    stage: "str | EncoderStage[Any]" = "thresholds",
    out: str | Path | None = None,
    **settings: Any,
) -> "xarray.Dataset":
    """Run a stage on one or more encoders.

    Parameters
    ----------
    spec_or_module
        A name such as "timm:resnet18.a1_in1k"; a module from N×3×H×W sRGB in [0, 1] to N×D; a model straight
        from timm, transformers, open_clip or diffusers; a list of those; or a mapping from labels to those.
        It may also be given as `model`.
    stage
        The name of a stage on encoders, such as "thresholds", "discrimination" or "human"; or your own, as an
        `EncoderStage` or as "python:MODULE:STAGE".
    out
        A study's folder, to store and resume as the command line does. Without it, nothing is kept.
    **settings
        The stage's settings on the command line, such as `solver`, `weights`, `label` and `models`. A group is
        a mapping, as in `protocol={"hues": [0, 180]}`, and each of its settings may also stand alone.

    Returns
    -------
    xarray.Dataset
        The stage's cube, with a row along `encoder` for each model named. docs/reference/cubes.md lists its variables.

    Raises
    ------
    ProbeError
        For a bad setting, or a model that cannot be loaded or gives no usable embedding. With `gate=True`, also
        for a row that does not pass.

    Examples
    --------
    >>> from encoder_probe import probe
    >>> cube = probe(["baseline:constant", "baseline:cielab"], hues=[0, 180], chromas=[5])
    >>> cube.iou.dims
    ('encoder', 'chroma', 'hue')
    >>> round(cube.miou.sel(encoder="baseline:constant").item(), 3)  # chance
    0.333
    """
    from encoder_probe.experiments import STAGES, find_stage, source_of
    from encoder_probe.models import caller
    from encoder_probe.stages.encoder import EncoderStage

    name = source_of(stage) if isinstance(stage, EncoderStage) else stage
    on_encoders = [key for key, built_in in STAGES.items() if isinstance(built_in, EncoderStage)]
    settings["stage"] = name if is_own_code(name) else one_of("stage", name, on_encoders)
    models = settings.pop("model", None) if spec_or_module is None else spec_or_module
    with caller.as_guest(), ExitStack() as stack:
        stage = cast("EncoderStage[Any]", find_stage(settings["stage"]))
        if out is None:
            settings |= {"out": stack.enter_context(tempfile.TemporaryDirectory()), "checkpoint_seconds": 3600}
        else:
            settings["out"] = out
        parsed = _parse(stage.settings, models, settings)
        return _measure(stage, parsed, stores=out is not None)


def embed(model: Any, images_or_srgb: Any, **settings: Any) -> "xarray.DataArray":
    """Embed colours or images in fp32, as the stages do.

    Parameters
    ----------
    model
        One encoder, as `probe` takes it.
    images_or_srgb
        Colours, as N×3 sRGB or as hex codes. Or images: an N×3×H×W or N×H×W×3 array, PIL images, files, or a
        folder. Floats run from 0 to 1, and integers from 0 to 255. An image of another size than the encoder's
        is cropped about its centre and resized.
    **settings
        `weights`, `readout`, `input_size`, `label`, `device`, `batch_size`, `trust_remote_code`, and for colours
        the `scene` with its settings. `color_head` names a file of `report.save_color_head`: each image is then
        shown whole, and its vector has the colour part appended and is of unit length.

    Returns
    -------
    xarray.DataArray
        `color` or `image` by `feature`, not normalised. Colours are labelled by their hex codes, and files by
        their paths. The attributes name the encoder and its readout.

    Raises
    ------
    ProbeError
        For a bad setting or input, or a model that cannot be loaded.

    Examples
    --------
    >>> from encoder_probe import embed
    >>> embed("baseline:cielab", ["#ffffff", "#777777"]).sel(color="#777777").round().values.tolist()[0]
    50.0
    """
    from encoder_probe.embedding.embed import embed_labelled
    from encoder_probe.models import caller
    from encoder_probe.stage_settings.encoder import EmbedSettings

    with caller.as_guest():
        return embed_labelled(_parse(EmbedSettings, model, settings), images_or_srgb)
