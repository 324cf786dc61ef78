"""The settings that every stage has."""

from typing import Annotated, Any

from pydantic import Field, StrictBool

from encoder_probe.settings import Settings, UserPath, number, whole


class StageSettings(Settings):
    stage: str = Field("thresholds", description="an experiment or a command, as listed above")
    out: UserPath = Field(
        "outputs/study", description="the study's folder; the same command again resumes", validate_default=True
    )
    redo: StrictBool = Field(False, description="measure the named encoders again, though `out` has them")
    checkpoint_seconds: Annotated[float, number(0, 3600)] = 20
    array_task: Annotated[int, whole(0, 10**6)] | None = Field(
        None, description="run only this task of the sweep, as numbered by --plan"
    )

    def shared(self) -> dict[str, Any]:
        """What all the models of a study must have in common, as JSON. A key that a study lacks takes its default."""
        return {}
