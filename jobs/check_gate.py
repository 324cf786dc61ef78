"""Plants faults and harmless changes in real encoders, and counts what stage=compare and the gate make of them.

    python -m jobs.check_gate PHOTOS LABELS.csv

The photographs are for fine-tuning. Their table has the columns `file` and `kind`.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torchvision.transforms.v2 import functional

from encoder_probe import probe
from encoder_probe.experiments.compare import STAGE, CompareSettings
from encoder_probe.experiments.compare.cube import build_cube
from encoder_probe.models.encoders import loading, registry
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.scores.losses import loss_beyond
from encoder_probe.stages.judging import verdicts_of
from encoder_probe.stimuli.pictures import read_picture
from encoder_probe.store.results import Arrays, Result
from jobs.support.markdown import print_rows

Change = Callable[[Tensor], Tensor]
ENCODERS = ("timm:resnet18.a1_in1k", "hf:facebook/dinov2-small")
_TUNINGS = 12
_STEPS = 20
_BATCH = 8


def _reordered(images: Tensor, order: list[int]) -> Tensor:
    return images[:, order]


def _rescaled(images: Tensor, gain: float, lift: float) -> Tensor:
    return (gain * images + lift).clamp(0, 1)


def _tinted(images: Tensor, gains: Tensor) -> Tensor:
    return (gains * images).clamp(0, 1)


def _misnormalised(images: Tensor, mean: float, std: float, correct: Normalisation) -> Tensor:
    """Change the images so that the `correct` normalisation gives what this mean and std would have."""
    scale = correct.matrix.diag().float()[:, None, None]
    offset = correct.offset.float()[:, None, None]
    return ((images - mean) / std - offset) / scale


def planted_faults(random: np.random.Generator, normalisation: Normalisation) -> Iterator[tuple[str, Change]]:
    """Draw five faults of each kind, as changes to N×3×H×W sRGB in [0, 1].

    They share no code with the stage's faults, and their strengths lie between its steps.
    """
    wrong_orders = list(permutations(range(3)))[1:]
    for draw, order in enumerate(wrong_orders):
        is_other_way = draw % 2 == 1
        yield "channels", partial(_reordered, order=list(order))

        factor = random.uniform(1.4, 2) if is_other_way else random.uniform(0, 0.7)
        yield "saturation", partial(functional.adjust_saturation, saturation_factor=factor)

        black = random.uniform(14, 24) / 255
        white = random.uniform(228, 238) / 255
        if is_other_way:
            yield "range", partial(_rescaled, gain=1 / (white - black), lift=-black / (white - black))
        else:
            yield "range", partial(_rescaled, gain=white - black, lift=black)

        gamma = random.uniform(1.3, 2.4) ** (-1 if is_other_way else 1)
        yield "gamma", partial(functional.adjust_gamma, gamma=gamma)

        random_mean = random.uniform(0.4, 0.5)
        random_std = random.uniform(0.35, 0.6)
        mistakes = ((0, 1), (random_mean, random_std), (0, 1 / 255), (random_mean, random_std), (random_mean, 1))
        mean, std = mistakes[draw]
        yield "normalisation", partial(_misnormalised, mean=mean, std=std, correct=normalisation)

        hue = random.uniform(0, 2 * np.pi)
        strength = random.uniform(0.1, 0.25)
        direction = torch.cos(hue + 2 * torch.pi * torch.arange(3) / 3)
        yield "cast", partial(_tinted, gains=1 + strength * direction[:, None, None])


def _with_weights(encoder: Encoder, change: Change) -> Encoder:
    model = deepcopy(encoder.model)
    for parameter in model.parameters():
        parameter.data = change(parameter.data)
    return replace(encoder, model=model)


def _noisy(weights: Tensor) -> Tensor:
    return weights + 0.01 * weights.std().nan_to_num() * torch.randn_like(weights)


def _rounded(weights: Tensor, dtype: torch.dtype) -> Tensor:
    return weights.to(dtype).float()


def _in_8_bits(weights: Tensor, *, per_channel: bool, is_symmetric: bool) -> Tensor:
    if weights.ndim < 2:
        return weights
    rows = weights.reshape(len(weights) if per_channel else 1, -1)
    high = (rows.abs() if is_symmetric else rows).amax(dim=1, keepdim=True)
    low = -high if is_symmetric else rows.amin(dim=1, keepdim=True)
    step = ((high - low) / 254).clamp(min=1e-12)
    return ((rows / step).round() * step).reshape(weights.shape)


def _tuned(encoder: Encoder, photos: Tensor, kinds: Tensor, rate: float) -> Encoder:
    """Train the whole model, with a new head, to tell the photographs' kinds apart."""
    model = deepcopy(encoder.model).train()
    head = nn.LazyLinear(int(kinds.max()) + 1)
    head(encoder.readout_fn(encoder.model, encoder.normalise(photos[:2])))  # so that it learns its input's width
    optimiser = torch.optim.AdamW(model.parameters(), rate)
    optimiser.add_param_group({"params": head.parameters(), "lr": 1e-3})
    for batch in torch.randint(len(photos), (_STEPS, _BATCH)):
        optimiser.zero_grad()
        logits = head(encoder.readout_fn(model, encoder.normalise(photos[batch])))
        nn.functional.cross_entropy(logits, kinds[batch]).backward()
        optimiser.step()
    return replace(encoder, model=model)


def harmless_changes(encoder: Encoder, folder: Path, table: pd.DataFrame) -> Iterator[tuple[str, Encoder, str]]:
    """Yield the kind of each change, the changed encoder, and the precision to run it in."""
    for per_channel, is_symmetric in product((True, False), repeat=2):
        rounding = partial(_in_8_bits, per_channel=per_channel, is_symmetric=is_symmetric)
        yield "int8 weights", _with_weights(encoder, rounding), "fp32"
    for half, precision in ((torch.float16, "fp16_plain"), (torch.bfloat16, "bf16_plain")):
        yield "half precision", _with_weights(encoder, partial(_rounded, dtype=half)), "fp32"
        yield "half precision", _with_weights(encoder, lambda x: x), precision
    pictures = [read_picture(folder / name, encoder.size, (1, 1, 1)) for name in table.file]
    photos = torch.from_numpy(np.stack(pictures))
    kinds = torch.from_numpy(pd.factorize(table.kind)[0])
    for rate in np.geomspace(1e-6, 3e-5, _TUNINGS):
        yield "fine-tuning", _tuned(encoder, photos, kinds, rate), "fp32"


class Bench:
    """Judges changed forms of one encoder. Only the control is shown the faults, since no other row needs them."""

    def __init__(self, name: str, seed: int, out: Path) -> None:
        probe(name, "compare", out, seed=seed, device="cpu", report=False)
        self._name = name
        self._settings = CompareSettings.parse({"protocol": {"seed": seed}})
        self._store = STAGE.store(out)
        self.encoder = loading.load(registry.parse(name), self._settings)

    def judge(self, encoder: Encoder, precision: str = "fp32") -> tuple[str, bool]:
        """Return the fault that the stage names, and whether the colour weight fails the gate."""
        control = Result.read(self._store, self._name)
        assert control
        arrays: Arrays = {}
        embedder = Embedder(replace(encoder, flat_maps=False), torch.device("cpu"), precision, None)
        next(STAGE.measure(embedder, self._settings, arrays))
        arrays["point"] = np.broadcast_to(arrays["point"], control.arrays["point"].shape)
        row = Result(control.arrays | arrays, control.provenance.updated({"control": self._name}))
        cube = build_cube(self._store, {"row": row, self._name: control})
        (verdict,) = verdicts_of(STAGE, cube)
        return cube.fault.values[0], bool(loss_beyond(verdict, "row", self._settings.gate_margin))


def _with_fault(change: Change, encoder: Encoder) -> Encoder:
    """Put the change before the encoder's normalisation."""

    def readout(model: nn.Module, images: Tensor) -> Tensor:
        return encoder.readout_fn(model, encoder.normalise(change(images)))

    return replace(encoder, normalise=Normalisation.of(encoder.size), readout_fn=readout)


def trials(bench: Bench, seed: int, folder: Path, table: pd.DataFrame) -> Iterator[dict[str, object]]:
    torch.manual_seed(seed)
    for fault, change in planted_faults(np.random.default_rng(seed), bench.encoder.normalise):
        encoders = {fault: bench.encoder, f"{fault}, 1% noise": _with_weights(bench.encoder, _noisy)}
        for kind, encoder in encoders.items():
            named, _ = bench.judge(_with_fault(change, encoder))
            yield {"change": kind, "right": named == fault, "outcome": named}
    for kind, encoder, precision in harmless_changes(bench.encoder, folder, table):
        named, is_worse = bench.judge(encoder, precision)
        yield {"change": kind, "right": named == "none" and not is_worse, "outcome": "worse" if is_worse else named}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--encoders", nargs="+", default=ENCODERS)
    parser.add_argument("--seed", type=int, default=3, help="of the images, the strengths and the noise (3)")
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.labels)
    for name in arguments.encoders:
        with tempfile.TemporaryDirectory() as out:
            bench = Bench(name, arguments.seed, Path(out))
            outcomes = pd.DataFrame(trials(bench, arguments.seed, arguments.photos, table))
        rows = []
        for change, group in outcomes.groupby("change", sort=False):
            mistakes = ", ".join(group.outcome[~group.right])
            rows.append({name: change, "right": f"{group.right.sum()} of {len(group)}", "else": mistakes})
        print_rows(rows)


if __name__ == "__main__":
    main()
