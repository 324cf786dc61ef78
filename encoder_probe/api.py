"""The library's entry point. It needs no Hydra and writes no file."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    import xarray


def probe(spec_or_module: "str | torch.nn.Module", **settings: Any) -> "xarray.Dataset":
    """Measures one encoder and returns the threshold cube.

    `spec_or_module` is a name such as "timm:resnet18.a1_in1k", or a module from N×3×H×W sRGB in
    [0, 1] to N×D. The settings are the command line's: `solver`, `device`, `precision`, `batch_size`,
    `input_size`, `trust_remote_code` and `protocol`, which is a name or a mapping. Protocol settings
    may also stand alone: `probe("baseline:cielab", hues=[0, 180], chromas=[5])`. `label` names the
    encoder in the cube. Bad input raises ProbeError.
    """
    from encoder_probe import checks
    from encoder_probe.experiments.thresholds.cube import build_cube
    from encoder_probe.experiments.thresholds.measure import ThresholdMeasurement
    from encoder_probe.experiments.thresholds.solvers import SOLVERS
    from encoder_probe.models.devices import choose_device
    from encoder_probe.models.encoders import python_backend, registry
    from encoder_probe.models.options import EncoderOptions
    from encoder_probe.stimuli.cells import build_stimuli
    from encoder_probe.stimuli.protocol import Protocol

    settings = {key.removeprefix("protocol."): value for key, value in settings.items()}
    protocol_keys = [field.name for field in fields(Protocol)]
    option_keys = [field.name for field in fields(EncoderOptions)]
    checks.known_keys("setting", settings, [*protocol_keys, *option_keys, "protocol", "solver", "label"])
    given = settings.get("protocol", {})
    protocol = dict(given) if isinstance(given, Mapping) else {"sampling": given}
    protocol |= {key: settings[key] for key in protocol_keys if key in settings}
    solver = checks.one_of("solver", settings.get("solver", "adaptive"), SOLVERS)
    options = EncoderOptions.pick(settings)
    choose_device(options.device)
    stimuli = build_stimuli(Protocol.from_mapping(protocol))

    if isinstance(spec_or_module, str):
        name, encoder = spec_or_module, registry.load(spec_or_module, options)
    else:
        name = f"module:{type(spec_or_module).__name__}"
        encoder = python_backend.adapt(spec_or_module, options.input_size)
    with encoder.restoring_state():
        measurement = ThresholdMeasurement(name, encoder, stimuli, solver, options)
        for _ in measurement.run():
            pass
    return build_cube(stimuli, {str(settings.get("label", name)): measurement.result()})
