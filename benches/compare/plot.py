"""Draws latency and bandwidth by size. Greys on a clear ground suit light and dark pages."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

import sweep
from libraries import TAUTLINE
from report import TITLES
from results import Results

GREY = "#7d8590"
# Each library's label, colour and dashes. The dashes tell them apart without colour.
LINES = {
    TAUTLINE: ("Tautline", "#e8590c", "-"),
    "ompi-ob1": ("Open MPI, ob1", "#2f8fe0", "--"),
    "ompi-ucx": ("Open MPI, UCX", "#12a37f", "-"),
    "mpich": ("MPICH", "#b06ad4", "-."),
    "mvapich": ("MVAPICH", "#a8921a", ":"),
}


def draw_curve(axes: Axes, curve: sweep.Curve, transport: str, libraries: list[str]) -> None:
    for library in libraries:
        label, colour, dashes = LINES[library]
        values = curve.values(library)
        axes.plot(
            list(values),
            [value / 1e3 for value in values.values()],
            label=label,
            color=colour,
            linestyle=dashes,
            linewidth=2.4 if library == TAUTLINE else 1.3,
        )
    latency = curve.kind == sweep.LATENCY
    axes.set_title(f"{TITLES[transport]}, CPUs {curve.placement}", loc="left")
    axes.set_ylabel("Latency in µs (lower is better)" if latency else "GB/s (higher is better)")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_locator(LogLocator(base=8))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda n, _: sweep.size_name(max(1, round(n)))))
    axes.xaxis.set_minor_locator(NullLocator())
    if latency:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(bottom=0)
    axes.grid(color=GREY, alpha=0.25, linewidth=0.6)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(results: Results, placement: str, path: Path) -> None:
    """One line of panels for each transport. The file's ending picks its format."""
    found = {each: sweep.curves(results.figures(each), placement) for each in results.transports()}
    found = {transport: curves for transport, curves in found.items() if curves}
    if not found:
        raise ValueError("there is no sweep to draw")
    with matplotlib.rc_context(
        {
            "svg.fonttype": "none",
            "svg.hashsalt": "tautline",
            "font.size": 10,
            "axes.titlesize": 11,
            "text.color": GREY,
            "axes.labelcolor": GREY,
            "xtick.color": GREY,
            "ytick.color": GREY,
        }
    ):
        columns = max(map(len, found.values()))
        figure = Figure(figsize=(5 * columns, 3.3 * len(found) + 0.4))
        figure.set_layout_engine("constrained", wspace=0.05, hspace=0.08)
        for line, (transport, curves) in enumerate(found.items()):
            for column, curve in enumerate(curves):
                axes = figure.add_subplot(len(found), columns, line * columns + column + 1)
                draw_curve(axes, curve, transport, results.libraries(transport))
        lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
        shown = [lines[label] for label, _, _ in LINES.values() if label in lines]
        figure.legend(handles=shown, loc="outside upper center", ncols=len(shown), frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
