"""The report's section on pipelines, and the faults that the gate reads."""

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.compare import SCHEMA, diagnosis
from encoder_probe.experiments.compare.cube import NO_FAULT
from encoder_probe.plotting import Labels, image_rows, styled, text
from encoder_probe.scores.controls import text_of
from encoder_probe.sections.section import Format, Section, Table, percentages
from encoder_probe.wording import count, some_of

_MOST_DRAWN = 6  # rows with a fault
_COLUMNS = ["fault", "fault_detail", "strength", "explained", "moved"]
_FORMATS = {
    "fault_detail": Format("As if its control saw"),
    "moved": Format("Embeddings moved"),
    **percentages(explained="Difference explained"),
}
_ABOUT = (
    "Colour weight is the distance from an image to its grey copy, over the distance between different images. "
    "It is 0 for a model that ignores colour."
)


def _compared(cube: xr.Dataset) -> pd.DataFrame:
    """List the rows that have a control."""
    rows = pd.DataFrame({name: cube[name].values for name in ("encoder", *_COLUMNS)})
    rows.insert(1, "control", text_of(cube, "control").values)
    return rows[rows.fault != ""]


def faults(cube: xr.Dataset) -> dict[str, str]:
    """Describe the fault of each row whose embeddings can be compared with its control's, or give "" for none."""
    descriptions = {}
    for row in _compared(cube).dropna(subset="moved").itertuples():
        if row.fault_detail:
            behaviour = f"it behaves as {row.control} does on images with {row.fault_detail}"
            descriptions[row.encoder] = f"{row.encoder} has a fault ({row.fault}): {behaviour}."
        else:
            descriptions[row.encoder] = ""
    return descriptions


def remarks(cube: xr.Dataset) -> str:
    rows = _compared(cube)
    sentences = []
    faultless = rows[(rows.fault == NO_FAULT) & rows.moved.notna()]
    if len(faultless):
        by_move = faultless.sort_values("moved", ascending=False)
        moves = [f"{row.encoder} ({row.moved:.3f})" for row in by_move.itertuples()]
        sentences.append(f"No fault of the input was found in {some_of(moves)}.")
        sentences.append("In brackets is how far the embeddings moved, where 1 is the distance between images.")
    incomparable = rows.encoder[rows.moved.isna()].tolist()
    if incomparable:
        why = "the embeddings have another width or metric than the control's"
        sentences.append(f"No fault was looked for in {some_of(incomparable)}, since {why}.")
    return " ".join(sentences)


@styled
def plot_faults(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw some images as they were sent, and as each row with a fault sees them, for up to six rows.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> report.plot_faults(probe("baseline:oklab", "compare")).axes[0].get_ylabel()
    'as sent'
    """
    cube = SCHEMA.restore(cube)
    images = {"as sent": cube.sent.values[0]}
    faulty = _compared(cube).query("fault_detail != ''")
    for row in faulty.head(_MOST_DRAWN).itertuples():
        name = f"{text(row.encoder, labels, 14)}\n({row.fault})"
        padding = " " * len(images)  # keeps the keys apart, since shortened names may be alike
        images[name + padding] = cube.seen_as.sel(encoder=row.encoder).values
    return image_rows(images, fig)


def section(cube: xr.Dataset) -> Section:
    rows = _compared(cube)
    kind = "picture" if cube.attrs["protocol"]["pictures"] else "image"
    return Section(
        figures={"faults": plot_faults(cube)},
        tables={"faults": Table(rows, _FORMATS, digits=2)} if len(rows) else {},
        facts={"shares": diagnosis},
        scope=count(cube.sizes["image"], kind),
        about=_ABOUT,
    )
