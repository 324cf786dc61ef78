"""Writes a section's figures and tables beside the page."""

import io
import re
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

_MOST_PRINTED = 7  # columns, for a table whose section has not chosen them
_MOST_PAGES = 4  # of LaTeX; a longer table is for the CSV
_MOST_ROWS_SHOWN = 2000  # on the page; the pairs of 60 models fit
_DPI = 300
_MOST_PIXELS = 12_000  # along the figure's height
_PAGE_SCALE = 1.45  # so that a journal's small type can be read on a screen


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        file.write(content)


def _png(image: Image.Image) -> bytes:
    png = io.BytesIO()
    image.save(png, "png", compress_level=3, dpi=image.info.get("dpi"))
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
        pngs = encoding.map(_png, [image, image.reduce(2)])  # compressed in a thread, while the PDF is drawn
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    whole, half = pngs
    write(folder / f"figures/{name}.png", whole)
    write(folder / f"figures/{name}.pdf", pdf.getvalue())
    return {"name": name, "uri": data_uri(half), "width": round(96 * _PAGE_SCALE * figure.get_figwidth())}


def _write_latex(folder: Path, name: str, table: Table) -> list[str]:
    """Write a file for each page of the table, and list their names. A table of too many pages gets none."""
    pages = to_latex(table)
    if len(pages) > _MOST_PAGES:
        return []
    files = []
    for number, page in enumerate(pages, start=1):
        file = name if number == 1 else f"{name}-{number}"
        write(folder / f"tables/{file}.tex", page.encode())
        files.append(file)
    return files


def export_table(folder: Path, name: str, table: Table | pd.DataFrame) -> dict[str, object]:
    """Write the CSV, and the LaTeX too unless the table is empty, very long, or too wide with no printed form."""
    if not isinstance(table, Table):
        table = Table(table)
    write(folder / f"tables/{name}.csv", to_csv(table.frame).encode())
    shown = table.frame.head(_MOST_ROWS_SHOWN)
    columns = for_people(replace(table, frame=shown))
    suits_a_paper = len(columns) <= _MOST_PRINTED and len(table.frame) <= _MOST_ROWS_SHOWN
    latex = _write_latex(folder, name, table) if suits_a_paper or table.printed is not None else []
    return {"name": name, "frame": table.frame, "rows": len(shown), "columns": columns, "latex": latex}


def linked_files(folder: Path, html: str) -> set[Path]:
    """List the exported figures and tables that this HTML links to."""
    return {folder / name for name in re.findall(r'<a href="((?:figures|tables)/[\w-]+\.\w+)"', html)}
