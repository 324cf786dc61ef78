"""One model, loaded once for all the stages of a card."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from encoder_probe.errors import LacksPart, ProbeError, UnknownModel, WeightsUnavailable, is_out_of_memory
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import loading
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.options import EncoderOptions


def _image_part(whole: Encoder) -> Encoder:
    """Give the encoder that loading without the text tower or the decoder would have given."""
    if whole.image_part is None:
        return replace(whole, text=None) if whole.text else whole
    whole.to(torch.device("cpu"))
    return replace(whole.image_part(), normalise=whole.normalise, revision=whole.revision, facts=whole.facts)


class SharedModel:
    """Keeps a model loaded between stages. One that needs the text tower or decoder must come first: others drop it."""

    def __init__(self) -> None:
        self._encoder: Encoder | None = None

    def _whole(self, spec: ModelSpec, options: EncoderOptions) -> Encoder:
        try:
            self._encoder = loading.load(spec, options)
        except ProbeError as error:
            if isinstance(error, UnknownModel | WeightsUnavailable) or is_out_of_memory(error):
                raise
            raise LacksPart(str(error)) from error
        if options.needed_part == "text" and not self._encoder.text:
            raise LacksPart("It has no text tower.")
        return self._encoder

    def _plain(self, spec: ModelSpec, options: EncoderOptions) -> Encoder:
        loaded = self._encoder or loading.load(spec, options)
        self._encoder = _image_part(loaded)
        return self._encoder

    @contextmanager
    def opened(self, spec: ModelSpec, options: EncoderOptions, _: Iterable[str]) -> Iterator[Callable[[str], Encoder]]:
        """Stand in for `loading.opened`, for stages with the model's one readout."""
        encoder = self._whole(spec, options) if options.needed_part else self._plain(spec, options)
        yield lambda _: encoder
