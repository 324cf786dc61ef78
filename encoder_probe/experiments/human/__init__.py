"""`stage=human`: how nearly an encoder's distances are proportional to the differences that observers judged."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from encoder_probe.errors import ProbeError
from encoder_probe.hashing import sha256
from encoder_probe.imports import deferred
from encoder_probe.settings import Many, Settings, as_path, choice
from encoder_probe.stage_settings.encoder import EncoderSettings, changed_settings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.store.schema import Schema, Variable, coordinate, with_interval_ends

if TYPE_CHECKING:
    from encoder_probe.experiments.human import cube, measure, scoring, section
else:
    cube, measure, scoring, section = deferred(__name__, "cube", "measure", "scoring", "section")

DATASETS = {
    "combvd": "COMBVD",
    "bfd_p": "BFD-P",
    "leeds": "Leeds",
    "rit_dupont": "RIT-DuPont",
    "witt": "Witt",
    "macadam": "MacAdam",
    "luo_rigg": "Luo–Rigg",
    "combvd_tenth": "COMBVD/10",
    "own": "Your pairs",
}
_IN_COMBVD = ("bfd_p", "leeds", "rit_dupont", "witt")
FORMULAS = {
    "formula: ciede2000": "CIEDE2000",
    "formula: cielab": "CIELAB",
    "formula: oklab": "OKLab",
    "formula: cam16ucs": "CAM16-UCS",
}
OWN_PAIRS_FILE = "human-own-pairs.json"  # in `out`

SCHEMA = Schema(
    "human",
    **with_interval_ends("stress", Variable(("encoder", "dataset"), "STRESS")),
    **with_interval_ends("spearman", Variable(("encoder", "dataset"), "Spearman's ρ")),
    **with_interval_ends("formula_stress", Variable(("formula", "dataset"), "STRESS of the formula")),
    **with_interval_ends("formula_spearman", Variable(("formula", "dataset"), "Spearman's ρ of the formula")),
    dataset=coordinate("dataset", "set of judged pairs", blank="selected"),
    formula=coordinate("formula", "colour-difference formula"),
    pairs=Variable(("dataset",), "pairs used"),
    left_out=Variable(("dataset",), "pairs left out as outside sRGB"),
    centres=Variable(("dataset",), "colour centres"),
    centre=Variable(("dataset", "pair"), "colour centre of the pair, or -1 if it is not in the set"),
    length=Variable(("encoder", "pair"), "chord between the pair's embeddings"),
    formula_length=Variable(("formula", "pair"), "the formula's difference"),
    judged=Variable(("pair",), "difference that observers judged"),
    source=coordinate("pair", "set that the pair comes from"),
    srgb=Variable(("pair", "end", "channel"), "the pair's colours, in sRGB"),
)


def _read_pairs(path: object) -> list[list[float]]:
    from encoder_probe.stimuli.pairs import read_own_pairs

    return read_own_pairs(as_path(path))


class HumanOptions(Settings):
    # The file is read once, here, since it may change while the tasks wait.
    pairs: Annotated[
        Annotated[Any, AfterValidator(_read_pairs)] | None, "a table of your own colour pairs and judgements"
    ] = None
    datasets: Annotated[Many[Annotated[str, choice(DATASETS)]] | None, "a list; null is all, with yours as own"] = None

    @property
    def chosen(self) -> list[str] | None:
        """List the chosen sets, sorted, with combvd replaced by its four parts. None means all the sets."""
        if not self.datasets:
            return None
        names = set(self.datasets)
        if "combvd" in names:
            names.remove("combvd")
            names.update(_IN_COMBVD)
        return sorted(names)


class HumanSettings(EncoderSettings):
    human: HumanOptions = Field(default_factory=HumanOptions)

    def shared(self) -> dict[str, Any]:
        pairs_hash = sha256(repr(self.human.pairs))[:16] if self.human.pairs else None
        return {"own_pairs": pairs_hash, "datasets": self.human.chosen} | self.protocol.in_effect().to_json()

    def check(self) -> None:
        super().check()
        if self.human.datasets and ("own" in self.human.datasets) != bool(self.human.pairs):
            raise ProbeError("human.pairs, and own among human.datasets, each need the other.")

    def passes(self) -> float:
        from encoder_probe.stimuli.pairs import all_pairs, shown_pairs

        pairs = shown_pairs(all_pairs(self.human.pairs, self.human.chosen))
        return len(np.unique(pairs.srgb.reshape(-1, 3), axis=0))

    @classmethod
    def as_overrides(cls, shared: Mapping[str, Any]) -> dict[str, Any]:
        overrides: dict[str, Any] = {}
        if shared["own_pairs"]:
            overrides["human.pairs"] = "YOUR_PAIRS.csv"
        if shared.get("datasets"):
            overrides["human.datasets"] = shared["datasets"]
        return overrides | changed_settings(SceneSettings.parse(shared))


STAGE = EncoderStage(
    "human",
    HumanSettings,
    SCHEMA,
    title="Human judgements",
    purpose="do its distances follow people's judgements?",
    measure=measure.measure,
    stimuli=cube.stimulus_arrays,
    cube=cube.build_cube,
    scores=scoring.scores,
    section=section.section,
    shared_files=(OWN_PAIRS_FILE,),
)
