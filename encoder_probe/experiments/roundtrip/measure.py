"""Sends colours and pictures through the model, a batch at a time, and keeps only what is read from them."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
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
from encoder_probe.color.spaces import Floats, channels, srgb_to_lab, to_polar
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.roundtrip import BLUR, RoundTripSettings
from encoder_probe.experiments.roundtrip.colors import colors_of, held_out
from encoder_probe.experiments.roundtrip.correction import fit_table, look_up
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.pictures import Picture, load_picture
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import Scene, surround_srgb, with_picture
from encoder_probe.store.results import Arrays

_MARGIN = 0.5  # by which a decoder may overshoot 0 and 1
_STRAY_PIXELS = 0.01  # the share that may lie further out
_LARGEST_CPU_BATCH = 16  # so that checkpoints come on time
_LEAST_CHROMA = 2  # for a hue
_MOST_EXAMPLES = 6
_EXAMPLE_SIZE = (96, 96)

# Checkpoints store these two layouts.
# A colour's readings are: decoded after one trip but not yet clipped, as sent, and then as passed on after each trip.
_UNCLIPPED, _SENT, _FIRST_TRIP = 0, 1, 2
# A picture's five numbers for each trip are: ΔE00, the shift in CIELAB, and the ΔE00 that the table leaves.
_DELTA_E, _SHIFT, _CORRECTED = 0, slice(1, 4), 4


@dataclass(frozen=True)
class _Model:
    """All its images are N×3×H×W sRGB."""

    embedder: Embedder
    rounds_to_8_bits: bool

    def as_stored(self, images: Tensor) -> Tensor:
        """Clip to [0, 1], and round if the study does, as saving the images would."""
        clipped = images.clamp(0, 1)
        if self.rounds_to_8_bits:
            return (255 * clipped).round() / 255
        return clipped

    def round_trip(self, images: Tensor) -> Tensor:
        """Encode and decode once. The result is not clipped."""
        output = self.embedder.embed_images(images).view(images.shape).float()
        if not output.isfinite().all():
            raise ProbeError("Its output is not finite. Check its weights, and use precision=fp32.")
        is_stray = (output - 0.5).abs() > 0.5 + _MARGIN
        stray_share = is_stray.flatten(1).float().mean(dim=1)  # of each image
        if stray_share.max() > _STRAY_PIXELS and not self.embedder.encoder.revision.startswith("untrained"):
            raise ProbeError(
                f"Its output runs from {float(output.min()):.3g} to {float(output.max()):.3g}. "
                "It must give sRGB from 0 to 1, as it is given."
            )
        return output

    def check_range(self) -> None:
        """Send black and white through, since a wrong range shows at one of them."""
        black_and_white = torch.arange(2.0).view(2, 1, 1, 1)
        self.round_trip(black_and_white.expand(2, 3, *self.embedder.encoder.size))

    def trips(self, images: Tensor, count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each trip's images as they are decoded, and as they are passed on."""
        for _ in range(count):
            decoded = self.round_trip(images)
            images = self.as_stored(decoded)
            yield decoded, images


class _Patches:
    """Draws colours in a scene, and reads each back from the middle of its patch, away from any edge."""

    def __init__(self, model: _Model, settings: SceneSettings) -> None:
        self._model = model
        self._settings = settings
        self._scene = Scene(settings)
        self._middle = self._find_middle()

    def _find_middle(self) -> Tensor:
        """Return H×W, true on the pixels that lie more than half as deep inside the patch as the deepest."""
        dark = self._draw(np.full((1, 3), 0.25), 0)[0].cpu().numpy()
        light = self._draw(np.full((1, 3), 0.75), 0)[0].cpu().numpy()
        gain = np.abs(light - dark).mean(axis=0)
        in_patch = np.pad(gain > gain.max() / 2, 1)  # padded, so that the image's edge counts as an edge
        depth = distance_transform_edt(in_patch)[1:-1, 1:-1]
        return torch.from_numpy(depth > depth.max() / 2).to(self._model.embedder.device)

    def _draw(self, srgb: Floats, first_row: int) -> Tensor:
        embedder = self._model.embedder
        codes = with_picture(srgb, first_row + np.arange(len(srgb)), self._settings)
        images = self._scene(torch.from_numpy(codes).to(embedder.device), embedder.encoder.size)
        return self._model.as_stored(images)

    def _read(self, images: Tensor) -> Floats:
        return images[:, :, self._middle].double().mean(dim=2).cpu().numpy()

    def send(self, srgb: Floats, trips: int, rows: slice) -> Floats:
        """Send these rows of the colours through the model, and return colour × reading × 3 sRGB."""
        images = self._draw(srgb[rows], rows.start)
        readings = [self._read(images)]
        for trip, (decoded, passed_on) in enumerate(self._model.trips(images, trips)):
            if trip == 0:
                readings.insert(_UNCLIPPED, self._read(decoded))
            readings.append(self._read(passed_on))
        return np.stack(readings, axis=1)


def _pixels(images: Tensor) -> NDArray[Any]:
    """Convert N×3×H×W to N×H×W×3."""
    return images.permute(0, 2, 3, 1).cpu().numpy()


def _blurred_lab(pixels: NDArray[Any]) -> Floats:
    """Blur N×H×W×3 sRGB, and sample it about one σ apart. Return N × pixel × 3 CIELAB."""
    sigma = BLUR * min(pixels.shape[1:3])
    stride = max(int(sigma), 1)
    blurred = gaussian_filter(pixels, sigma, axes=(1, 2))
    sampled = blurred[:, stride // 2 :: stride, stride // 2 :: stride]
    return srgb_to_lab(sampled.astype(float).reshape(len(pixels), -1, 3))


def _load_pictures(model: _Model, settings: RoundTripSettings, rows: slice) -> Tensor:
    behind = tuple(surround_srgb(settings.protocol).tolist())
    size = model.embedder.encoder.size
    pictures = settings.roundtrip.pictures or ()
    images = np.stack([load_picture(picture, size, behind) for picture in pictures[rows]])
    return model.as_stored(torch.from_numpy(images).to(model.embedder.device))


def _examples(model: _Model, settings: RoundTripSettings) -> NDArray[np.uint8]:
    """Return 2 × picture × H × W × 3 sRGB from 0 to 255: a few of the pictures, as sent and after one trip."""
    pictures = settings.roundtrip.pictures or ()
    stride = math.ceil(len(pictures) / _MOST_EXAMPLES)
    sent = _load_pictures(model, settings, slice(None, None, stride))
    returned = model.as_stored(model.round_trip(sent))
    small = [_pixels(interpolate(images, _EXAMPLE_SIZE, mode="area")) for images in (sent, returned)]
    return np.round(255 * np.stack(small)).astype(np.uint8)


def _send_pictures(model: _Model, settings: RoundTripSettings, table: Floats | None, rows: slice) -> Floats:
    """Send these rows of the pictures through the model, and return picture × trip × 5.

    The table is tested on the first trip alone.
    """
    images = _load_pictures(model, settings, rows)
    sent = _blurred_lab(_pixels(images))
    drift = np.full((len(images), settings.roundtrip.trips, 5), np.nan)
    for trip, (_, passed_on) in enumerate(model.trips(images, settings.roundtrip.trips)):
        pixels = _pixels(passed_on)
        returned = _blurred_lab(pixels)
        drift[:, trip, _DELTA_E] = ciede2000(sent, returned).mean(axis=1)
        drift[:, trip, _SHIFT] = (returned - sent).mean(axis=1)
        if trip == 0 and table is not None:
            corrected = np.stack([look_up(table, picture) for picture in pixels])
            drift[:, trip, _CORRECTED] = ciede2000(sent, _blurred_lab(corrected)).mean(axis=1)
    return drift


def _color_drift(readings: Floats) -> Arrays:
    """Compare each trip with what was sent, in colour × reading × 3 sRGB."""
    lab = srgb_to_lab(readings[:, _SENT:]).swapaxes(0, 1)
    sent, returned = lab[0], lab[1:]
    _, sent_chroma, sent_hue = channels(to_polar(sent))
    _, returned_chroma, returned_hue = channels(to_polar(returned))
    has_hue = np.minimum(sent_chroma, returned_chroma) >= _LEAST_CHROMA
    hue_shift = (returned_hue - sent_hue + 180) % 360 - 180
    return {
        "delta_e": ciede2000(sent, returned),
        "shift": returned - sent,
        "chroma_shift": returned_chroma - sent_chroma,
        "hue_shift": np.where(has_hue, hue_shift, np.nan),
        "sent_lab": sent,
        "trip": np.arange(1, len(lab)),
    }


def _held_out_drift(readings: Floats, table: Floats) -> Arrays:
    """Measure the drift with and without the table, in context × colour × reading × 3 sRGB."""
    sent = srgb_to_lab(readings[:, :, _SENT])
    returned = readings[:, :, _FIRST_TRIP]
    corrected = look_up(table, returned)
    return {
        "held_out_delta_e": ciede2000(sent, srgb_to_lab(returned)),
        "held_out_corrected": ciede2000(sent, srgb_to_lab(corrected)),
    }


def _file_names(pictures: Sequence[Picture]) -> list[str]:
    """Name each picture by its file, and add its number if another has the same name."""
    names = [picture.path.name if picture.path else "" for picture in pictures]
    return [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]


def _contexts(study_scene: SceneSettings) -> list[SceneSettings]:
    """List the study's scene and a very different one, in which a table fails if the drift depends on context."""
    other = "flat" if study_scene.scene == "mondrian" else "mondrian"
    return [study_scene, SceneSettings(scene=other)]


@dataclass
class _Batches:
    """Collects rows in `arrays`, a batch at a time, going on from wherever a checkpoint left them."""

    arrays: Arrays
    size: int
    total_trips: int
    finished_trips: int = 0

    def fill(
        self, name: str, count: int, trips: int, send: Callable[[slice], Floats]
    ) -> Generator[float, None, Floats]:
        """Collect `count` rows of `trips` trips each, and return them. Yield the progress after each batch."""
        rows = list(self.arrays.get(name, ()))
        self.arrays[name] = rows
        while len(rows) < count:
            batch = slice(len(rows), len(rows) + self.size)
            rows.extend(send(batch))
            yield (self.finished_trips + len(rows) * trips) / self.total_trips
        self.finished_trips += count * trips
        return np.array(self.arrays[name])


def measure(embedder: Embedder, settings: RoundTripSettings, arrays: Arrays) -> Iterator[float]:
    trips = settings.roundtrip.trips
    pictures = settings.roundtrip.pictures or ()
    model = _Model(embedder, rounds_to_8_bits=settings.protocol.bits == "8")
    labels, srgb = colors_of(settings.shared())
    test_colors = held_out()
    contexts = [] if settings.protocol.references else _contexts(settings.protocol)  # a table needs the lattice

    batch_size = embedder.batch_size if embedder.on_gpu else min(embedder.batch_size, _LARGEST_CPU_BATCH)
    total_trips = (len(srgb) + len(pictures)) * trips + len(contexts) * len(test_colors)
    batches = _Batches(arrays, batch_size, total_trips)
    if not arrays:
        model.check_range()

    patches = _Patches(model, settings.protocol)
    readings = yield from batches.fill("readings", len(srgb), trips, partial(patches.send, srgb, trips))
    variables = _color_drift(readings) | {"srgb": srgb, "color": np.array(labels)}

    table = None
    if contexts:
        test_readings = []
        for number, context in enumerate(contexts):
            send_colors = partial(_Patches(model, context).send, test_colors, 1)
            in_context = yield from batches.fill(f"held_out_{number}", len(test_colors), 1, send_colors)
            test_readings.append(in_context)
        table = fit_table(readings[:, _SENT], readings[:, _UNCLIPPED], settings.roundtrip.steps)
        variables["correction"] = table
        variables |= _held_out_drift(np.array(test_readings), table)
        variables["context"] = np.array([context.scene for context in contexts])

    if pictures:
        send_pictures = partial(_send_pictures, model, settings, table)
        by_picture = yield from batches.fill("pictures", len(pictures), trips, send_pictures)
        by_trip = by_picture.swapaxes(0, 1)
        variables["picture_delta_e"] = by_trip[..., _DELTA_E]
        variables["picture_shift"] = by_trip[..., _SHIFT]
        variables["picture_example"] = _examples(model, settings)
        variables["picture"] = np.array(_file_names(pictures))
        if table is not None:
            variables["picture_corrected"] = by_trip[0, :, _CORRECTED]

    arrays.clear()
    arrays |= variables
