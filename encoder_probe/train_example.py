"""Fine-tunes ResNet-18 for a few steps, with and without colour jitter, for docs/guides/own-models.md.

The task is to tell six shapes apart. Each has a hue of its own, a shortcut that the jitter takes away.
"""

import argparse
from pathlib import Path

import timm
import torch
from torch import Tensor
from torchvision.transforms import v2

_SIDE = 96
_BATCH = 24
_SHAPES = 6


def shapes(generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Draw N×3×H×W sRGB in [0, 1] of flowers with 2 to 7 petals on grey, and their classes."""
    kind = torch.randint(_SHAPES, (_BATCH, 1, 1, 1), generator=generator)
    turn, size, grey, shift = torch.rand(4, _BATCH, 1, 1, 1, generator=generator)
    axis = torch.linspace(-1, 1, _SIDE)
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    petals = torch.sin((kind + 2) * y.atan2(x) + 7 * turn)
    is_inside = x.hypot(y) < (0.4 + 0.25 * size) * (1 + 0.4 * petals)
    hue = (kind + 0.5 * shift) / _SHAPES - torch.arange(3).view(3, 1, 1) / 3
    color = 0.5 + 0.35 * torch.cos(2 * torch.pi * hue)
    return torch.where(is_inside, color, 0.3 + 0.4 * grey), kind.flatten()


def train(folder: Path, augment: v2.Transform, seed: int, steps: int, every: int) -> None:
    torch.manual_seed(seed)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=_SHAPES)
    generator = torch.Generator().manual_seed(seed)
    normalise = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    folder.mkdir(parents=True, exist_ok=True)
    for step in range(steps + 1):
        if step % every == 0:
            torch.save({"state_dict": model.state_dict(), "global_step": step}, folder / f"step={step}.ckpt")
        images, classes = shapes(generator)
        augmented = torch.stack([augment(image) for image in images])
        logits = model(normalise(augmented))
        loss = torch.nn.functional.cross_entropy(logits, classes)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"{folder}: last loss {loss.item():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--every", type=int, default=15)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name, augment in (("plain", v2.Identity()), ("jitter", v2.ColorJitter(0.4, 0.4, 0.4, 0.5))):
        for seed in range(args.seeds):
            train(args.folder / name / f"seed{seed}", augment, seed, args.steps, args.every)


if __name__ == "__main__":
    main()
