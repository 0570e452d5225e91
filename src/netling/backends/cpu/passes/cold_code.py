"""Which kernels do so little of a graph's work that they are not worth optimizing.

LLVM takes a quarter of the time without optimizing, and the results keep every bit.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

from netling.backends.cpu.passes.fusion import FusedGroup
from netling.backends.cpu.passes.work import work_of

_COLD_SHARE = 0.001  # of the work, for all of them together; they run a few times slower


def cold_groups(groups: Sequence[FusedGroup]) -> set[int]:
    """Their places in the list. A loop with a run-time count is left out."""
    work = {place: sum(map(work_of, group.nodes)) for place, group in enumerate(groups)}
    places = sorted(filter(lambda place: math.isfinite(work[place]), work), key=work.__getitem__)
    totals = list(accumulate(work[place] for place in places))
    pairs = zip(places, totals, strict=True)
    return {place for place, total in pairs if total < _COLD_SHARE * totals[-1]}
