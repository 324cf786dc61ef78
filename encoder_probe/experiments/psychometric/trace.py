"""Reads the disc's side out of a local model, at its vision tower, its projector and four language layers."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.psychometric.tracks import SITES, Track, trace_plan
from encoder_probe.models.vlm.hf_backend import HfBackend
from encoder_probe.stimuli.discs import question

FOLDS, SHUFFLES = 10, 20
_PENALTIES = np.logspace(-3, 2, 11)  # of the kernel's mean eigenvalue

_BY_TOKEN = 2  # the first sites have a vector for each place in the image


def _predict(features: Floats, targets: Floats, held_out: NDArray[np.bool_]) -> Floats:
    """Fit a ridge regression for each column of trial × column `targets`, with its penalty by leave-one-
    out on the rest.
    """
    known = features[~held_out]
    scaled = (features - known.mean(axis=0)) / known.std(axis=0).clip(1e-12)
    kernel = scaled @ scaled[~held_out].T
    kernel = kernel / max(np.trace(kernel[~held_out]) / len(known), 1e-12) + 1  # the constant is an intercept
    values, vectors = np.linalg.eigh(kernel[~held_out])
    inverses = np.einsum("ik,pk,jk->pij", vectors, 1 / (values + _PENALTIES[:, None]), vectors, optimize=True)
    weights = inverses @ targets[~held_out]
    errors = np.square(weights / np.diagonal(inverses, axis1=1, axis2=2)[..., None]).sum(axis=1)
    return kernel[held_out] @ np.take_along_axis(weights, errors.argmin(axis=0)[None, None], axis=0)[0]


def read_sides(features: Floats, levels: Floats, is_left: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], float]:
    """Tell whether each trial is read right, and the accuracy with the sides shuffled.

    `features` is trial × D. Trials come in pairs at one level, one on each side, and a fold holds whole pairs.
    """
    pair = np.arange(len(levels)) // 2
    swaps = np.random.default_rng(0).choice([-1, 1], (pair[-1] + 1, SHUFFLES))[pair]
    signs = np.where(is_left, 1, -1)[:, None] * np.column_stack([np.ones(len(pair)), swaps])
    predicted = np.empty(signs.shape)
    for fold in np.unique(pair % FOLDS):
        held_out = pair % FOLDS == fold
        predicted[held_out] = _predict(features, signs * levels[:, None], held_out)
    is_right = (predicted > 0) == (signs > 0)
    return is_right[:, 0], float(is_right[:, 1:].mean())


class Tracer:
    """`backend` answers by its options, so that the language layers are read where the side is chosen."""

    def __init__(self, backend: HfBackend) -> None:
        self._backend = backend
        model = backend.chat.model
        self._tower = model.get_encoder(modality="image")
        self._decoder = model.get_decoder()
        if not (layers := getattr(self._decoder, "layers", None)) or self._tower in (model, None):
            raise ProbeError("psychometric.trace cannot find this model's vision tower or its language layers.")
        depths = np.arange(1, len(SITES) - _BY_TOKEN + 1) / (len(SITES) - _BY_TOKEN)
        self._layers = [layers[int(np.ceil(depth * len(layers))) - 1] for depth in depths]

    def _states(self, image: NDArray[np.uint8]) -> list[Tensor]:
        """Give token × D at each site."""
        states: dict[int, Tensor] = {}

        def keep(site: int, value: Any) -> None:
            tensor = value if isinstance(value, Tensor) else value[0]
            tokens = tensor.reshape(-1, tensor.shape[-1]).float()
            if site >= _BY_TOKEN:
                states[site] = tokens[-1:].clone()  # each step of the reply overwrites the one before
            elif site not in states:
                states[site] = tokens.clone()

        with ExitStack() as hooks:
            hooks.enter_context(self._tower.register_forward_hook(lambda *call: keep(0, call[2])))
            hook = lambda _, __, named: None if named.get("inputs_embeds") is None else keep(1, named["inputs_embeds"])  # noqa: E731
            hooks.enter_context(self._decoder.register_forward_pre_hook(hook, with_kwargs=True))
            for site, layer in enumerate(self._layers, _BY_TOKEN):
                hooks.enter_context(layer.register_forward_hook(partial(lambda site, *call: keep(site, call[2]), site)))
            self._backend.answer([question("trace", image, "dots")])
        if missing := [name for site, name in enumerate(SITES) if site not in states]:
            raise ProbeError(f"psychometric.trace cannot read this model at its {missing[0]}.")
        return [states[site] for site in range(len(SITES))]

    def _token_weights(self, track: Track) -> list[Tensor]:
        """Weigh the left disc's tokens against the right one's.

        Three images find them, however the model tiles its input.
        """
        top = len(track.ladder.levels) - 1
        blank, left, right = (self._states(track.image(2**32, top, side)) for side in (None, "left", "right"))
        weights = []
        for site in range(_BY_TOKEN):
            lead = (left[site] - blank[site]).square().sum(dim=1) - (right[site] - blank[site]).square().sum(dim=1)
            weights.append(
                sum(sign * (sign * lead).relu() / (sign * lead).relu().sum().clamp_min(1e-30) for sign in (1, -1))
            )
        return [*weights, *[torch.ones(1, device=blank[0].device)] * (len(SITES) - _BY_TOKEN)]  # type: ignore[list-item]

    def trace(self, track: Track, trials: int, progress: Callable[[float], None]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Tell for site × image whether it is read right, and give each site's accuracy with the sides shuffled."""
        weights = self._token_weights(track)
        (rungs, sides) = trace_plan(track, trials)
        features = []
        for number, (rung, side) in enumerate(zip(rungs, sides, strict=True)):
            states = self._states(track.image(2**32 + 1 + number, rung, side))
            features.append(
                [(each @ state).double().cpu().numpy() for each, state in zip(weights, states, strict=True)]
            )
            progress((number + 1) / len(rungs))
        levels = track.ladder.levels[rungs]
        is_left = np.array(sides) == "left"
        found = [read_sides(np.stack(site), levels, is_left) for site in zip(*features, strict=True)]
        return np.stack([right for right, _ in found]), np.array([shuffled for _, shuffled in found])
