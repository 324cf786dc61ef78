"""Runs one contender in this process: `python -m jobs.speed.contenders REQUEST.json`.

A process of its own gives each its own peak memory. So encoder_probe is imported only by those that use it.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from jobs.speed import plain_loop

Request = dict[str, Any]
# A contender loads and warms up, and returns the run that is timed. That takes cell × (reference, samples) × 3 sRGB.
Run = Callable[[NDArray[np.float32]], dict[str, Any]]


def _wait(request: Request) -> None:
    if request["device"] == "cuda":
        torch.cuda.synchronize()


def _warm_model(request: Request) -> plain_loop.Model:
    model = plain_loop.load(request)
    model(plain_loop.batch_of(model, np.full((2, 3), 0.5, dtype=np.float32)))
    return model


def _cell_by_cell(distances: Callable[[NDArray[np.float32]], NDArray[np.float32]]) -> Run:
    def run(cells: NDArray[np.float32]) -> dict[str, Any]:
        return {"distance": np.stack([distances(cell) for cell in cells]), "passes": cells[..., 0].size}

    return run


def plain(request: Request) -> Run:
    model = _warm_model(request)
    return _cell_by_cell(lambda srgb: plain_loop.distances(model, srgb))


def plain_in_scene(request: Request) -> Run:
    from encoder_probe.stimuli.protocol import Protocol
    from encoder_probe.stimuli.scenes import Scene

    model = _warm_model(request)
    _, height, width = model.transform(plain_loop.patch(np.zeros(3, dtype=np.float32))).shape
    layers = Scene(Protocol.parse(request["protocol"])).layers((height, width))
    gain, (background,) = (torch.tensor(layer).float() for layer in layers)
    return _cell_by_cell(lambda srgb: plain_loop.distances_in_scene(model, srgb, gain, background))


def _repeat(request: Request, forward: Callable[[], Any], batch_size: int, per_cell: int) -> dict[str, Any]:
    """Repeat one ready batch, and give its rate as the time that a cell's passes would take."""
    forward()
    _wait(request)
    start = time.perf_counter()
    passes = 0
    while not passes or time.perf_counter() - start < request["bare_seconds"]:
        forward()
        passes += batch_size
    _wait(request)
    return {"seconds": (time.perf_counter() - start) / passes * per_cell, "passes": per_cell}


def bare(request: Request) -> Run:
    """Time the library's model as it comes, at the better of two batch sizes."""
    model = _warm_model(request)
    other_size = 256 if request["device"] == "cuda" else 8

    def time_batch(size: int, cell: NDArray[np.float32]) -> dict[str, Any]:
        images = plain_loop.batch_of(model, np.resize(cell, (size, 3))).to(model.device, model.dtype)
        return _repeat(request, lambda: model(images), size, len(cell))

    def run(cells: NDArray[np.float32]) -> dict[str, Any]:
        outcomes = [time_batch(size, cells[0]) for size in (plain_loop.BATCH_SIZE, other_size)]
        return min(outcomes, key=lambda outcome: outcome["seconds"])

    return run


def _our_encoder(request: Request) -> tuple[Any, Any]:
    """Load the encoder as the product does. Return it, and the settings."""
    from encoder_probe.experiments.thresholds import ThresholdSettings
    from encoder_probe.models.encoders import loading, registry

    settings = ThresholdSettings(device=request["device"], precision=request["precision"])
    model = settings.variants_of(registry.parse(request["spec"]))[0]
    encoder = loading.load(model, settings).to(torch.device(request["device"]))
    return encoder, settings


def bare_flat(request: Request) -> Run:
    """Time the forward pass as our solvers make it; in half precision, without centring."""
    from encoder_probe.models.encoders.embedder import Embedder

    encoder, _ = _our_encoder(request)
    embedder = Embedder(encoder, torch.device(request["device"]), request["precision"], None)

    def run(cells: NDArray[np.float32]) -> dict[str, Any]:
        colors = torch.from_numpy(np.resize(cells[0], (embedder.batch_size, 3))).to(embedder.device)
        return _repeat(request, lambda: embedder.embed(colors), len(colors), cells.shape[1])

    return run


def _clock_drawing(request: Request) -> list[float]:
    """Time each batch that a scene draws from now on, into the list that is returned. That slows a GPU a little."""
    from encoder_probe.models.devices import timed
    from encoder_probe.stimuli.scenes import Scene

    spent: list[float] = []
    draw = Scene.__call__

    def clocked(*arguments: Any) -> torch.Tensor:
        images, seconds = timed(lambda: draw(*arguments), torch.device(request["device"]))
        spent.append(seconds)
        return images

    Scene.__call__ = clocked  # type: ignore[method-assign,assignment]
    return spent


def ours(request: Request) -> Run:
    """Time our solver, with all that the product does after loading: the stimuli, the weights' hash, the checks."""
    from encoder_probe.experiments.thresholds.measure import measure
    from encoder_probe.model_spec import ModelSpec
    from encoder_probe.stages.measuring import Identified
    from encoder_probe.stimuli.cells import build_stimuli
    from encoder_probe.stimuli.protocol import Protocol

    encoder, settings = _our_encoder(request)
    settings = settings.model_copy(update={"solver": request["kind"], "protocol": Protocol.parse(request["protocol"])})
    batches: list[int] = []
    readout = encoder.readout_fn

    def counted(model: torch.nn.Module, images: torch.Tensor) -> Any:
        batches.append(len(images))
        return readout(model, images)

    encoder.readout_fn = counted
    drawing = _clock_drawing(request) if request["protocol"]["scene"] != "flat" else []

    def run(_: NDArray[np.float32]) -> dict[str, Any]:
        stimuli = build_stimuli(settings.protocol).take(request["cells"])
        measurement = Identified(ModelSpec.parse(request["spec"]), encoder, settings).measurement(settings)
        for _share in measurement.steps(partial(measure, stimuli=stimuli)):
            pass
        result = measurement.result
        verdict = result.provenance.precision_guard
        return {
            "distance": result.arrays["distance"],
            "passes": sum(batches),
            "guard": verdict and f"{result.provenance.precision}: {verdict}",
            "draw_seconds": sum(drawing),
            "solver_error": result.provenance.more["solver_error"],
        }

    return run


KINDS: dict[str, Callable[[Request], Run]] = {
    "plain loop": plain,
    "plain loop in a scene": plain_in_scene,
    "bare forward": bare,
    "bare forward, our way": bare_flat,
    "exact": ours,
    "adaptive": ours,
}


def _peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss would start at the parent's.
    status = Path("/proc/self/status").read_text()
    kilobytes = status.partition("VmHWM:")[2].split()[0]
    return 1024 * int(kilobytes)


def main(path: Path) -> None:
    request = json.loads(path.read_text())
    torch.set_num_threads(request["threads"])
    cells = np.load(path.with_suffix(".npy"))
    start = time.perf_counter()
    run = KINDS[request["kind"]](request)
    _wait(request)
    loaded = time.perf_counter()
    outcome = run(cells)
    figures: dict[str, Any] = {
        "seconds": time.perf_counter() - loaded,
        "load_seconds": loaded - start,
        "peak_bytes": _peak_bytes(),
        "gpu_bytes": torch.cuda.max_memory_allocated() if request["device"] == "cuda" else 0,
    }
    np.savez(path.with_suffix(".npz"), **figures | outcome)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
