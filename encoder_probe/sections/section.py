"""What an experiment gives the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Format:
    """How a column is shown."""

    heading: str = ""  # by default its name, in words
    digits: int | None = None  # by default the table's
    style: Literal["number", "percent", "p", "significant"] = "number"  # the last keeps two digits of a small value
    missing: str = "–"  # to show for NaN
    infinite: str = "∞"
    names: Mapping[str, str] = field(default_factory=dict)  # to show in place of its values


def percentages(*names: str, **headings: str) -> dict[str, Format]:
    return {name: Format(headings.get(name, ""), style="percent") for name in (*names, *headings)}


TEST_FORMATS = {"p": Format("p", style="p"), "p_holm": Format("Adjusted p", style="p")}


@dataclass(frozen=True)
class Table:
    """A frame with its formats. `low` and `high` after a column, or `X_low` and `X_high`, are its interval."""

    frame: "pd.DataFrame"
    formats: Mapping[str, Format] = field(default_factory=dict)
    digits: int = 3
    printed: "pd.DataFrame | None" = None  # for LaTeX, where the frame would not suit a paper
    bold: Mapping[str, str] = field(default_factory=dict)  # by column: the column of flags that make its cells bold


@dataclass(kw_only=True)
class Section:
    """An experiment's part of the report. Each figure and table is also exported, under its key.

    Parameters
    ----------
    figures
        matplotlib figures.
    tables
        pandas frames.
    finding
        What to say besides the sentences that the stage's scores give.
    warnings
        What limits it.

    Examples
    --------
    >>> from encoder_probe.extend import Section
    >>> Section(finding="Black is farthest from white.").tables
    {}
    """

    figures: "dict[str, Figure]" = field(default_factory=dict)
    tables: "dict[str, Table | pd.DataFrame]" = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # further exports, by their names
    finding: str = ""
    about: str = ""  # what its main scores mean, for the card
    warnings: list[str] = field(default_factory=list)
    scope: str = ""  # what was run, besides the models and the scene, in a few words
    facts: dict[str, Any] = field(default_factory=dict)  # for the experiment's section.html, besides the cube
    commands: Sequence[Mapping[str, object] | str] | None = None  # the settings that reproduce it; a str is a remark
    colors: Callable[[Mapping[str, Any]], NDArray[Any]] | None = None  # which to show, given a scene's settings
