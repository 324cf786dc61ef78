"""All that is known of earlier releases. Each function brings one kind of stored thing up to date as it is read.

Nothing here writes, so a read-only study opens too. A study can hold rows of several releases.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from encoder_probe.errors import ProbeError
from encoder_probe.store.files import read_json

if TYPE_CHECKING:
    import xarray as xr

Json = dict[str, Any]

FORMAT_VERSION = 1
# Up to 0.6 a cube did not name its stage. The first of these variables that it has gives the stage away.
_TELLING_VARIABLES = {
    "score_low": "spatial",
    "stress": "human",
    "neighbour": "confusions",
    "depth": "layers",
    "distance": "thresholds",
    "iou": "robustness",
    "reached": "psychometric",
    "family": "colorbench",
    "tuned_from": "finetune",
    "palette": "plates",
}
_SHARED_VIEWS = "shared views"
_OTHER_DECODING = "are from 0.2, whose decoding a model's generation_config or the library's top_k could change"


def check_format(version: object, where: Path) -> None:
    if not isinstance(version, int):
        raise ProbeError(f"{where} was not written by encoder_probe. Choose another out.")
    if version > FORMAT_VERSION:
        raise ProbeError(f"{where} has format {version}, from a newer encoder_probe. Upgrade to use it.")


def settings(stage: str, stored: Json) -> Json:
    """Name the method of a study of discrimination from 0.7, which had only one."""
    if stage == "discrimination":
        return {"method": _SHARED_VIEWS} | stored
    return stored


def why_closed(shared: Mapping[str, Any]) -> str:
    """Say why a study can take no more rows, if its method has been replaced."""
    if shared.get("method") != _SHARED_VIEWS:
        return ""
    return (
        "it drew every colour in the same few views, and every image now has a view of its own. "
        "The thresholds and searches of the two methods cannot be compared"
    )


def _precision_facts(precision: str, guard: str) -> Json:
    """Translate 0.2's precision, where fp16 and bf16 were plain autocast and only `auto` had a guard."""
    return {
        "precision": precision if precision == "fp32" else f"{precision}_plain",
        "precision_setting": "auto" if guard else precision,
        "precision_guard": guard,
        "precision_error": 0.0 if precision == "fp32" else math.nan,
    }


def provenance(stored: Json, label: str) -> Json:
    """Fill in what 0.2 did not record. There, a row's label was its encoder's name."""
    stored = {"encoder_name": label} | stored
    if "precision_setting" not in stored:
        stored |= _precision_facts(stored["precision"], stored.get("precision_guard", ""))
    return stored


def checkpoint_arrays(arrays: Json, stored_provenance: Json) -> Json:
    """Return the arrays that a measurement can go on from, which are none where it must start again."""
    is_from_0_2 = "fingerprint" not in stored_provenance
    # 0.6 did not check every cell in half precision.
    is_unchecked = stored_provenance["precision"] in ("fp16", "bf16") and "chord_error" not in arrays
    return {} if is_from_0_2 or is_unchecked else arrays


def record(stored: Json) -> Json:
    """Translate 0.2's state `outdated`."""
    if stored.get("state") == "outdated":
        return {"outdated": True} | stored | {"state": "failed"}
    return stored


def reply(stored: Json) -> Json:
    """Close a local model's row from 0.2 to further replies, and name the model where the label stood for it."""
    is_local_from_0_2 = "filtered" not in stored and stored.get("identity")
    closed = _OTHER_DECODING if is_local_from_0_2 else ""
    return stored | {"source": stored.get("source") or stored["model"], "closed": closed}


def training_notes(stored: Json, adapter: Path) -> Json:
    """Add the seed of the plates, which an adapter from up to 0.6 lacks, if its study still tells."""
    if "plates_seed" in stored:
        return stored
    manifest = read_json(adapter / "../../plates-questions/manifest.json") or {}
    return stored | {"plates_seed": manifest.get("seed")}


def cube(stored: "xr.Dataset") -> "xr.Dataset":
    """Name its stage, and give the rows of 0.2 the provenance that later ones have."""
    if "stage" not in stored.attrs:
        stages = (stage for name, stage in _TELLING_VARIABLES.items() if name in stored)
        stored = stored.assign_attrs(stage=next(stages, ""))
    if "encoder" not in stored.dims or "precision" not in stored.coords or "encoder_name" in stored:
        return stored
    names = [name for name in ("precision", "precision_guard", "precision_setting") if name in stored]
    rows = []
    for place, label in enumerate(stored.encoder.values):
        facts = {name: stored[name].values[place] for name in names}
        rows.append(provenance({"weights": ""} | facts, label))
    variables = {}
    for name in rows[0]:
        dtype = float if name == "precision_error" else object
        variables[name] = ("encoder", np.array([row[name] for row in rows], dtype=dtype))
    return stored.assign(variables).set_coords("precision_guard")
