"""Numbers as shades. A shade is one byte: which of the page's colours, and how strong it is."""

import numpy as np

from netling.core.dtypes import UINT8, Array

_COLOURS = 8
_LEVELS = 32


def _shades(colours: Array, strengths: Array) -> Array:
    levels = np.rint(np.fmin(np.fmax(strengths, 0), 1) * (_LEVELS - 1))  # NaN becomes 0
    return np.asarray(colours.astype(UINT8) % _COLOURS * _LEVELS + levels.astype(UINT8))


def of_values(values: Array) -> Array:
    """The first colour from -1, through white, to the second at 1."""
    return _shades(values > 0, np.abs(values))


def of_labels(labels: Array) -> Array:
    return _shades(labels, np.ones(len(labels)))


def of_probabilities(probabilities: Array) -> Array:
    """The likeliest class's colour, which fades to white where another is as likely."""
    first, second, likeliest = np.zeros((3, len(probabilities)), probabilities.dtype)
    for label, column in enumerate(probabilities.T):  # far quicker than sorting each short row
        likeliest = np.where(column > first, label, likeliest)
        first, second = np.maximum(first, column), np.maximum(second, np.minimum(first, column))
    return _shades(likeliest, first - second)


def of_each_class(probabilities: Array) -> Array:
    """Each column in the colour of its own class."""
    return _shades(np.arange(probabilities.shape[1]), probabilities)
