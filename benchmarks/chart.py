"""Draws each kernel's speedups on one line, the fastest kernel first, under their geometric means."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib
from contenders import BLAS, TUNED, TUNED_SERIAL
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

Speedups = dict[str, float]  # by contender
# Shapes differ as well as colours, for print and for colour-blind readers.
_MARKS = {
    TUNED_SERIAL: ("o", "#56b4e9"),
    "Polly": ("D", "#d55e00"),
    "Graphite": ("s", "#009e73"),
    "clang": ("^", "#777777"),
    BLAS: ("*", "#000000"),
}
_BAR = "#0072b2"
_ROW_INCHES = 0.19


def means(kernels: dict[str, Speedups]) -> Speedups:
    """Of the contenders that ran on every kernel, since means over different kernels cannot be compared."""
    rows = list(kernels.values())
    return {
        name: geometric_mean(row[name] for row in rows) for name in rows[0] if all(name in r for r in rows)
    }


def draw(kernels: dict[str, Speedups], caption: str, file: Path) -> None:
    """The file's suffix chooses the format."""
    ranked = sorted(kernels, key=lambda kernel: -kernels[kernel][TUNED])
    rows = {-1.5: means(kernels)} | {float(at): kernels[kernel] for at, kernel in enumerate(ranked)}
    figure = Figure(figsize=(8, 1.5 + _ROW_INCHES * len(rows)), layout="constrained", facecolor="white")
    axes = figure.subplots()
    axes.set_xscale("log", base=2)
    tuned = [row[TUNED] for row in rows.values()]
    bars = axes.barh(list(rows), [value - 1 for value in tuned], 0.66, 1, color=_BAR, alpha=0.5, label=TUNED)
    handles = [bars]
    for name, (marker, colour) in _MARKS.items():
        if points := [(row[name], at) for at, row in rows.items() if name in row]:
            size = 44 if name == BLAS else 14
            handles.append(axes.scatter(*zip(*points, strict=True), size, colour, marker=marker, label=name))
    every = [1.0, *(value for row in rows.values() for value in row.values())]
    axes.set(xlim=(min(every) / 1.2, max(every) * 1.2), ylim=(len(ranked) - 0.3, -2.4), xlabel=caption)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.xaxis.set_major_locator(LogLocator(2, numticks=20))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.grid(axis="x", color="#e4e4e4")
    axes.set_axisbelow(True)
    axes.set_yticks(list(rows), ["geometric mean", *ranked])
    figures = axes.secondary_yaxis("right")
    figures.set_yticks(list(rows), [f"{value:.2f}x" for value in tuned], color=_BAR)
    for side in (axes, figures):
        side.tick_params(axis="y", length=0, labelsize=8)
        side.get_yticklabels()[0].set_fontweight("bold")
        side.spines[["top", "left", "right"]].set_visible(False)
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False, fontsize=9)
    # The same figures then give the same bytes, and text stays text.
    with matplotlib.rc_context({"svg.hashsalt": "loopwright", "svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})
