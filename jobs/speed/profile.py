"""Where our time goes. A share within one run is steady even on a machine whose speed drifts."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from encoder_probe.models.devices import timed
from encoder_probe.models.encoders import loading, registry
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.options import EncoderOptions
from encoder_probe.stimuli.cells import Stimuli, build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from jobs.markdown import print_rows
from jobs.solving import solve
from jobs.speed.timings import spread_cells


def _share_in_the_model(embedder: Embedder, solver: str, stimuli: Stimuli) -> float:
    readout, inside = embedder.encoder.readout_fn, 0.0

    def clocked(model: nn.Module, images: Tensor) -> Tensor:
        nonlocal inside
        embeddings, seconds = timed(lambda: readout(model, images), embedder.device)
        inside += seconds
        return embeddings

    embedder.encoder.readout_fn = clocked
    _, whole = timed(lambda: solve(solver, embedder, stimuli), embedder.device)
    embedder.encoder.readout_fn = readout
    return inside / whole


def _costliest_operators(embedder: Embedder) -> str:
    with torch.profiler.profile() as profile:
        embedder.embed(torch.rand(embedder.batch_size, 3, device=embedder.device))
    spent = {
        event.key.removeprefix("aten::"): event.self_device_time_total if embedder.on_gpu else event.self_cpu_time_total
        for event in profile.key_averages()
        if event.key.startswith("aten::")
    }
    top = sorted(spent, key=spent.__getitem__, reverse=True)[:3]
    return ", ".join(f"{name} {spent[name] / sum(spent.values()):.0%}" for name in top)


def run(device: torch.device, specs: Mapping[str, str], protocol: Protocol) -> None:
    rows = []
    for name, spec in specs.items():
        embedder = Embedder(loading.load(registry.parse(spec), EncoderOptions()), device, "fp32", None)
        row = {"encoder": name, "costliest operators": _costliest_operators(embedder)}
        # A CPU gets a few batches of each solver; a GPU, all of it.
        cells = spread_cells(protocol.cells, protocol.cells if embedder.on_gpu else 2)
        short = protocol if embedder.on_gpu else protocol.model_copy(update={"samples": 2 * embedder.batch_size})
        few = {"exact": build_stimuli(short).take(cells), "adaptive": build_stimuli(protocol).take(cells)}
        shares = {solver: _share_in_the_model(embedder, solver, stimuli) for solver, stimuli in few.items()}
        rows.append(row | {f"{solver}: time in the model": f"{share:.1%}" for solver, share in shares.items()})
    print_rows(rows)
