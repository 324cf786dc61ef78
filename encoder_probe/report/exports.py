"""Writes a section's figures and tables beside the page."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from encoder_probe.plotting import data_uri, fix_layout
from encoder_probe.report.columns import for_people
from encoder_probe.report.latex import to_latex
from encoder_probe.sections.section import Table
from encoder_probe.store.files import replacing
from encoder_probe.tabular.writing import to_csv

MOST_PRINTED = 7  # columns, for a table whose section has not chosen them
_MOST_PAGES = 4  # of LaTeX; a longer table is for the CSV
_MOST_ROWS_SHOWN = 2000  # on the page; the pairs of 60 models fit
_DPI, _MOST_PIXELS = 300, 12_000  # along the figure's height
_PAGE_SCALE = 1.45  # so that a journal's small type can be read on a screen


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        file.write(content)


def _png(image: Image.Image) -> bytes:
    image.save(png := io.BytesIO(), "png", compress_level=3, dpi=image.info.get("dpi"))
    return png.getvalue()


def export_figure(folder: Path, name: str, figure: Figure) -> dict[str, object]:
    """Write the PDF and the PNG. The page gets the PNG at half its size."""
    dpi = min(_DPI, _MOST_PIXELS // figure.get_figheight())
    pixels = io.BytesIO()
    pdf = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context({"savefig.bbox": None}), ThreadPoolExecutor(1) as encoding:
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        figure.set_dpi(dpi)
        fix_layout(figure)
        figure.savefig(pixels, format="tiff", dpi=dpi)  # uncompressed
        image = Image.open(pixels).convert("RGB")
        pngs = encoding.map(_png, [image, image.reduce(2)])
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    whole, half = pngs
    write(folder / f"figures/{name}.png", whole)
    write(folder / f"figures/{name}.pdf", pdf.getvalue())
    return {"name": name, "uri": data_uri(half), "width": round(96 * _PAGE_SCALE * figure.get_figwidth())}


def export_table(folder: Path, name: str, given: Table | pd.DataFrame) -> dict[str, object]:
    """Write the CSV and the LaTeX, unless the table is empty, very long, or too wide with no printed form."""
    table = given if isinstance(given, Table) else Table(given)
    write(folder / f"tables/{name}.csv", to_csv(table.frame).encode())
    columns = for_people(replace(table, frame=table.frame.head(_MOST_ROWS_SHOWN)))
    is_printed = table.printed is not None or (len(columns) <= MOST_PRINTED and len(table.frame) <= _MOST_ROWS_SHOWN)
    pages = to_latex(table) if is_printed else []
    latex = [f"{name}-{place + 1}" if place else name for place in range(len(pages) * (len(pages) <= _MOST_PAGES))]
    for file, page in zip(latex, pages, strict=False):
        write(folder / f"tables/{file}.tex", page.encode())
    rows = min(len(table.frame), _MOST_ROWS_SHOWN)
    return {"name": name, "frame": table.frame, "rows": rows, "columns": columns, "latex": latex}
