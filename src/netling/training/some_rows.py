"""One program for any number of rows below a batch, whose time grows with that number."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netling.backends.guards import Watched
from netling.backends.jit import Jitted
from netling.core.creation import arange
from netling.core.dtypes import INT32, Array
from netling.core.indexing import check_range, gather
from netling.core.loop import stacked_loop
from netling.core.maths import isfinite, minimum, where
from netling.core.tensor import Tensor
from netling.core.variable import Variable

NOT_FINITE = "x has NaN or infinity."
_GROUP = 4  # rows that are computed together, by one thread


class SomeRows(Watched):
    """Computes `forward(model, x)[0]` on the CPU, for as many rows as `sample` has, or fewer.

    It raises `OutOfRangeError` if `x` is not finite, and serves one caller at a time.
    """

    _unwatched = frozenset({"_run", "_given", "_count"})

    def __init__(self, forward: Callable[..., list[Tensor]], model: Any, sample: Array) -> None:
        self._forward = forward
        self._rows = Variable(sample, trainable=False, dtype=sample.dtype)
        self._count = np.ones((), INT32)
        self._run = Jitted(self._compute, "cpu", warn=False).prepare(model, self._count).runner
        # Nothing else uses this variable, so its memory stays where it is.
        self._given = self._rows.lay_out(writing=True)

    def _compute(self, model: Any, count: Tensor) -> Tensor:
        def compute_group(group: Tensor) -> list[Tensor]:
            rows = gather(self._rows, minimum(group * _GROUP + arange(_GROUP), count - 1))
            return [self._forward(model, rows)[0], (~isfinite(rows)).astype(INT32).max()]

        groups, most = (count + _GROUP - 1) // _GROUP, -(-len(self._rows) // _GROUP)
        outputs, faults = stacked_loop(groups, most, compute_group)
        check_range(where(arange(most) < groups, faults, 0), 1, NOT_FINITE)
        return outputs.reshape(most * _GROUP, *outputs.shape[2:])

    def __call__(self, x: Array) -> Array:
        count = self._count[...] = len(x)
        self._given[:count] = x
        return self._run([self._count])[0][:count].copy()
