"""The rate of a ViT-B's linear layers on the CPU, beside the other fp32 products that this machine has."""

from collections.abc import Callable
from time import perf_counter

import torch
from torch import Tensor
from torch.nn import functional as F

from encoder_probe.models.cpu_kernels import ONE_BY_ONE, CpuKernels
from encoder_probe.models.devices import computing_in, keep_freed_memory
from encoder_probe.models.private import packed_convolution, packed_weights
from jobs.speed.apart import apart
from jobs.speed.targets import Target
from jobs.support.markdown import print_rows

_ROWS = 8 * 197  # the tokens of a batch
_LAYERS = ((768, 2304), (768, 768), (768, 3072), (3072, 768))  # inputs and outputs, in one block
_ROUNDS = 8
OURS = "encoder_probe"


def _routes(rows: Tensor, weight: Tensor, bias: Tensor) -> dict[str, Callable[[], object]]:
    column = rows[None, :, None].permute(0, 3, 1, 2)
    routes: dict[str, Callable[[], object]] = {"F.linear": lambda: F.linear(rows, weight, bias)}
    if torch.backends.mkldnn.is_available():
        packed = packed_weights(weight[:, :, None, None], *ONE_BY_ONE, column.shape)
        routes["oneDNN's product"] = lambda: torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        routes["oneDNN's convolution, packed"] = lambda: packed_convolution(column, packed, bias, *ONE_BY_ONE)

    def ours() -> Tensor:
        with CpuKernels():
            return F.linear(rows, weight, bias)

    return routes | {OURS: ours}


def _rates() -> dict[str, float]:
    """Measure each route's GFLOP/s. They take turns, and the best round of each layer counts."""
    cpu = torch.device("cpu")
    keep_freed_memory(cpu)
    seconds: dict[str, float] = {}
    with computing_in("fp32", cpu):
        for inputs, outputs in _LAYERS:
            routes = _routes(torch.randn(_ROWS, inputs), torch.randn(outputs, inputs), torch.randn(outputs))
            best = dict.fromkeys(routes, float("inf"))
            for name in list(routes) * _ROUNDS:
                start = perf_counter()
                routes[name]()
                best[name] = min(best[name], perf_counter() - start)
            seconds = {name: seconds.get(name, 0) + best[name] for name in best}
    operations = sum(2 * _ROWS * inputs * outputs for inputs, outputs in _LAYERS)
    return {name: operations / total / 1e9 for name, total in seconds.items()}


def run() -> list[Target]:
    rates = apart(_rates)
    print_rows([{"ViT-B's linear layers through": name, "GFLOP/s": f"{rate:.0f}"} for name, rate in rates.items()])
    return [Target("our linear layers' share of the best rate", rates[OURS] / max(rates.values()), "≥", 0.85)]
