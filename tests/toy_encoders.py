"""Tiny encoders with known behaviour. Most read one pixel, since a patch is flat."""

import os
import signal
import time
import traceback
import zlib
from pathlib import Path

import torch
from torch import nn

SMALL = (
    "protocol.hues=[0,200]",
    "protocol.chromas=[5,80]",
    "protocol.samples=60",
    "input_size=4",
    "device=cpu",
)


def being_vetted():
    return any(frame.f_code.co_name in ("vetted_fingerprint", "usage") for frame, _ in traceback.walk_stack(None))


def remember(batches, colors):
    """Those of the measurement itself."""
    if not being_vetted():
        batches.append(colors.clone())


class Toy(nn.Module):
    """A smooth map of the colour, plus an optional ripple. It remembers every batch."""

    def __init__(self, seed=0, ripple=0.0, frequency=0.0, before=lambda toy, colors: colors):
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.smooth, self.rough = (nn.Parameter(torch.randn(3, 48, generator=generator)) for _ in range(2))
        self.ripple, self.frequency, self.before, self.batches = ripple, frequency, before, []

    @property
    def passes(self):
        return sum(map(len, self.batches))

    def forward(self, images):
        colors = self.before(self, images[:, :, 0, 0])
        remember(self.batches, colors)
        return 1 + torch.tanh(colors @ self.smooth) + self.ripple * torch.sin(self.frequency * colors @ self.rough)


def smooth():
    return Toy()


def other():
    return Toy(seed=1)


def tinting():
    """From images to images, a little darker."""
    layer = nn.Conv2d(3, 3, 1, bias=False)
    layer.weight.data = torch.diag(torch.tensor([0.97, 0.95, 0.92]))[..., None, None]
    return layer


def broken():
    raise ValueError("the checkpoint is [bold]upside down")


def crashing():
    os.kill(os.getpid(), signal.SIGKILL)


def _meet(name):
    """Returns only once another worker is inside its own factory."""
    folder = Path(os.environ["TOY_MEETING"])
    (folder / name).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    for _ in range(1200):
        if len(list(folder.iterdir())) == 2:
            return Toy()
        time.sleep(0.1)
    raise TimeoutError("no other worker came")


def left():
    return _meet("left")


def right():
    return _meet("right")


def to_lab(srgb):
    """Through colour-science, so that it shares nothing with the product."""
    import colour

    return torch.from_numpy(colour.XYZ_to_Lab(colour.sRGB_to_XYZ(srgb.double().numpy())))


class Metric(nn.Module):
    """Its chord is `matrix` times the step in CIELAB, over FAR: a known metric, seen through a cosine."""

    FAR = 1e5

    def __init__(self, matrix):
        super().__init__()
        self.matrix = torch.tensor(matrix, dtype=torch.float64)

    def forward(self, images):
        return nn.functional.pad(to_lab(images[:, :, 0, 0]) @ self.matrix.T, (0, 1), value=self.FAR)


def cielab():
    return Metric([[1, 0, 0], [0, 1, 0], [0, 0, 1]])


def red_green_blind():
    return Metric([[1, 0, 0], [0, 0, 1]])


def layered():
    """Layer 0 goes negative, and the in-place ReLU after it would overwrite that."""
    torch.manual_seed(3)
    model = nn.Sequential(nn.Conv2d(3, 16, 1), nn.ReLU(inplace=True), nn.Conv2d(16, 16, 1), nn.Tanh(), nn.Flatten())
    return model.double()


def feature_map():
    """Gives N×C×H×W, so it needs a readout."""
    return layered()[:-1].float()


class Fragile(nn.Module):
    """For the colours that `where` picks, its last map must cancel a large term, which half precision cannot."""

    WIDTH = 32

    def __init__(self, where=None, size=6):
        super().__init__()
        torch.manual_seed(4)
        self.first, self.last = nn.Linear(3, self.WIDTH // 2), nn.Linear(self.WIDTH, self.WIDTH, bias=False)
        self.last.weight.data[:, 1::2] = -self.last.weight.data[:, ::2]
        self.where, self.size, self.batches = where, size, []

    def forward(self, images):
        colors = images[:, :, 0, 0]
        remember(self.batches, colors)
        features = torch.tanh(self.first(4 * colors - 2))
        large = torch.zeros_like(features)
        if self.where:
            large = self.size * torch.sin(3e3 * features) * self.where(colors)[:, None]
        return self.last(torch.stack([features + large, large], dim=2).flatten(1))


class Centre(nn.Module):
    """Another toy, shown only the middle of the image."""

    def __init__(self, toy):
        super().__init__()
        self.toy = toy

    def forward(self, images):
        return self.toy(images[:, :, images.shape[2] // 2 :, images.shape[3] // 2 :])


def centre_cielab():
    return Centre(cielab())


def centre_stretched():
    return Centre(Metric([[1, 0, 0], [0, 0.2, 0], [0, 0, 1]]))


class Gate(nn.Module):
    """Passes images on. In mid-run it stops for as long as $TOY_GATE exists, and says so in $TOY_GATE.reached."""

    def __init__(self):
        super().__init__()
        self.images = 0

    def forward(self, images):
        gate = Path(os.environ["TOY_GATE"])
        self.images += 0 if being_vetted() else len(images)
        if self.images > int(os.environ.get("TOY_GATE_AFTER", 100)) and gate.exists():
            gate.with_suffix(".reached").touch()
            while gate.exists():
                time.sleep(0.1)
        return images


class Worded(nn.Sequential):
    def encode_text(self, prompts):
        seeds = (torch.Generator().manual_seed(zlib.crc32(each.encode())) for each in prompts)
        return torch.stack([torch.randn(16, generator=seed) for seed in seeds])


def gated():
    torch.manual_seed(3)
    return Worded(Gate(), nn.Conv2d(3, 4, 1), nn.Tanh(), nn.AdaptiveAvgPool2d(2), nn.Flatten())


def gated_tinting():
    return nn.Sequential(Gate(), tinting())
