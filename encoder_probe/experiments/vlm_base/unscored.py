"""What limits a VLM's scores: questions that have none though they were asked, and what its server did."""

import pandas as pd
import xarray as xr

from encoder_probe.models.vlm.reading import SCHEMA_IGNORED, UNSCORED

NOTHING_SCORED = "No reply could be scored."
_ADVICE = {
    "truncated": "A higher generation.max_tokens, in another out, would let it finish.",
    "reasoning_only": "The server may be putting the answer into its reasoning field; api.schema=never can help.",
    "errored": "The same command asks them again.",
}


def unscored_table(cube: xr.Dataset) -> pd.DataFrame:
    """A row for each model that has any. A cube from before 0.6 scored them all."""
    if "filtered" not in cube:
        return pd.DataFrame()
    questions = cube.filtered.dims[1:]  # none, where the cube has the counts already
    counts = pd.DataFrame({name: cube[name].sum(questions).to_series().astype(int) for name in UNSCORED})
    counts.insert(0, "asked", (cube.filtered.count(questions) if questions else cube.asked).to_series())
    return counts[counts[list(UNSCORED)].any(axis=1)].reset_index()


def unscored_warnings(cube: xr.Dataset) -> list[str]:
    return [
        f"{row['model']}: {row[name]} of {row['asked']} replies not scored ({cause}). {_ADVICE.get(name, '')}".strip()
        for row in unscored_table(cube).to_dict("records")
        for name, cause in UNSCORED.items()
        if row[name]
    ]


def serving_warnings(cube: xr.Dataset) -> list[str]:
    warnings = []
    for label in cube.model.values:
        row = {name: each.item() for name, each in cube.sel(model=label).coords.items() if not each.dims}
        if row.get("mode") == SCHEMA_IGNORED:
            warnings.append(f"{label}: the server took the JSON schema and ignored it, which lowers the strict scores.")
        if ", " in row.get("provider", ""):
            warnings.append(f"{label} was served by several providers ({row['provider']}), whose copies may differ.")
    return warnings
