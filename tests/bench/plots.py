"""Plots as small SVG files, which change only when their figures do."""

import io

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

STYLE = {"svg.fonttype": "none", "svg.hashsalt": "embag"}


def panels(titles, columns, **sharing):
    """Returns a figure, and {title: axes}."""
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(9, 0.9 + 2.5 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **sharing).ravel()
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(title, size="medium")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, dict(zip(titles, grid, strict=False))


def logarithmic(axis):
    """Marks 1, 2, 5, 10, 20... in plain numbers."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def to_svg(figure):
    """Adds one legend for the labels of all panels."""
    handles = {}
    for axes in figure.axes:
        handles |= {label: h for h, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    text = io.StringIO()
    with matplotlib.rc_context(STYLE):
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return "".join(line.strip() + "\n" for line in text.getvalue().splitlines())
