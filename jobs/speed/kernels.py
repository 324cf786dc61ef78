"""Counts the kernel launches and the bytes that one batch would take on a GPU. It needs no GPU, and no weights.

An operation reads each input once and writes each output once. The compiled counts are those of Inductor's schedule
for a CPU, whose fusions stand in for a GPU's.
"""

from collections.abc import Callable

import timm
import torch
from torch import Tensor
from torch._inductor.debug import DebugContext
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch._inductor.scheduler import NopKernelSchedulerNode, Scheduler
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from encoder_probe.models.devices import computing_in
from encoder_probe.models.encoders.backends import timm_backend
from encoder_probe.models.encoders.centring import Centring
from encoder_probe.models.encoders.counting import traffic_of
from jobs.support.markdown import print_rows

Forward = Callable[[Tensor], Tensor]

BATCH = 256
_MODELS = (("vit_base_patch16_224", False), ("resnet50", True), ("resnet50", False))  # and whether with flat maps
_CPU = torch.device("cpu")


def eager(forward: Forward, colors: Tensor) -> tuple[int, int]:
    traffic = traffic_of(forward, colors)
    return traffic.launches, traffic.bytes


def compiled(forward: Forward, colors: Tensor, mode: FakeTensorMode) -> tuple[int, int]:
    traced = make_fx(lambda batch: forward(batch))(colors)  # it cannot trace a method
    functional = make_fx(torch.func.functionalize(traced), select_decomp_table())(colors)
    graph = GraphLowering(functional, [colors], shape_env=None)
    with V.set_fake_mode(mode), V.set_graph_handler(graph), V.set_debug_handler(DebugContext()):
        graph.run(colors)
        nodes = [node for node in Scheduler(graph.operations).nodes if not isinstance(node, NopKernelSchedulerNode)]
        sizes = [node.get_read_write_buffers_sizes() for node in nodes]
    launches = sum(size > 0 for size in sizes)
    return launches, sum(sizes)


def counts(name: str, *, flat_maps: bool) -> list[dict[str, str]]:
    encoder = timm_backend.adapt(timm.create_model(name).eval().requires_grad_(False))
    encoder.model.to(memory_format=torch.channels_last)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode, computing_in("fp32", _CPU):
        encoder.flat_maps = flat_maps
        colors = torch.rand(BATCH, 3)
        centred = Centring(encoder.embed_colors, colors[:2], torch.float16)
        rows = []
        for precision, forward in (("fp32", encoder.embed_colors), ("centred fp16", centred.__call__)):
            row = {"model": f"{name}, flat maps" if flat_maps else name, "arithmetic": precision}
            traffic = {"eager": eager(forward, colors), "compiled": compiled(forward, colors, mode)}
            for how, (launches, moved_bytes) in traffic.items():
                row[f"{how}: launches an image"] = f"{launches / BATCH:.2f}"
                row[f"{how}: MB an image"] = f"{moved_bytes / BATCH / 1e6:.0f}"
            rows.append(row)
    return rows


def run() -> None:
    rows = []
    for name, flat_maps in _MODELS:
        rows += counts(name, flat_maps=flat_maps)
    print_rows(rows)
