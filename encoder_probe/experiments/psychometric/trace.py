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

FOLDS = 10
SHUFFLES = 20
_PENALTIES = np.logspace(-3, 2, 11)  # as multiples of the kernel's mean eigenvalue

# The first two sites have a vector for each place in the image. The others are read at the last token.
_TOWER = 0
_PROJECTOR = 1
_IMAGE_SITES = 2
_LANGUAGE_SITES = len(SITES) - _IMAGE_SITES


def _predict(features: Floats, targets: Floats, held_out: NDArray[np.bool_]) -> Floats:
    """Predict the held-out trials of trial × column `targets`, by a ridge regression on the other trials.

    Each column has its own penalty, chosen by leave-one-out.
    """
    known = features[~held_out]
    scaled = (features - known.mean(axis=0)) / known.std(axis=0).clip(1e-12)
    kernel = scaled @ scaled[~held_out].T
    kernel = kernel / max(np.trace(kernel[~held_out]) / len(known), 1e-12) + 1  # the constant is an intercept
    values, vectors = np.linalg.eigh(kernel[~held_out])
    inverses = np.einsum("ik,pk,jk->pij", vectors, 1 / (values + _PENALTIES[:, None]), vectors, optimize=True)
    weights = inverses @ targets[~held_out]
    left_out_residuals = weights / np.diagonal(inverses, axis1=1, axis2=2)[..., None]  # penalty × trial × column
    best_penalty = np.square(left_out_residuals).sum(axis=1).argmin(axis=0)
    best_weights = np.take_along_axis(weights, best_penalty[None, None], axis=0)[0]
    return kernel[held_out] @ best_weights


def read_sides(features: Floats, levels: Floats, is_left: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], float]:
    """Tell whether each trial is read right, and the accuracy with the sides shuffled.

    `features` is trial × D. Trials come in pairs at one level, one on each side, and a fold holds whole pairs.
    """
    pair = np.arange(len(levels)) // 2
    swaps = np.random.default_rng(0).choice([-1, 1], (pair[-1] + 1, SHUFFLES))[pair]
    # Column 0 has the true sides, and each other column has them swapped in a random half of the pairs.
    signs = np.where(is_left, 1, -1)[:, None] * np.column_stack([np.ones(len(pair)), swaps])
    predicted = np.empty(signs.shape)
    for fold in np.unique(pair % FOLDS):
        held_out = pair % FOLDS == fold
        predicted[held_out] = _predict(features, signs * levels[:, None], held_out)
    is_right = (predicted > 0) == (signs > 0)
    return is_right[:, 0], float(is_right[:, 1:].mean())


def _positive_shares(values: Tensor) -> Tensor:
    """Scale the positive values to sum to 1, and set the others to 0."""
    positive = values.relu()
    return positive / positive.sum().clamp_min(1e-30)


class Tracer:
    """`backend` answers by its options, so that the language layers are read where the side is chosen."""

    def __init__(self, backend: HfBackend) -> None:
        self._backend = backend
        model = backend.chat.model
        self._tower = model.get_encoder(modality="image")
        self._decoder = model.get_decoder()
        layers = getattr(self._decoder, "layers", None)
        if not layers or self._tower in (model, None):
            raise ProbeError("psychometric.trace cannot find this model's vision tower or its language layers.")
        depths = np.arange(1, _LANGUAGE_SITES + 1) / _LANGUAGE_SITES
        self._layers = [layers[int(np.ceil(depth * len(layers))) - 1] for depth in depths]

    def _states(self, image: NDArray[np.uint8]) -> list[Tensor]:
        """Give token × D at each site."""
        states: dict[int, Tensor] = {}

        def keep(site: int, value: Any) -> None:
            tensor = value if isinstance(value, Tensor) else value[0]
            tokens = tensor.reshape(-1, tensor.shape[-1]).float()
            if site >= _IMAGE_SITES:
                states[site] = tokens[-1:].clone()  # each step of the reply overwrites the one before
            elif site not in states:
                states[site] = tokens.clone()

        def keep_output(site: int, module: Any, inputs: Any, output: Any) -> None:
            keep(site, output)

        def keep_embeddings(module: Any, inputs: Any, named_inputs: dict[str, Any]) -> None:
            if named_inputs.get("inputs_embeds") is not None:
                keep(_PROJECTOR, named_inputs["inputs_embeds"])

        with ExitStack() as hooks:
            hooks.enter_context(self._tower.register_forward_hook(partial(keep_output, _TOWER)))
            hooks.enter_context(self._decoder.register_forward_pre_hook(keep_embeddings, with_kwargs=True))
            for site, layer in enumerate(self._layers, _IMAGE_SITES):
                hooks.enter_context(layer.register_forward_hook(partial(keep_output, site)))
            self._backend.answer([question("trace", image, "dots")])
        if missing := [name for site, name in enumerate(SITES) if site not in states]:
            raise ProbeError(f"psychometric.trace cannot read this model at its {missing[0]}.")
        return [states[site] for site in range(len(SITES))]

    def _token_weights(self, track: Track) -> list[Tensor]:
        """Give each site's weights for its tokens: positive on the left disc, and negative on the right one.

        A blank image and one with a disc on each side show which tokens those are, however the model tiles its input.
        """
        top = len(track.ladder.levels) - 1
        blank, left, right = (self._states(track.image(2**32, top, side)) for side in (None, "left", "right"))
        weights = []
        for site in range(_IMAGE_SITES):
            left_change = (left[site] - blank[site]).square().sum(dim=1)
            right_change = (right[site] - blank[site]).square().sum(dim=1)
            lead = left_change - right_change
            weights.append(_positive_shares(lead) - _positive_shares(-lead))
        last_token = torch.ones(1, device=blank[0].device)
        return weights + [last_token] * _LANGUAGE_SITES

    def trace(self, track: Track, trials: int, progress: Callable[[float], None]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Tell for site × image whether it is read right, and give each site's accuracy with the sides shuffled."""
        weights = self._token_weights(track)
        rungs, sides = trace_plan(track, trials)
        features: list[list[Floats]] = [[] for _ in SITES]  # site × image × D
        for number, (rung, side) in enumerate(zip(rungs, sides, strict=True)):
            states = self._states(track.image(2**32 + 1 + number, rung, side))
            for site, state in enumerate(states):
                pooled = weights[site] @ state
                features[site].append(pooled.double().cpu().numpy())
            progress((number + 1) / len(rungs))
        levels = track.ladder.levels[rungs]
        is_left = np.array(sides) == "left"
        readings = [read_sides(np.stack(at_site), levels, is_left) for at_site in features]
        right, shuffled = zip(*readings, strict=True)
        return np.stack(right), np.array(shuffled)
