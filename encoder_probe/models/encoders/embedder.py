"""Runs an encoder in batches on one device, at one precision."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from encoder_probe.errors import ProbeError
from encoder_probe.models.caller import is_guest
from encoder_probe.models.devices import DTYPES, computing_in, is_out_of_memory, keep_freed_memory
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.centring import Centring, HalfUnusable
from encoder_probe.models.encoders.shortcuts import Forward, compiled_if_it_pays, try_flat_maps
from encoder_probe.models.options import CENTRED
from encoder_probe.stimuli.scenes import FLAT, Scene

Colors = NDArray[np.float32]  # … × 3 sRGB, on the host; a scene with several pictures takes a fourth column

_GPU_BATCHES_PER_STEP = 8
_SMALL_MODEL = 50_000_000  # parameters
_ANCHORS = (4, 64)  # least and most, memory allowing
_CPU_ANCHOR_BYTES = 2 << 30


def automatic_batch_size(encoder: Encoder, device: torch.device) -> int:
    """A power of two that holds about the pixels of 256 patches of 224² on a GPU, or 8 to 16 on a CPU.

    A CPU gains little from more, and short batches let checkpoints and Ctrl-C come on time.
    """
    height, width = encoder.size
    on_cpu = 16 if encoder.parameters < _SMALL_MODEL else 8
    patches = (256 if device.type == "cuda" else on_cpu) * 224**2 // (height * width)
    return 1 << (min(max(patches, 1), 1024).bit_length() - 1)


def _anchor_bytes(device: torch.device) -> int:
    """On a GPU, a third of what is free, which leaves the rest to the batch."""
    if device.type != "cuda":
        return _CPU_ANCHOR_BYTES
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0] // 3


class Embedder:
    """Embeds colours, which it draws as `scene`, or ready images."""

    def __init__(
        self, encoder: Encoder, device: torch.device, precision: str, batch_size: int | None, scene: Scene = FLAT
    ) -> None:
        self.encoder = encoder.to(device)
        self.device = device
        self.precision = precision
        self.batch_size = batch_size or automatic_batch_size(encoder, device)
        self.on_gpu = device.type == "cuda"
        self.scene = scene
        self.eager: Forward = partial(encoder.embed_colors, scene=scene)
        self.forward: Forward = self.eager  # or its compiled graph
        self._anchor_embeddings: dict[bytes, Tensor] = {}  # in fp32, by colour
        if not self.on_gpu and not is_guest.get():
            keep_freed_memory()
        if encoder.flat_maps is None:
            # Other scenes have no flat maps, and still gain from the layout that the trial leaves.
            encoder.flat_maps = try_flat_maps(encoder, device) and scene.is_flat

    @property
    def precision(self) -> str:
        return self._precision

    @precision.setter
    def precision(self, name: str) -> None:
        self._precision = name
        self._centring: Centring | None = None  # frees the half weights and the anchors

    @property
    def step(self) -> int:
        """How many colours to embed before the host looks at any, so that a GPU's queue stays full."""
        return self.batch_size * (_GPU_BATCHES_PER_STEP if self.on_gpu else 1)

    def cells_at_once(self, wanted: int) -> int:
        """How many of `wanted` cells may be under way together, if no anchor is to be computed twice."""
        return min(wanted, self._centred().capacity) if self.precision in CENTRED else wanted

    def prepare_for(self, passes: int) -> None:
        """On a GPU, compiles the model at the present precision if about this many passes repay that."""
        self.forward = self.eager
        if self.on_gpu and passes > self.step and self.precision not in CENTRED and not is_guest.get():
            colors = torch.linspace(0.2, 0.8, 3 * self.batch_size, device=self.device).view(3, -1).T.contiguous()
            colors = torch.nn.functional.pad(colors, (0, self.scene.columns - 3))
            self.forward = compiled_if_it_pays(
                self.encoder, self.scene, colors, self.precision, passes / self.batch_size
            )

    def embed(self, srgb: Tensor, anchors: Colors | None = None) -> Tensor:
        """N×3 sRGB to N×D embeddings in fp32 or wider.

        Centred precisions need N×3 `anchors`, a near colour for each row. Without them they compute in fp32.
        """
        if anchors is None or self.precision not in CENTRED:
            return self._in_batches(srgb, lambda batch, _: self.forward(batch), one_shape=self.precision not in CENTRED)
        capacity, keys = self._centred().capacity, [anchor.tobytes() for anchor in anchors]
        is_anchor = (srgb.cpu().numpy() == anchors).all(axis=1)
        distinct = list(dict.fromkeys(keys))
        rows: dict[int, Tensor] = {}
        for start in range(0, len(distinct), capacity):
            slots = self._hold_anchors(distinct[start : start + capacity])
            if places := [place for place, key in enumerate(keys) if key in slots and not is_anchor[place]]:
                centred = self._with_slots(self._centred().embed, srgb[places], [slots[keys[p]] for p in places])
                rows.update(zip(places, centred, strict=True))
        embeddings = torch.stack([rows.get(place, self._anchor_embeddings[key]) for place, key in enumerate(keys)])
        if not embeddings.isfinite().all():
            raise HalfUnusable("it gave non-finite embeddings")
        return embeddings

    def embed_images(self, images: Tensor) -> Tensor:
        """N×3×H×W sRGB in [0, 1] to N×D. Images have no anchors, so centred precisions compute in fp32."""
        return self._in_batches(images, lambda batch, _: self.encoder(batch.to(self.device)))

    def embed_in_fp32(self, srgb: Colors) -> Tensor:
        """For checking a centred precision. Equal colours are embedded once, and an anchor not again."""
        keys = [color.tobytes() for color in srgb]
        known = {key: self._anchor_embeddings[key] for key in keys if key in self._anchor_embeddings}
        if new := [key for key in dict.fromkeys(keys) if key not in known]:
            known.update(zip(new, self._in_batches(self._colors(new), lambda x, _: self.eager(x)), strict=True))
        return torch.stack([known[key] for key in keys])

    def _colors(self, keys: list[bytes]) -> Tensor:
        return torch.frombuffer(bytearray(b"".join(keys)), dtype=torch.float32).view(len(keys), -1).to(self.device)

    def _centred(self) -> Centring:
        if self._centring is None:
            most = int(np.clip(self.step // 4, *_ANCHORS))  # the adaptive solver takes four colours a cell and round
            with computing_in("fp32", self.device):
                dtype, memory = DTYPES[self.precision], _anchor_bytes(self.device)
                self._centring = Centring(self.eager, self.device, dtype, memory, most)
        return self._centring

    def _hold_anchors(self, keys: list[bytes]) -> dict[bytes, int]:
        """Their slots, after computing those that have none."""
        centring = self._centred()
        if new := centring.reserve(keys):
            embeddings = self._with_slots(centring.record, self._colors(new), [centring.slots[key] for key in new])
            self._anchor_embeddings.update(zip(new, embeddings, strict=True))
        return {key: centring.slots[key] for key in keys}

    def _with_slots(self, run: Callable[[Tensor, NDArray[np.intp]], Tensor], srgb: Tensor, slots: list[int]) -> Tensor:
        return self._in_batches(srgb, lambda batch, rows: run(batch, np.take(slots, rows)))

    def _in_batches(
        self, inputs: Tensor, forward: Callable[[Tensor, NDArray[np.intp]], Tensor], *, one_shape: bool = False
    ) -> Tensor:
        """`forward` gets a batch, and which rows of `inputs` it holds. The batch size halves on out-of-memory.

        A GPU gets padded batches, so that little is planned or compiled twice: to one shape, or else, for the
        few colours of an anchor or a check, to a power of two.
        """
        parts: list[Tensor] = []
        done = 0
        while done < len(inputs):
            batch = inputs[done : done + self.batch_size]
            count = len(batch)
            if self.on_gpu:
                size = self.batch_size if one_shape else min(self.batch_size, 1 << (count - 1).bit_length())
                batch = torch.cat([batch, batch[-1:].expand(size - count, *batch.shape[1:])])
            try:
                with computing_in("fp32" if self.precision in CENTRED else self.precision, self.device):
                    output = forward(batch, done + np.arange(len(batch)).clip(max=count - 1))[:count]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise ProbeError(f"Out of memory on {self.device}, even with a batch of one.") from error
                self.batch_size = len(batch) // 2
                continue
            # A copy: a class token is a view that would keep all the other tokens alive.
            parts.append(output.to(torch.promote_types(output.dtype, torch.float32), copy=True))
            done += count
        return torch.cat(parts)

    def points(self, embeddings: Tensor) -> Tensor:
        """Embeddings as float64 points, between which straight-line length ranks as the distance does."""
        wide = embeddings.double()
        return wide if self.encoder.euclidean else wide / torch.linalg.vector_norm(wide, dim=-1, keepdim=True)

    def distance(self, chord: Tensor) -> Tensor:
        """From the length between two `points`. ½‖û − v̂‖² is 1 − cos without its cancellation."""
        return (chord if self.encoder.euclidean else chord.square() / 2).float()
