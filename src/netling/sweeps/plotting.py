"""A sweep's score by hyperparameter."""

from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from netling.plotting import BLUE, ORANGE, drawing, tidy
from netling.sweeps.table import Table, label
from netling.text import printable

# Okabe and Ito's, told apart with any kind of colour blindness.
_COLOURS = BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666"
_PANELS_IN_ROW = 3
_MOST_TICKS = 9

Row = dict[str, Any]


def plot_sweep(
    table: Table, names: list[str], monitor: str, path: str | PathLike[str] | None
) -> Figure:
    """Curves along the setting with most values. If they would be too many, a panel for each."""
    counts = {name: len(set(map(_key, table[name]))) for name in names}
    varied = [name for name in names if counts[name] > 1] or names[:1]
    along = max(varied, key=lambda name: (_are_numbers(table[name]), counts[name]))
    curves: dict[str, list[Row]] = {}
    for row in table:
        title = ", ".join(f"{name}={label(row[name])}" for name in varied if name != along)
        curves.setdefault(printable(title), []).append(row)
    has_curves = len(curves) <= len(_COLOURS)
    shown = [along] if has_curves else varied
    lines, columns = -(-len(shown) // _PANELS_IN_ROW), min(len(shown), _PANELS_IN_ROW)
    with drawing((2.8 + 3.8 * columns, 4 * lines), path) as figure:
        for number, name in enumerate(shown, 1):
            axes = figure.add_subplot(lines, columns, number)
            _draw(axes, table, name, monitor, curves if has_curves else {})
        handles, titles = axes.get_legend_handles_labels()
        legend = figure.legend(handles, titles, loc="outside right upper", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
        if lost := len(table) - len(table.ranked):
            axes.set_title(f"{lost:,} of {len(table):,} have no score", loc="right", size="small")
    return figure


def _draw(axes: Axes, table: Table, name: str, monitor: str, curves: dict[str, list[Row]]) -> None:
    place, style = _lay_out(axes, name, table[name]), "o-" if _are_numbers(table[name]) else "o"
    for colour, (title, rows) in zip(_COLOURS, curves.items(), strict=False):
        rows = sorted(rows, key=lambda row: place(row[name]))
        x, y = [place(row[name]) for row in rows], _column(rows, monitor)
        spread = _column(rows, f"{monitor}_std") if f"{monitor}_std" in rows[0] else None
        axes.errorbar(x, y, spread, fmt=style, color=colour, markersize=4, label=title)
    if not curves:
        x = [place(value) for value in table[name]]
        axes.plot(x, _column(table, monitor), "o", color=BLUE, markersize=4, alpha=0.5)
    best, worst = table.ranked[0], table.ranked[-1]
    axes.plot(place(best[name]), best[monitor], "k*", markersize=13, zorder=3, label="best")
    if worst[monitor] > 50 * best[monitor] > 0:
        axes.set_yscale("log")
    elif worst[monitor] < -1 < best[monitor]:  # one hopeless R² would flatten all the others
        axes.set_yscale("symlog", linthresh=1, linscale=4)
    axes.set_ylabel(monitor, parse_math=False)
    tidy(axes)


def _key(value: Any) -> Any:
    return value if isinstance(value, float) else label(value)


def _are_numbers(values: list[Any]) -> bool:
    return all(type(value) in (int, float) and np.isfinite(float(value)) for value in values)


def _column(rows: list[Row], name: str) -> Any:
    return np.array([row[name] for row in rows], float)  # None becomes NaN, a gap in a curve


def _lay_out(axes: Axes, name: str, values: list[Any]) -> Callable[[Any], float]:
    """Set up the horizontal axis. Returns where on it a value lies."""
    axes.set_xlabel(name, parse_math=False)
    if not _are_numbers(values):
        places = {text: place for place, text in enumerate(dict.fromkeys(map(label, values)))}
        slant: Any = {"rotation": 30, "ha": "right"} if len("".join(places)) > 35 else {}
        axes.set_xticks(range(len(places)), [*map(printable, places)], parse_math=False, **slant)
        axes.set_xlim(-0.5, len(places) - 0.5)
        return lambda value: places[label(value)]
    distinct = np.unique(np.array(values, float))
    # Values that crowd at the low end were chosen by factors.
    if distinct[0] > 0 and np.median(distinct) < distinct[0] + 0.3 * np.ptp(distinct):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    elif all(isinstance(value, int) for value in values):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if len(distinct) <= _MOST_TICKS:
        axes.set_xticks(distinct, [f"{value:.4g}" for value in distinct])
        axes.set_xticks([], minor=True)
    return float
