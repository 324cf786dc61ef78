"""Reads what a figure draws, and builds reports without the cost of rendering their figures."""

import numpy as np
from matplotlib.collections import LineCollection, QuadMesh
from matplotlib.quiver import Quiver
from matplotlib.text import Text

from encoder_probe.report.exports import write


def drawn_text(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))


def drawn_numbers(figure):
    """List the numbers of its points, lines, intervals, bars, arrows and images, in the order of drawing."""
    arrays = []
    for axes in figure.axes:
        arrays += [line.get_xydata() for line in axes.lines]
        arrays += [image.get_array() for image in axes.images]
        for patch in axes.patches:
            if hasattr(patch, "get_xy"):
                arrays += [patch.get_xy(), patch.get_facecolor()]
        for collection in axes.collections:
            if isinstance(collection, LineCollection):
                arrays += collection.get_segments()
            elif isinstance(collection, QuadMesh):
                arrays.append(collection.get_array())
            elif isinstance(collection, Quiver):
                arrays += [collection.U, collection.V]
    return np.concatenate([np.asarray(array, float).ravel() for array in arrays])


def skip_rendering(monkeypatch):
    """Make reports write empty files for their figures. Return a dict that gets each figure, by its name."""
    figures = {}

    def export_figure(folder, name, figure):
        figures[name] = figure
        for suffix in ("png", "pdf"):
            write(folder / f"figures/{name}.{suffix}", b"")
        return {"name": name, "uri": "data:,", "width": 1}

    monkeypatch.setattr("encoder_probe.report.views.export_figure", export_figure)
    return figures
