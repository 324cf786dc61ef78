"""A whole experiment in one file: how far an encoder puts each grey from black. docs/architecture.md follows it."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from encoder_probe.experiments import EXPERIMENTS
from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.experiments.encoder_base.measurement import Measurement
from encoder_probe.plotting import finish_figure, new_figure, text
from encoder_probe.settings import Settings, whole
from encoder_probe.stage.experiment import Section
from encoder_probe.store.cubes import encoder_cube


# config.py
class GreyOptions(Settings):
    steps: Annotated[int, whole(2, 256), "from black to white"] = 8


class GreySettings(EncoderSettings):
    greys: GreyOptions = Field(default_factory=GreyOptions)

    def shared(self):
        return self.greys.to_json()


# measure.py
class GreyMeasurement(Measurement):
    def __init__(self, model, encoder, settings):
        super().__init__(model, encoder, settings)
        self.arrays = {"length": np.full(settings.greys.steps, np.nan)}

    def measure(self):
        length, embedder = self.arrays["length"], self.embedder
        for step in np.flatnonzero(np.isnan(length)):
            images = torch.tensor([0, step / (len(length) - 1)]).float().view(2, 1, 1, 1)
            black, grey = embedder.points(embedder.embed_images(images.repeat(1, 3, *embedder.encoder.size)))
            length[step] = torch.dist(black, grey)
            yield (step + 1) / len(length)


start = GreyMeasurement


# cube.py
def stimulus_arrays(shared):
    return [np.linspace(0, 1, shared["steps"])]


def build_cube(study, results):
    lengths = np.stack([result.arrays["length"] for result in results.values()])
    (levels,) = stimulus_arrays(study.settings())
    return encoder_cube({"length": (("encoder", "level"), lengths)}, {"level": levels}, results, study.settings())


# section.py
TITLE = "Greys"


def summary(cube):
    return cube.length.sel(level=1, drop=True).to_series().rename("black_to_white").reset_index()


def section(experiment, cube):
    axes = new_figure(6, 3).subplots()
    axes.plot(cube.level, cube.length.T, label=list(map(text, cube.encoder.values)))
    commands = experiment.commands(cube, {"greys.steps": cube.sizes["level"]})
    return Section({"ramp": finish_figure(axes, 2)}, {"ends": summary(cube)}, commands, prefix="greys_")


EXPERIMENTS["greys"] = "toy_experiment:GreySettings"
