"""The reward curve, and tables of values as pictures."""

import math
from os import PathLike
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from netling.core.dtypes import Array
from netling.plotting import BLUE, ORANGE, drawing, tidy
from netling.rl.history import RewardHistory, Spread
from netling.rl.models import TableModel
from netling.rl.spaces import Actions, Observations
from netling.text import counted

_MOST_ACTIONS = 8  # that get a picture each
_MOST_LABELS = 150  # cells that are large enough to write in
_COLOURS = colormaps["viridis"].with_extremes(bad="#e4e7eb")


def plot_rewards(history: RewardHistory, title: str, path: str | PathLike[str] | None) -> Figure:
    with drawing((6.4, 3.8), path) as figure:
        axes = figure.subplots()
        for (label, curve), colour in zip(history.curves().items(), (BLUE, ORANGE), strict=False):
            marker = "." if len(curve) <= 30 else None
            axes.plot(*zip(*curve, strict=True), color=colour, marker=marker, label=label)
        if history.best_step is not None:
            axes.axvline(history.best_step, color="grey", linestyle=":", label="kept policy")
        _label_rewards(axes, title)
    return figure


def plot_spread(spread: Spread, title: str, path: str | PathLike[str] | None) -> Figure:
    steps, rewards = spread
    with drawing((6.4, 3.8), path) as figure:
        axes = figure.subplots()
        axes.plot(steps, rewards.T, color=BLUE, linewidth=0.5, alpha=0.4)
        label = f"median of {counted(len(rewards), 'seed')}"
        axes.plot(steps, np.median(rewards, 0), color=BLUE, linewidth=2, label=label)
        bounds = rewards.min(0), rewards.max(0)
        axes.fill_between(steps, *bounds, color=BLUE, alpha=0.15, lw=0, label="lowest to highest")
        _label_rewards(axes, title)
    return figure


def _label_rewards(axes: Axes, title: str) -> None:
    if axes.lines:
        axes.legend(frameon=False)
    axes.set(xlabel="steps", ylabel="mean reward of an episode")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_title(title, parse_math=False)
    tidy(axes)


def plot_values(model: TableModel, space: Observations, actions: Actions, path: Any) -> Figure:
    """V with the best action in each cell, and Q for each action, all on one colour scale."""
    q, v, columns = _flattened(model)
    names = list(model.arrows or map(str, actions.decode(np.arange(q.shape[-1]))))
    panels = [("V: the value of each state", v)]
    panels += [(f"Q of action {name}", q[..., a]) for a, name in enumerate(names[:_MOST_ACTIONS])]
    known = q[np.isfinite(q)]
    # Steps off a cliff would take up the whole scale.
    scale = Normalize(np.quantile(known, 0.1), known.max()) if len(known) else Normalize(0, 1)
    shape = np.clip(v.shape[0] / v.shape[1], 0.3, 1.3)
    across = min(len(panels) - 1, 2 if shape < 0.5 else 4)
    down = math.ceil((len(panels) - 1) / across)
    heights = [min(9 * shape, 4) + 0.4] + [min(9 / across, 3.2) * shape + 0.6] * down
    with drawing((9.5, sum(heights)), path) as figure:
        grid = figure.add_gridspec(1 + down, across, height_ratios=heights)
        places = [grid[0, :], *(grid[1 + a // across, a % across] for a in range(len(panels) - 1))]
        for (title, values), place in zip(panels, places, strict=True):
            axes = figure.add_subplot(place)
            image = axes.imshow(values, _COLOURS, scale)
            axes.set_title(title, fontsize=11)
            axes.set_box_aspect(shape)
            axes.set_aspect("auto")
            _label_axes(axes, model, space, columns)
        if v.size <= _MOST_LABELS:
            _write_cells(figure.axes[0], q, v, names, scale)
        figure.colorbar(image, ax=figure.axes, shrink=0.6, extend="min", panchor=False)
    return figure


def _flattened(model: TableModel) -> tuple[Array, Array, list[int]]:
    """Q and V over two axes, NaN where unknown, and the observation's columns that those show.

    Of more than two, the last with the most bins are shown, and the rest averaged by visits.
    """
    shape = [len(each) + 1 for each in model.edges]
    q, visits = (each.numpy().reshape(*shape, -1).astype(float) for each in model.policy.weights)
    v = q.max(-1)
    if v.ndim == 1:
        width = model.grid[1] if model.grid else max(10, math.isqrt(len(v)))
        width = min(width, len(v))
        padding = (0, -len(v) % width), (0, 0)
        q, v, visits = (np.pad(each, padding[: each.ndim]) for each in (q, v, visits))
        q, v, visits = (each.reshape(-1, width, *each.shape[1:]) for each in (q, v, visits))
    shown = sorted(np.argsort(v.shape, kind="stable")[-2:].tolist())
    rest = tuple(axis for axis in range(v.ndim) if axis not in shown)
    with np.errstate(invalid="ignore"):
        v = (v * visits.sum(-1)).sum(rest) / visits.sum((*rest, -1))
        return (q * visits).sum(rest) / visits.sum(rest), v, shown if len(shape) > 1 else []


def _label_axes(axes: Axes, model: TableModel, space: Observations, columns: list[int]) -> None:
    both = [axes.yaxis, axes.xaxis]
    for axis in both:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    if not columns and not model.grid:  # a state's number is its row's plus its column's
        width = axes.images[0].get_size()[1]
        axes.yaxis.set_major_formatter(lambda row, _: f"{row * width:g}")
        axes.xaxis.set_major_formatter(lambda column, _: f"+{column:g}")
        axes.set_ylabel("state")
    for axis, column in zip(both, columns, strict=False):
        edges = np.array(model.edges[column])
        whole = space.whole[column]  # then a bin is named, else the edge after it
        places = np.arange(len(edges) + 1) if whole else np.arange(len(edges)) + 0.5
        values = places + (edges[0] - 0.5 if len(edges) else 0) if whole else edges.round(9) + 0
        every = max(1, math.ceil(len(places) / 5))
        axis.set_ticks(places[::every], [f"{each:.3g}" for each in values[::every]], fontsize=8)
        axis.set_label_text(f"observation[{column}]")


def _write_cells(axes: Axes, q: Array, v: Array, names: list[str], scale: Normalize) -> None:
    for row, column in np.argwhere(np.isfinite(v)):
        value, best = v[row, column], names[int(np.nanargmax(q[row, column]))]
        colour = "black" if scale(value) > 0.6 else "white"
        size = 9 if max(v.shape) <= 6 or v.shape[0] <= 4 else 6.5
        text = f"{best}\n{value:.3g}"
        axes.text(column, row, text, color=colour, fontsize=size, ha="center", va="center")
