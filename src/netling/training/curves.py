"""Learning curves."""

from os import PathLike

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from netling.plotting import BLUE, ORANGE, drawing, tidy


def plot_history(history: dict[str, list[float]], path: str | PathLike[str] | None) -> Figure:
    names = [name for name in history if not name.startswith("val_")]
    with drawing((4.8 * len(names), 3.6), path) as figure:
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            _draw(axes, name, history[name], history.get(f"val_{name}"))
    return figure


def _draw(axes: Axes, name: str, training: list[float], validation: list[float] | None) -> None:
    marker = "." if len(training) <= 30 else None
    axes.plot(np.arange(len(training)) + 1, training, color=BLUE, marker=marker, label="training")
    if validation:
        epochs = np.arange(len(validation)) + 1
        axes.plot(epochs, validation, color=ORANGE, marker=marker, label="validation")
        axes.legend(frameon=False)
    values = np.array(training + (validation or []))
    values = values[np.isfinite(values)]
    if name == "loss" and len(values) and values.max() > 50 * values.min() > 0:
        axes.set_yscale("log")
    axes.set_xlabel("epoch")
    axes.set_title(name, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    tidy(axes)
