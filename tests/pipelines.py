"""A small convolutional encoder, and pipelines around it that are broken in known ways."""

import os
from pathlib import Path

import torch
from torch import nn
from torchvision.transforms.v2 import functional

MEAN, STD = (torch.tensor(each)[:, None, None] for each in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))


def normalised(images):
    return (images - MEAN) / STD


class Pipeline(nn.Module):
    def __init__(self, prepare=normalised, noise=0.0, width=64, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        layers = [nn.Conv2d(3, 24, 3, 2), nn.ReLU(), nn.Conv2d(24, width, 3, 2), nn.ReLU()]
        self.net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten())
        for each in self.parameters():
            each.data += noise * each.data.std() * torch.randn_like(each)
        self.prepare, self.images = prepare, 0

    def forward(self, images):
        self.images += len(images)
        return self.net(self.prepare(images))


def before(change, **more):
    return Pipeline(lambda images: normalised(change(images)), **more)


def good():
    if log := os.environ.get("PIPELINE_LOADS"):
        with Path(log).open("a") as file:
            file.write("loaded\n")
    return Pipeline()


def noisy():
    return Pipeline(noise=0.01)


def bgr():
    return before(lambda images: images.flip(1))


def washed_out():
    return before(lambda images: functional.adjust_saturation(images, 0.1))


def blind_student():
    return before(lambda images: functional.adjust_saturation(images, 0.1), width=48, seed=1)


def constant():
    return Pipeline(torch.zeros_like)
