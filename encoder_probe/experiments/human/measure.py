"""The length between an encoder's embeddings of each pair."""

import numpy as np

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.encoder_base.pair_measurement import PairMeasurement
from encoder_probe.experiments.human.config import OWN_PAIRS_FILE, HumanSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.options import EncoderOptions
from encoder_probe.stimuli.pairs import all_pairs, shown_pairs
from encoder_probe.store.atomic import write_json
from encoder_probe.store.result import Arrays


class HumanMeasurement(PairMeasurement):
    """The chord between unit embeddings: cosine distance is quadratic in a small step, and judgements are not."""

    def __init__(self, spec: ModelSpec, encoder: Encoder, options: EncoderOptions, srgb: Floats) -> None:
        colors, ends = np.unique(srgb.reshape(-1, 3).astype(np.float32), axis=0, return_inverse=True)
        super().__init__(spec, encoder, options, colors, ends.reshape(-1, 2))

    def final_arrays(self) -> Arrays:
        points = self.points()
        return {"length": np.array([np.linalg.norm(points[first] - points[second]) for first, second in self.pairs])}


def start(model: ModelSpec, encoder: Encoder, settings: HumanSettings) -> HumanMeasurement:
    if settings.human.pairs:
        write_json(settings.out / OWN_PAIRS_FILE, settings.human.pairs)
    return HumanMeasurement(model, encoder, settings, shown_pairs(all_pairs(settings.human.pairs)).srgb)
