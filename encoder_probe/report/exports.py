"""Writes a section's figures and tables beside the page, and hands the page what it shows of them."""

import io
import warnings
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from encoder_probe.console import show
from encoder_probe.plotting import data_uri
from encoder_probe.store.atomic import replacing
from encoder_probe.tabular.writing import to_csv

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def to_latex(table: pd.DataFrame) -> str:
    """A tabular for the booktabs package. pandas' own escaping misses some characters."""

    def escaped(cell: object) -> str:
        return show(cell).translate(_LATEX).replace("–", "--")

    columns = "".join("r" if pd.api.types.is_numeric_dtype(dtype) else "l" for dtype in table.dtypes)
    cells = table.astype(object).map(escaped).rename(columns=lambda name: escaped(str(name).replace("_", " ")))
    return cells.to_latex(index=False, column_format=columns)


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        file.write(content)


def export_figure(folder: Path, name: str, figure: Figure) -> dict[str, str]:
    png, pdf = io.BytesIO(), io.BytesIO()
    # Journals refuse matplotlib's default Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        figure.savefig(png, format="png", dpi=min(130, 8000 / figure.get_figheight()))
        figure.set_layout_engine("none")  # the layout is known now
        figure.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None})
    write(folder / f"figures/{name}.png", png.getvalue())
    write(folder / f"figures/{name}.pdf", pdf.getvalue())
    return {"name": name, "uri": data_uri(png.getvalue())}


def export_table(folder: Path, name: str, frame: pd.DataFrame) -> dict[str, object]:
    write(folder / f"tables/{name}.csv", to_csv(frame).encode())
    write(folder / f"tables/{name}.tex", to_latex(frame).encode(errors="replace"))
    return {"name": name, "frame": frame}
