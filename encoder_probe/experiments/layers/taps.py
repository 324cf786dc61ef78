"""Finds an encoder's layers, and reads several of them in one forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.embedder import Embedder

_TRACE_BATCH = 3
_NAMES_IN_A_MESSAGE = 60


def _pool(output: Any, batch: int) -> Tensor | None:
    """N×C, averaged over positions or tokens. Always a copy: an in-place ReLU may overwrite `output` next."""
    if isinstance(output, tuple | list) and output:
        output = output[0]
    if (
        not isinstance(output, Tensor)
        or not output.is_floating_point()
        or not 2 <= output.ndim <= 4
        or len(output) != batch
    ):
        return None
    wide = torch.promote_types(output.dtype, torch.float32)
    if output.ndim == 2:
        return output.to(wide, copy=True)
    channels_last = output.ndim == 3 or output.shape[1] == output.shape[2] != output.shape[3]
    return output.mean(dim=tuple(range(1, output.ndim - 1)) if channels_last else (2, 3), dtype=wide)


@contextmanager
def _recording(model: nn.Module, names: Sequence[str], batch: int) -> Iterator[dict[str, Tensor]]:
    """Gathers pooled outputs in the order that the layers finish. Of a layer that runs twice, the last."""
    outputs: dict[str, Tensor] = {}

    def record(name: str, _: nn.Module, __: Any, output: Any) -> None:
        outputs.pop(name, None)
        if (pooled := _pool(output, batch)) is not None:
            outputs[name] = pooled

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(model.get_submodule(name).register_forward_hook(partial(record, name)))
        yield outputs


def list_layers(embedder: Embedder) -> dict[str, int]:
    """Every layer that can be probed, in running order, with its width."""
    model, grey = embedder.encoder.model, torch.full((_TRACE_BATCH, 3), 0.5, device=embedder.device)
    with (
        _recording(model, [name for name, _ in model.named_modules() if name], _TRACE_BATCH) as outputs,
        torch.no_grad(),
    ):
        embedder.forward(grey)
    return {name: pooled.shape[1] for name, pooled in outputs.items()}


def blocks_among(model: nn.Module, layers: Sequence[str]) -> list[str]:
    """The innermost composite members of the model's lists and sequences; failing those, its plain layers."""
    composite = {name for name in layers if list(model.get_submodule(name).children())}
    members = [
        name
        for name in layers
        if name in composite and isinstance(model.get_submodule(name.rpartition(".")[0]), nn.ModuleList | nn.Sequential)
    ]
    blocks = [name for name in members if not any(other.startswith(f"{name}.") for other in members)]
    return blocks if len(blocks) > 1 else [name for name in layers if name not in composite]


def describe_layers(encoder: Encoder) -> str:
    layers = list_layers(Embedder(encoder, torch.device("cpu"), "fp32", None))
    blocks = blocks_among(encoder.model, list(layers))
    lines = [f"  {name}  ({width} wide{', a block' * (name in blocks)})" for name, width in layers.items()]
    return "\n".join(lines) or "  It has no inner layers."


def choose_layers(embedder: Embedder, names: Sequence[str] | None, count: int) -> dict[str, float]:
    """The named layers, or `count` evenly spaced blocks, each with the share of the model's layers run by then."""
    layers = list(list_layers(embedder))
    for name in names or ():
        if name not in layers:
            valid = ", ".join(layers[:_NAMES_IN_A_MESSAGE]) + ", …" * (len(layers) > _NAMES_IN_A_MESSAGE)
            raise ProbeError(
                f"It has no layer {name!r}.{did_you_mean(name, layers)} stage=list_layers lists all: {valid}"
            )
    if names is None:
        blocks = blocks_among(embedder.encoder.model, layers)
        names = [
            blocks[index] for index in np.linspace(0, len(blocks) - 1, min(count, len(blocks))).round().astype(int)
        ]
    return {name: (place + 1) / (len(layers) + 1) for place, name in enumerate(layers) if name in names}


class Taps:
    """Embeds each colour once for all layers, and keeps the pooled features until `forget`."""

    def __init__(self, embedder: Embedder, names: Sequence[str]) -> None:
        self.embedder = embedder
        self._known: dict[bytes, Tensor] = {}
        self._widths: list[int] = []
        readout = embedder.encoder.readout_fn

        def all_layers(model: nn.Module, images: Tensor) -> Tensor:
            with _recording(model, names, len(images)) as outputs:
                output = readout(model, images)
            parts = [*(outputs[name] for name in names), output]
            self._widths = [part.shape[-1] for part in parts]
            return torch.cat(parts, dim=1)

        embedder.encoder.readout_fn = all_layers

    def embed(self, srgb: Tensor, layer: int) -> Tensor:
        """Give one layer's features."""
        keys = [color.tobytes() for color in srgb.cpu().numpy()]
        if new := [index for index, key in enumerate(keys) if key not in self._known]:
            rows = self.embedder.embed(srgb[new])
            self._known.update(zip((keys[index] for index in new), rows, strict=True))
        own = slice(sum(self._widths[:layer]), sum(self._widths[: layer + 1]))
        return torch.stack([self._known[key][own] for key in keys])

    def split(self, features: Tensor) -> tuple[Tensor, ...]:
        return features.split(self._widths, dim=1)

    def forget(self) -> None:
        self._known.clear()

    def view(self, layer: int) -> Embedder:
        """One layer, as an embedder for a solver."""
        view: Any = copy(self.embedder)
        view.embed = partial(self.embed, layer=layer)
        return view
