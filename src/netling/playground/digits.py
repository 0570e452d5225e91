"""A network for the bundled digits, and the way from a drawing to the 8 by 8 pixels that it reads.

Those digits were scaled to fill the height of a 32 by 32 bitmap, whose ink was then counted in
blocks of 4 by 4. A drawing gets the same treatment, so its place and size do not matter.
"""

import time
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import netling as nl
from netling.core.dtypes import FLOAT32, Array
from netling.core.random import seeded
from netling.data.splitting import split
from netling.errors import InputError
from netling.playground.scribbles import STYLES, scribble

_BITMAP = 64  # twice the original's, for smooth edges
_PEN = 11
_WIDEST = 0.8  # a digit's width, as a share of its height
_MOST_POINTS = 20_000
_SCRIBBLES = 30  # in each style
_COPIES = 8
_EPOCHS = 8


def rasterize(strokes: Any) -> Array:
    """Ink from 0 to 1 in 8 by 8 pixels, for strokes that are lists of points `[x, y]`."""
    try:
        lines = [np.array(stroke, float).reshape(len(stroke), 2) for stroke in strokes]
        points = np.concatenate(lines)
        is_drawing = 0 < len(points) <= _MOST_POINTS and (np.abs(points) < 1e6).all()
    except (TypeError, ValueError, OverflowError):
        is_drawing = False
    if not is_drawing:
        raise InputError(f"A drawing has 1 to {_MOST_POINTS:,} points. Clear it, and draw again.")
    size = np.maximum(np.ptp(points, axis=0), 1e-6)
    scale = (_BITMAP - _PEN) / np.maximum(size / [_WIDEST, 1], [size[1], size[0] / 2])
    centre = points.min(0) + size / 2
    bitmap = Image.new("L", (_BITMAP, _BITMAP))
    pen = ImageDraw.Draw(bitmap)
    for line in lines:
        placed = [(x, y) for x, y in (line - centre) * scale + (_BITMAP - 1) / 2]
        pen.line(placed, 255, _PEN)
        for point in placed:
            pen.circle(point, (_PEN - 1) / 2, 255)
    return np.asarray(np.asarray(bitmap.reduce(_BITMAP // 8)) / 255, FLOAT32)


def _distorted(images: Array, random: np.random.Generator) -> Array:
    """Each image slanted, stretched and shifted a little, with a thinner or thicker pen."""
    count = len(images)
    rows, columns = np.mgrid[-3.5:4, -3.5:4].astype(FLOAT32)

    def about(spread: float) -> Array:
        return spread * random.standard_normal((count, 1, 1), FLOAT32)

    across = columns * (1 + about(0.15)) + rows * about(0.2) + about(0.3)
    down = rows * (1 + about(0.04)) + columns * about(0.12) + about(0.2)
    padded = np.pad(images, ((0, 0), (1, 2), (1, 2)))
    (part_x, left), (part_y, top) = (np.modf((each + 4.5).clip(0, 9)) for each in (across, down))
    which, left, top = np.arange(count)[:, None, None], left.astype(int), top.astype(int)
    upper, lower = (
        padded[which, row, left] * (1 - part_x) + padded[which, row, left + 1] * part_x
        for row in (top, top + 1)
    )
    blurred = upper * (1 - part_y) + lower * part_y
    return np.asarray(
        (0.5 + 1.4 * (blurred - 0.5 + about(0.06).clip(max=0.14))).clip(0, 1), FLOAT32
    )


class Reader:
    """Trains when it is made."""

    def __init__(self) -> None:
        started, random = time.perf_counter(), np.random.default_rng(0)
        images, labels, *_ = nl.datasets.load("digits")
        assert labels is not None
        x = images.astype(FLOAT32) / 16
        kept, held = split(len(x), 0.2, labels, seed=0)
        styles = [(digit, style) for digit in STYLES for style in STYLES[digit]] * _SCRIBBLES
        known = np.array([*x[kept], *(rasterize(scribble(style, random)) for _, style in styles)])
        copies = np.concatenate([known, _distorted(np.tile(known, (_COPIES, 1, 1)), random)])
        with seeded(0):
            hidden = [nl.Dense(128, "relu"), nl.Dropout(0.2), nl.Dense(64, "relu")]
            layers = [nl.Input((8, 8)), nl.Flatten(), *hidden, nl.Dense(10, "softmax")]
            self.model = nl.Sequential(layers)
        steps = _EPOCHS * -(-len(copies) // 64)
        self.model.compile(nl.Adam(nl.CosineDecay(0.005, steps)), nl.CrossEntropy(0.02))
        targets = np.tile([*labels[kept], *(digit for digit, _ in styles)], _COPIES + 1)
        self.model.fit(copies, targets, epochs=_EPOCHS, batch_size=64, verbose=0)
        self.facts = {
            "trained": len(kept),
            "scribbled": len(styles),
            "tested": len(held),
            "accuracy": float((self.chances(x[held]).argmax(1) == labels[held]).mean()),
            "seconds": time.perf_counter() - started,
        }

    def chances(self, images: Array) -> Array:
        outputs: Array = self.model(images, training=False).numpy()
        return outputs

    def read(self, strokes: Any) -> dict[str, Any]:
        image = rasterize(strokes)
        return {"pixels": image.ravel().tolist(), "chances": self.chances(image[None])[0].tolist()}
