"""Writes a section's figures and tables beside the page, and rounds and names a table's columns for people."""

import io
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from encoder_probe.console import show
from encoder_probe.plotting import data_uri, fix_layout
from encoder_probe.stages.section import Format, Table
from encoder_probe.store.files import replacing
from encoder_probe.tabular.writing import to_csv

MOST_PRINTED = 7  # columns, for a table whose section has not chosen them
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"–": "--", "−": "$-$", "’": "'", "“": "``", "”": "''", "°": r"$^\circ$", "²": "$^2$", "×": r"$\times$"}
    | {"Δ": r"$\Delta$", "ρ": r"$\rho$", "τ": r"$\tau$", "κ": r"$\kappa$", "≥": r"$\geq$", "≈": r"$\approx$"}
)

_DPI, _MOST_PIXELS = 300, 12_000  # along the figure's height
_PAGE_SCALE = 1.45  # so that a journal's small type can be read on a screen


@dataclass(frozen=True)
class Column:
    name: str
    heading: str
    texts: list[str]
    intervals: list[str]
    numbers: list[float] | None  # to sort by


def _text(value: object, form: Format, digits: int) -> str:
    if not isinstance(value, float):
        return form.names.get(str(value), show(value))
    if np.isnan(value):
        return form.missing
    if form.style == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if not np.isfinite(value):
        return "∞" if value > 0 else "–"
    if form.style == "significant":
        return show(float(value))
    places = digits if form.digits is None else form.digits
    text = f"{value:.1%}" if form.style == "percent" else f"{round(value, places) + 0:.{places}f}"
    return text.replace("-", "−")


def _interval_of(frame: pd.DataFrame, name: str) -> tuple[str, str] | None:
    following = list(frame.columns[frame.columns.get_loc(name) + 1 :][:2])
    if following == ["low", "high"]:
        return "low", "high"
    return (f"{name}_low", f"{name}_high") if f"{name}_low" in frame else None


def for_people(table: Table) -> list[Column]:
    frame = table.frame.rename(columns=str).drop(columns="rank_by", errors="ignore")
    intervals = {name: ends for name in frame if (ends := _interval_of(frame, name))}
    columns = []
    for name in (name for name in frame if not any(name in ends for ends in intervals.values())):
        form = table.formats.get(name, Format())
        as_text = partial(_text, form=form, digits=table.digits)
        spans = [""] * len(frame)
        if name in intervals:
            ends = frame[list(intervals[name])].to_numpy(float).tolist()
            spans = [
                "" if np.isnan(low) else f"[{as_text(low)}, {as_text(high)}]".replace("%", "") for low, high in ends
            ]
        heading = form.heading or (name[:1].upper() + name[1:]).replace("_", " ")
        values = frame[name]
        is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
        numbers = values.astype(float).tolist() if is_number else None
        columns.append(Column(name, heading, list(map(as_text, values.tolist())), spans, numbers))
    return columns


def _best_rows(table: Table, name: str) -> list[bool]:
    frame = table.frame.reset_index(drop=True)
    if name not in (*table.highest, *table.lowest):
        return [False] * len(frame)
    score = frame.get("rank_by", frame[name]) * (1 if name in table.highest else -1)
    groups = score.groupby([frame[key] for key in table.within] or np.zeros(len(frame)))
    return list((score == groups.transform("max")) & (groups.transform("size") > 1))


def _escaped(text: str) -> str:
    return text.translate(_LATEX).encode("ascii", "replace").decode()


def _latex_column(column: Column, is_best: list[bool]) -> list[str]:
    """Give its heading, and then its cells."""
    lines = textwrap.wrap(column.heading, 12, break_long_words=False)
    if any(column.intervals):
        lines.append("[95% interval]")
    heading = r" \\ ".join(map(_escaped, lines))
    cells = [rf"\shortstack[{'r' if column.numbers else 'l'}]{{{heading}}}" if len(lines) > 1 else heading]
    for text, span, is_bold in zip(column.texts, column.intervals, is_best, strict=True):
        value = rf"\textbf{{{_escaped(text)}}}" if is_bold else _escaped(text)
        cells.append(f"{value} {_escaped(span)}".strip())
    return cells


def to_latex(table: Table) -> str:
    """Write a tabular for the booktabs package, in ASCII: pdfLaTeX stops at a character that it does not know."""
    table = table if table.printed is None else replace(table, frame=table.printed)
    columns = for_people(table)
    cells = [_latex_column(column, _best_rows(table, column.name)) for column in columns]
    head, *rows = (" & ".join(row) + r" \\" for row in zip(*cells, strict=True))
    alignment = "".join("r" if column.numbers else "l" for column in columns)
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        head,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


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
    """Write the CSV with every column, and LaTeX unless the table is too wide for a page and has no printed form."""
    table = given if isinstance(given, Table) else Table(given)
    write(folder / f"tables/{name}.csv", to_csv(table.frame).encode())
    columns = for_people(table)
    has_latex = table.printed is not None or len(columns) <= MOST_PRINTED
    if has_latex:
        write(folder / f"tables/{name}.tex", to_latex(table).encode())
    return {"name": name, "frame": table.frame, "columns": columns, "has_latex": has_latex}
