"""Sends colours and pictures through the model, a batch at a time, and keeps only what is read from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt, gaussian_filter
from torch import Tensor
from torch.nn.functional import interpolate

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, srgb_to_lab, to_polar
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.roundtrip import BLUR, RoundTripSettings
from encoder_probe.experiments.roundtrip.colors import colors_of, held_out
from encoder_probe.experiments.roundtrip.correction import fit_table, looked_up
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.pictures import Picture, load_picture
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import Scene, surround_srgb, with_picture
from encoder_probe.store.results import Arrays

_MARGIN = 0.5  # by which a decoder may overshoot 0 and 1
_STRAY_PIXELS = 0.01  # the share that may lie further out
_LARGEST_CPU_BATCH = 16  # so that checkpoints come on time
_LEAST_CHROMA = 2  # for a hue
_EXAMPLES, _EXAMPLE_SIZE = 6, (96, 96)


@dataclass(frozen=True)
class _Model:
    embedder: Embedder
    rounds: bool  # to 8 bits

    def stored(self, images: Tensor) -> Tensor:
        clipped = images.clamp(0, 1)
        return (255 * clipped).round() / 255 if self.rounds else clipped

    def decoded(self, images: Tensor) -> Tensor:
        """Send N×3×H×W sRGB through once. The result is not clipped."""
        output = self.embedder.embed_images(images).view(images.shape).float()
        if not output.isfinite().all():
            raise ProbeError("Its output is not finite. Check its weights, and use precision=fp32.")
        outside = ((output - 0.5).abs() > 0.5 + _MARGIN).flatten(1).float().mean(dim=1).max()
        if outside > _STRAY_PIXELS and not self.embedder.encoder.revision.startswith("untrained"):
            found = f"Its output runs from {float(output.min()):.3g} to {float(output.max()):.3g}"
            raise ProbeError(f"{found}. It must give sRGB from 0 to 1, as it is given.")
        return output

    def trips(self, images: Tensor, count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each trip's images as they are decoded, and as they are passed on."""
        for _ in range(count):
            decoded = self.decoded(images)
            images = self.stored(decoded)
            yield decoded, images


class _Patches:
    """Draws colours in a scene, and reads each back away from its edges and the image's."""

    def __init__(self, model: _Model, settings: SceneSettings) -> None:
        self._model = model
        self._settings = settings
        self._scene = Scene(settings)
        dark, light = (self._drawn(np.full((1, 3), grey), 0)[0].cpu().numpy() for grey in (0.25, 0.75))
        gain = np.abs(light - dark).mean(axis=0)
        depth = distance_transform_edt(np.pad(gain > gain.max() / 2, 1))[1:-1, 1:-1]
        self._middle = torch.from_numpy(depth > depth.max() / 2).to(model.embedder.device)

    def _drawn(self, srgb: Floats, first: int) -> Tensor:
        codes = torch.from_numpy(with_picture(srgb, first + np.arange(len(srgb)), self._settings))
        return self._model.stored(self._scene(codes.to(self._model.embedder.device), self._model.embedder.encoder.size))

    def _read(self, images: Tensor) -> Floats:
        return images[:, :, self._middle].double().mean(dim=2).cpu().numpy()

    def send(self, srgb: Floats, trips: int, rows: slice) -> Floats:
        """Give colour × reading × 3 sRGB: the first trip's unclipped, then as sent, then after each trip."""
        images = self._drawn(srgb[rows], rows.start)
        readings = [self._read(images)]
        for trip, (decoded, passed_on) in enumerate(self._model.trips(images, trips)):
            readings = [self._read(decoded), *readings] if trip == 0 else readings
            readings.append(self._read(passed_on))
        return np.stack(readings, axis=1)


def _pixels(images: Tensor) -> NDArray[Any]:
    return images.permute(0, 2, 3, 1).cpu().numpy()


def _blurred_lab(pixels: NDArray[Any]) -> Floats:
    """Blur N×H×W×3 sRGB, and give N × pixel × 3 CIELAB at about one σ apart."""
    sigma = BLUR * min(pixels.shape[1:3])
    stride = max(int(sigma), 1)
    blurred = gaussian_filter(pixels, sigma, axes=(1, 2))[:, stride // 2 :: stride, stride // 2 :: stride]
    return srgb_to_lab(blurred.astype(float).reshape(len(pixels), -1, 3))


def _loaded(model: _Model, settings: RoundTripSettings, rows: slice) -> Tensor:
    behind = tuple(surround_srgb(settings.protocol).tolist())
    size = model.embedder.encoder.size
    pictures = [load_picture(each, size, behind) for each in (settings.roundtrip.pictures or ())[rows]]
    return model.stored(torch.from_numpy(np.stack(pictures)).to(model.embedder.device))


def _examples(model: _Model, settings: RoundTripSettings) -> NDArray[np.uint8]:
    """Give 2 × picture × H × W × 3 sRGB from 0 to 255: a few of the pictures, as sent and after one trip."""
    every = -(-len(settings.roundtrip.pictures or ()) // _EXAMPLES)
    sent = _loaded(model, settings, slice(None, None, every))
    small = (interpolate(each, _EXAMPLE_SIZE, mode="area") for each in (sent, model.stored(model.decoded(sent))))
    return np.round(255 * np.stack([_pixels(each) for each in small])).astype(np.uint8)


def _send_pictures(model: _Model, settings: RoundTripSettings, table: Floats | None, rows: slice) -> Floats:
    """Give picture × trip × (ΔE00, the shift in CIELAB, and after the first trip the ΔE00 that the table leaves)."""
    images = _loaded(model, settings, rows)
    sent = _blurred_lab(_pixels(images))
    found = np.full((len(images), settings.roundtrip.trips, 5), np.nan)
    for trip, (_, passed_on) in enumerate(model.trips(images, settings.roundtrip.trips)):
        lab = _blurred_lab(pixels := _pixels(passed_on))
        found[:, trip, 0] = ciede2000(sent, lab).mean(axis=1)
        found[:, trip, 1:4] = (lab - sent).mean(axis=1)
        if trip == 0 and table is not None:
            corrected = np.stack([looked_up(table, each) for each in pixels])
            found[:, trip, 4] = ciede2000(sent, _blurred_lab(corrected)).mean(axis=1)
    return found


def _drift(readings: Floats) -> Arrays:
    lab = srgb_to_lab(readings[:, 1:]).swapaxes(0, 1)
    sent, back = lab[0], lab[1:]
    before, after = to_polar(sent), to_polar(back)
    has_hue = np.minimum(before[..., 1], after[..., 1]) >= _LEAST_CHROMA
    return {
        "delta_e": ciede2000(sent, back),
        "shift": back - sent,
        "chroma_shift": after[..., 1] - before[..., 1],
        "hue_shift": np.where(has_hue, (after[..., 2] - before[..., 2] + 180) % 360 - 180, np.nan),
        "sent_lab": sent,
        "trip": np.arange(1, len(lab)),
    }


def _file_names(pictures: Sequence[Picture]) -> list[str]:
    names = [each.path.name if each.path else "" for each in pictures]
    return [name if names.count(name) == 1 else f"{name} ({place + 1})" for place, name in enumerate(names)]


def _contexts(own: SceneSettings) -> list[SceneSettings]:
    """List the study's scene and an unlike one, in which a table fails if the drift depends on context."""
    return [own, SceneSettings(scene="flat" if own.scene == "mondrian" else "mondrian")]


def measure(embedder: Embedder, settings: RoundTripSettings, arrays: Arrays) -> Iterator[float]:
    own = settings.roundtrip
    model = _Model(embedder, rounds=settings.protocol.bits == "8")
    labels, srgb = colors_of(settings.shared())
    contexts = [] if settings.protocol.references else _contexts(settings.protocol)
    pictures = own.pictures or ()
    size = embedder.batch_size if embedder.on_gpu else min(embedder.batch_size, _LARGEST_CPU_BATCH)
    passes = (len(srgb) + len(pictures)) * own.trips + len(contexts) * len(held_out())
    done = 0

    def fill(name: str, count: int, trips: int, send: Callable[[slice], Floats]) -> Iterator[float]:
        nonlocal done
        rows = arrays[name] = list(arrays.get(name, ()))
        while len(rows) < count:
            rows.extend(send(slice(len(rows), len(rows) + size)))
            yield (done + len(rows) * trips) / passes
        done += count * trips

    if not arrays:  # a wrong range shows at black or at white
        model.decoded(torch.arange(2.0).view(2, 1, 1, 1).expand(2, 3, *embedder.encoder.size))
    yield from fill("readings", len(srgb), own.trips, partial(_Patches(model, settings.protocol).send, srgb, own.trips))
    readings = np.array(arrays["readings"])
    found = _drift(readings) | {"srgb": srgb, "color": np.array(labels)}
    if contexts:
        for place, scene in enumerate(contexts):
            yield from fill(
                f"held_out_{place}", len(held_out()), 1, partial(_Patches(model, scene).send, held_out(), 1)
            )
        found["correction"] = fit_table(readings[:, 1], readings[:, 0], own.steps)
        _, sent, back = np.array([arrays[f"held_out_{place}"] for place in range(len(contexts))]).transpose(2, 0, 1, 3)
        for name, each in (("delta_e", back), ("corrected", looked_up(found["correction"], back))):
            found[f"held_out_{name}"] = ciede2000(srgb_to_lab(sent), srgb_to_lab(each))
        found["context"] = np.array([scene.scene for scene in contexts])
    if pictures:
        send = partial(_send_pictures, model, settings, found.get("correction"))
        yield from fill("pictures", len(pictures), own.trips, send)
        by_trip = np.array(arrays["pictures"]).swapaxes(0, 1)
        found |= {"picture_delta_e": by_trip[..., 0], "picture_shift": by_trip[..., 1:4]}
        found["picture_example"] = _examples(model, settings)
        found |= {"picture": np.array(_file_names(pictures))} | (
            {"picture_corrected": by_trip[0, :, 4]} if contexts else {}
        )
    arrays.clear()
    arrays |= found
