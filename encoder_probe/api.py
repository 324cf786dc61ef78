"""The library's entry points. They need no Hydra."""

import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoder_probe.errors import ProbeError, check_keys, one_of

if TYPE_CHECKING:
    import xarray

    from encoder_probe.experiments.encoder_base.config import EncoderSettings


def _entries(models: Any) -> list[Any]:
    """As `models` takes them. Several modules of one class are numbered."""
    if isinstance(models, Mapping):
        return [models] if "encoder" in models else [{"encoder": each, "label": key} for key, each in models.items()]
    entries, seen = [], Counter[str]()
    for each in models:
        seen[name := f"module:{type(each).__name__}"] += callable(each)
        entries.append({"encoder": each, "label": f"{name} ({seen[name]})"} if seen[name] > 1 else each)
    return entries


def _stages() -> "dict[str, type[EncoderSettings]]":
    from encoder_probe.experiments import EXPERIMENTS, settings_class
    from encoder_probe.experiments.encoder_base.config import EncoderSettings

    return {name: kind for name in EXPERIMENTS if issubclass(kind := settings_class(name), EncoderSettings)}


def _by_dotted_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Take a group's setting from a mapping, by its dotted key, or by its own name alone."""
    from encoder_probe.experiments import EXPERIMENTS, settings_class

    fields = [key for stage in EXPERIMENTS for key in settings_class(stage).dotted_fields()]
    keys = {key.rpartition(".")[2]: key for kind in _stages().values() for key in kind.dotted_fields()}
    keys |= {key: key for key in fields}
    del keys["encoder"], keys["array_task"]
    given: list[tuple[str, Any]] = []
    for key, value in settings.items():
        if key == "protocol" and not isinstance(value, Mapping):
            given.append(("protocol.sampling", value))
        elif isinstance(value, Mapping) and any(each.startswith(f"{key}.") for each in fields):
            given += [(f"{key}.{name}", each) for name, each in value.items()]
        else:
            given.append((key, value))
    check_keys("setting", (key for key, _ in given), keys)
    for key, times in Counter(keys[key] for key, _ in given).items():
        if times > 1:
            raise ProbeError(f"{key} is given twice.")
    return {keys[key]: value for key, value in given}


def _parse(kind: "type[EncoderSettings]", models: Any, settings: Mapping[str, Any]) -> "EncoderSettings":
    from encoder_probe.experiments.unused import refuse_unused

    given = _by_dotted_key(settings)
    values: dict[str, Any] = {}
    for key in filter(kind.used_keys().__contains__, given):
        group, dot, name = key.rpartition(".")
        (values.setdefault(group, {}) if dot else values)[name] = given[key]
    if isinstance(models, list | tuple | Mapping):
        if values.get("models") is not None:
            raise ProbeError("Give the models either as the first argument or as models=, and not both.")
        parsed = kind.parse(values | {"models": _entries(models)})
    else:
        parsed = kind.parse(values | {"encoder": models})
    refuse_unused((key for key, value in given.items() if value is not None), [parsed])
    return parsed


def _measure(settings: "EncoderSettings", *, stores: bool) -> "xarray.Dataset":
    """A study that is stored gets all that can be measured, before the first error is raised."""
    from encoder_probe.models.devices import choose_device
    from encoder_probe.runner import collecting, driver
    from encoder_probe.stage.monitor import CallMonitor

    choose_device(settings.device)
    experiment, errors = driver.configured(settings), []
    left = driver.prepare([experiment])
    driver.tell_of_finished([experiment], left, error=True)
    for task in left:
        try:
            task.attempt(CallMonitor(task.record, settings.checkpoint_seconds))
        except Exception as error:
            error.add_note(f"The encoder was {task.model.label}.")
            errors.append(error)
            if not stores:
                raise
    cube = collecting.store_cube(experiment) if stores else experiment.collect()
    if stores and settings.report and cube is not None:
        from encoder_probe.report.page import build_report

        build_report(settings.out)
    if errors or cube is None:
        raise errors[0] if errors else ProbeError("None of these models has an untrained form.")
    named = (model for model in experiment.models if not (model.is_baseline and model.is_optional))
    labels = [model.label for model in named if model.label in cube.indexes["encoder"]]
    if any(model.series for model in experiment.models):  # the cube has a run's checkpoints in step order
        labels = [label for label in cube.encoder.values if label in labels]
    return cube.sel(encoder=labels).assign_attrs(stimuli_sha256=experiment.stimuli_hash())


def probe(
    spec_or_module: Any = None, stage: str = "thresholds", out: str | Path | None = None, **settings: Any
) -> "xarray.Dataset":
    """Runs a stage on one or more encoders.

    Parameters
    ----------
    spec_or_module
        A name such as "timm:resnet18.a1_in1k"; a module from N×3×H×W sRGB in [0, 1] to N×D; a model straight
        from timm, transformers, open_clip or diffusers; a list of those; or a mapping from labels to those.
        It may also be given as `model`.
    stage
        "thresholds", "robustness", "human", "layers", "confusions" or "spatial".
    out
        A study's folder, to store and resume as the command line does. Without it, nothing is kept.
    **settings
        The stage's settings on the command line, such as `solver`, `weights`, `label` and `models`. A group is
        a mapping, as in `protocol={"hues": [0, 180]}`, and each of its settings may also stand alone.

    Returns
    -------
    xarray.Dataset
        The stage's cube, with a row along `encoder` for each model named. docs/cubes.md lists its variables.

    Raises
    ------
    ProbeError
        For a bad setting, or a model that cannot be loaded or gives no usable embedding.

    Examples
    --------
    >>> from encoder_probe import probe
    >>> cube = probe(["baseline:constant", "baseline:cielab"], hues=[0, 180], chromas=[5])
    >>> cube.iou.dims
    ('encoder', 'chroma', 'hue')
    >>> round(cube.miou.sel(encoder="baseline:constant").item(), 3)  # chance
    0.333
    """
    from encoder_probe.models import caller

    kind = _stages()[settings.setdefault("stage", one_of("stage", stage, _stages()))]
    models = settings.pop("model", None) if spec_or_module is None else spec_or_module
    with caller.as_guest():
        if out is not None:
            return _measure(_parse(kind, models, settings | {"out": out}), stores=True)
        with tempfile.TemporaryDirectory() as folder:
            return _measure(_parse(kind, models, settings | {"out": folder, "checkpoint_seconds": 3600}), stores=False)


def embed(model: Any, images_or_srgb: Any, **settings: Any) -> "xarray.DataArray":
    """Embeds colours or images in fp32, as the stages do.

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
        the `scene` with its settings.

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
    from encoder_probe.experiments.encoder_base.config import EmbedSettings
    from encoder_probe.experiments.encoder_base.embedding import embed_labelled
    from encoder_probe.models import caller

    with caller.as_guest():
        return embed_labelled(_parse(EmbedSettings, model, settings), images_or_srgb)
