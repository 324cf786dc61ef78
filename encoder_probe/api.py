"""The library's entry point. It needs no Hydra and writes no file."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from encoder_probe.errors import check_keys
from encoder_probe.model_spec import ModelSpec

if TYPE_CHECKING:
    import torch
    import xarray


def probe(spec_or_module: "str | torch.nn.Module", **settings: Any) -> "xarray.Dataset":
    """Measures one encoder's colour thresholds.

    Parameters
    ----------
    spec_or_module
        A name such as "timm:resnet18.a1_in1k", or a module from N×3×H×W sRGB in [0, 1] to N×D.
    **settings
        As on the command line: `solver`, `device`, `precision`, `batch_size`, `input_size`, `weights`,
        `readout`, `metric`, `trust_remote_code`, and `protocol`, which is a name or a mapping. Protocol
        settings may also stand alone. `label` names the encoder in the cube.

    Returns
    -------
    xarray.Dataset
        The threshold cube, with one row along `encoder`. docs/storage.md lists its variables.

    Raises
    ------
    ProbeError
        For a bad setting, or a model that cannot be loaded or gives no usable embedding.

    Examples
    --------
    >>> from encoder_probe import probe
    >>> cube = probe("baseline:constant", hues=[0, 180], chromas=[5])
    >>> cube.iou.dims
    ('encoder', 'chroma', 'hue')
    >>> round(cube.miou.item(), 3)  # chance
    0.333
    """
    from encoder_probe.experiments.thresholds.config import ThresholdSettings
    from encoder_probe.experiments.thresholds.cube import stimulus_arrays, threshold_cube
    from encoder_probe.experiments.thresholds.measure import ThresholdMeasurement
    from encoder_probe.models.devices import choose_device
    from encoder_probe.models.encoders import python_backend, registry
    from encoder_probe.models.options import EncoderOptions
    from encoder_probe.stimuli.cells import build_stimuli
    from encoder_probe.stimuli.protocol import Protocol
    from encoder_probe.store.result import array_hash

    given = {key.removeprefix("protocol."): value for key, value in settings.items()}
    check_keys("setting", given, [*Protocol.model_fields, *EncoderOptions.model_fields, "protocol", "solver", "label"])
    protocol = given.pop("protocol", {})
    protocol = dict(protocol) if isinstance(protocol, Mapping) else {"sampling": protocol}
    check_keys("protocol setting", protocol, Protocol.model_fields)
    protocol |= {key: given.pop(key) for key in Protocol.model_fields if key in given}
    given.pop("label", None)
    parsed = ThresholdSettings.parse(given | {"protocol": protocol})
    choose_device(parsed.device)
    parsed.check()
    stimuli = build_stimuli(parsed.protocol.in_effect())

    if isinstance(spec_or_module, str):
        model = parsed.variant_of(registry.parse(spec_or_module))
        encoder = registry.load(model, parsed)
    else:
        model = parsed.variant_of(ModelSpec.parse(f"module:{type(spec_or_module).__name__}"))
        encoder = python_backend.adapt(spec_or_module, parsed.input_size)
        if model.untrained_seed is not None:
            with registry.seeded(model.untrained_seed):
                encoder = python_backend.untrained(encoder)
        with encoder.restoring_state():
            encoder = registry.as_variant(encoder, model)
    with encoder.restoring_state():
        measurement = ThresholdMeasurement(model, encoder, parsed, stimuli)
        for _ in measurement.run():
            pass
    cube = threshold_cube(stimuli, {str(settings.get("label", model.label)): measurement.result()})
    return cube.assign_attrs(stimuli_sha256=array_hash(*stimulus_arrays(parsed.shared())))
