"""One program for any number of rows below a batch, whose time grows with that number."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netling.backends.guards import Watched
from netling.backends.jit import Jitted
from netling.core.creation import arange, zeros
from netling.core.dtypes import INT32, Array
from netling.core.indexing import gather, put
from netling.core.loop import loop
from netling.core.maths import minimum
from netling.core.tensor import Tensor
from netling.core.variable import Variable

# Rows are computed in groups. With fewer weights a larger one costs nothing, and with more it
# saves reading them from memory as often.
_WEIGHTS_FOR_SMALL_GROUPS = range(2**16, 2**21)


class SomeRows(Watched):
    """Computes `forward(model, x)[0]` on the CPU, for as many rows as `sample` has, or fewer.

    `output` is a row of the result. It serves one caller at a time.
    """

    _unwatched = frozenset({"_run", "_given", "_found", "_count"})

    def __init__(
        self, forward: Callable[..., list[Tensor]], model: Any, sample: Array, output: Array
    ) -> None:
        self._forward, row = forward, output.shape
        size = self._size = 4 if model.count_params() in _WEIGHTS_FOR_SMALL_GROUPS else 8
        self._rows = Variable(sample, trainable=False, dtype=sample.dtype)
        groups = zeros((-(-len(sample) // size), size, *row), output.dtype)
        self._outputs = Variable(groups, trainable=False, dtype=output.dtype)
        self._count = np.ones((), INT32)
        self._run = Jitted(self._compute, "cpu", warn=False).prepare(model, self._count).runner
        # Nothing else uses these variables, so their memory stays where it is.
        self._given = self._rows.lay_out(writing=True)
        self._found = self._outputs.lay_out(writing=True).reshape(len(groups) * size, *row)

    def _compute(self, model: Any, count: Tensor) -> None:
        size = self._size

        def compute_group(group: Tensor) -> None:
            rows = gather(self._rows, minimum(group * size + arange(size), count - 1))
            self._outputs.assign(put(self._outputs, group, self._forward(model, rows)[0]))

        loop((count + size - 1) // size, compute_group)

    def __call__(self, x: Array) -> Array:
        count = self._count[...] = len(x)
        self._given[:count] = x
        self._run([self._count])
        return self._found[:count].copy()
