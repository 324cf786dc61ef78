"""Writes a section's figures and tables beside the page, and hands the page what it shows of them."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from encoder_probe.console import show
from encoder_probe.plotting import data_uri
from encoder_probe.store.atomic import replacing
from encoder_probe.tabular import to_csv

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


@dataclass(frozen=True)
class ShownFigure:
    name: str
    uri: str


@dataclass(frozen=True)
class ShownTable:
    name: str
    frame: pd.DataFrame


@dataclass(frozen=True)
class Exports:
    folder: Path

    def write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(content)

    def figure(self, name: str, figure: Figure) -> ShownFigure:
        png, pdf = io.BytesIO(), io.BytesIO()
        # Journals refuse matplotlib's default Type 3 fonts.
        with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Glyph .* missing")
            figure.savefig(png, format="png", dpi=min(130, 8000 / figure.get_figheight()))
            figure.set_layout_engine("none")  # the layout is known now
            figure.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None})
        self.write(f"figures/{name}.png", png.getvalue())
        self.write(f"figures/{name}.pdf", pdf.getvalue())
        return ShownFigure(name, data_uri(png.getvalue()))

    def table(self, name: str, frame: pd.DataFrame) -> ShownTable:
        self.write(f"tables/{name}.csv", to_csv(frame).encode())
        self.write(f"tables/{name}.tex", to_latex(frame).encode())
        return ShownTable(name, frame)
