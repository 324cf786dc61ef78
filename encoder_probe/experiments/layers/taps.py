"""Lists an encoder's layers, and reads their pooled outputs from one forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.wording import some_of

_TRACE_BATCH = 3
_NAMES_IN_A_MESSAGE = 60

OUTPUT = "(output)"


def _pool(output: Any, batch: int) -> Tensor | None:
    """Average a layer's output over positions or tokens, to N×C. Give None if it is not a batch of features.

    The result is always a copy, since an in-place ReLU may overwrite `output` next.
    """
    if isinstance(output, tuple | list) and output:
        output = output[0]
    if not isinstance(output, Tensor) or not output.is_floating_point():
        return None
    if not 2 <= output.ndim <= 4 or len(output) != batch:
        return None
    wide = torch.promote_types(output.dtype, torch.float32)
    if output.ndim == 2:
        return output.to(wide, copy=True)
    if output.ndim == 3:  # N × token × C
        return output.mean(dim=1, dtype=wide)
    is_channels_last = output.shape[1] == output.shape[2] != output.shape[3]
    return output.mean(dim=(1, 2) if is_channels_last else (2, 3), dtype=wide)


@contextmanager
def _recording(model: nn.Module, names: Sequence[str], batch: int) -> Iterator[dict[str, Tensor]]:
    """Gather pooled outputs in the order that the layers finish. A layer that runs twice keeps its last."""
    outputs: dict[str, Tensor] = {}

    def record(name: str, _: nn.Module, __: Any, output: Any) -> None:
        outputs.pop(name, None)
        pooled = _pool(output, batch)
        if pooled is not None:
            outputs[name] = pooled

    with ExitStack() as hooks:
        for name in names:
            hook = model.get_submodule(name).register_forward_hook(partial(record, name))
            hooks.enter_context(hook)
        yield outputs


def list_layers(embedder: Embedder) -> dict[str, int]:
    """List every layer that can be probed, in running order, with its width."""
    model = embedder.encoder.model
    grey = torch.full((_TRACE_BATCH, 3), 0.5, device=embedder.device)
    names = [name for name, _ in model.named_modules() if name]
    with _recording(model, names, _TRACE_BATCH) as outputs, torch.no_grad():
        embedder.forward(grey)
    return {name: pooled.shape[1] for name, pooled in outputs.items()}


def _is_in_sequence(model: nn.Module, name: str) -> bool:
    parent, _, _ = name.rpartition(".")
    return isinstance(model.get_submodule(parent), nn.ModuleList | nn.Sequential)


def _contains_any(name: str, others: Sequence[str]) -> bool:
    return any(other.startswith(f"{name}.") for other in others)


def blocks_among(model: nn.Module, layers: Sequence[str]) -> list[str]:
    """Find the model's blocks: the innermost members of its lists and sequences that have children of their own.

    With fewer than two of those, take its layers that have no children.
    """
    with_children = {name for name in layers if list(model.get_submodule(name).children())}
    members = [name for name in layers if name in with_children and _is_in_sequence(model, name)]
    blocks = [name for name in members if not _contains_any(name, members)]
    if len(blocks) > 1:
        return blocks
    return [name for name in layers if name not in with_children]


def describe_layers(encoder: Encoder) -> str:
    layers = list_layers(Embedder(encoder, torch.device("cpu"), "fp32", None))
    if not layers:
        return "  It has no inner layers."
    blocks = blocks_among(encoder.model, list(layers))
    lines = []
    for name, width in layers.items():
        note = ", a block" if name in blocks else ""
        lines.append(f"  {name}  ({width} wide{note})")
    return "\n".join(lines)


def choose_layers(embedder: Embedder, names: Sequence[str] | None, count: int) -> dict[str, float]:
    """Choose the named layers, or else `count` evenly spaced blocks.

    Give each one's depth: the share of the model's layers that have run by then.
    """
    layers = list(list_layers(embedder))
    if names is None:
        blocks = blocks_among(embedder.encoder.model, layers)
        places = np.linspace(0, len(blocks) - 1, min(count, len(blocks))).round().astype(int)
        names = [blocks[place] for place in places]
    for name in names:
        if name not in layers:
            valid = some_of(layers, _NAMES_IN_A_MESSAGE)
            raise ProbeError(
                f"It has no layer {name!r}.{did_you_mean(name, layers)} stage=list_layers lists all: {valid}"
            )
    return {name: (place + 1) / (len(layers) + 1) for place, name in enumerate(layers) if name in names}


class Taps:
    """Embeds each colour once for all layers, and keeps the pooled features until `forget`."""

    def __init__(self, embedder: Embedder, names: Sequence[str]) -> None:
        self._features: dict[bytes, Tensor] = {}  # by colour; all the layers' side by side
        self._widths: list[int] = []
        readout = embedder.encoder.readout_fn

        def all_layers(model: nn.Module, images: Tensor) -> Tensor:
            with _recording(model, names, len(images)) as outputs:
                output = readout(model, images)
            parts = [*(outputs[name] for name in names), output]
            self._widths = [part.shape[-1] for part in parts]
            return torch.cat(parts, dim=1)

        self.embedder = embedder.changed(encoder=replace(embedder.encoder, readout_fn=all_layers))

    def embed(self, srgb: Tensor, layer: int) -> Tensor:
        """Give one layer's features."""
        keys = [color.tobytes() for color in srgb.cpu().numpy()]
        new = [index for index, key in enumerate(keys) if key not in self._features]
        if new:
            new_keys = [keys[index] for index in new]
            self._features.update(zip(new_keys, self.embedder.embed(srgb[new]), strict=True))
        start = sum(self._widths[:layer])
        end = start + self._widths[layer]
        return torch.stack([self._features[key][start:end] for key in keys])

    def split(self, features: Tensor) -> tuple[Tensor, ...]:
        return features.split(self._widths, dim=1)

    def forget(self) -> None:
        self._features.clear()
