"""The settings of `stage=psychometric`."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.vlm_base.config import VlmSettings
from encoder_probe.settings import Many, Seed, Settings, choice, number, whole
from encoder_probe.stimuli.protocol import distinct

_MOST_THRESHOLDS = 2000


class Design(Settings):
    """What all the models of a study share."""

    task: Annotated[str, choice(("disc", "dots")), "or dots, which hides the disc in noise"] = "disc"
    hues: Annotated[Many[Annotated[float, number(0, 360)]], AfterValidator(distinct)] = (0, 90, 180, 270)
    chromas: Annotated[Many[Annotated[float, number(0, 200)]], AfterValidator(distinct)] = (20,)
    lightness: Annotated[float, number(15, 85)] = 50
    directions: Annotated[int, whole(1, 72), "in a*b*, evenly spaced from +a*"] = 8
    lines: Annotated[StrictBool, "with dots, the protan, deutan and tritan lines too"] = True
    trials: Annotated[int, whole(2, 2000), "for each threshold"] = 60
    seed: Seed = 0


class PsychometricOptions(Design):
    trace: Annotated[StrictBool, "for hf: on dots, also read the side out of inner layers"] = False


class PsychometricSettings(VlmSettings):
    experiment = "encoder_probe.experiments.psychometric.experiment:PsychometricExperiment"
    usual_mode = "constrained"
    allows_half = False  # its rounding is as large as the smallest steps

    psychometric: PsychometricOptions = Field(default_factory=PsychometricOptions)

    @model_validator(mode="after")
    def _check(self) -> Self:
        own = self.psychometric
        if self.limit:
            raise ProbeError("limit is for fixed questions. Set psychometric.trials, .directions, .hues or .chromas.")
        if len(own.hues) * len(own.chromas) * own.directions > _MOST_THRESHOLDS:
            raise ProbeError(f"psychometric.hues, .chromas and .directions make over {_MOST_THRESHOLDS} thresholds.")
        if own.trace and own.task != "dots":
            raise ProbeError("psychometric.trace needs psychometric.task=dots: any layer can read a noiseless disc.")
        if own.trace and self.vlm and not any(model.backend == "hf" for model in self.vlm):
            raise ProbeError("psychometric.trace reads a model's layers, so it needs an hf: model.")
        return self

    def shared(self) -> dict[str, Any]:
        return self.psychometric.model_dump(mode="json", exclude={"trace"})

    def selection(self) -> dict[str, Any]:
        return {"psychometric.trace": True} if self.psychometric.trace else {}
