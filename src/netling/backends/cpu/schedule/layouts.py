"""Copies of an array that suit a kernel better: transposed, padded or cut into panels."""

from collections.abc import Hashable

from netling.backends.analysis import squeezed
from netling.backends.cpu.schedule import costs
from netling.backends.cpu.schedule.calls import KernelCalls, inverse
from netling.backends.cpu.schedule.views import Buffer, View

_USUAL_ITERATIONS = 16  # of a loop


def cost_along(calls: KernelCalls, view: View, axis: int) -> float:
    """The extra cycles that it takes to read the view in vectors along `axis`."""
    if not costs.strided(view, axis) or _key(view, axis)[0] in calls.transposed:
        return 0
    target = calls.target
    cycles = min(costs.transposition(view, axis, target), costs.lane_by_lane(view, axis, target))
    return cycles / _USUAL_ITERATIONS if calls.is_invariant(view) else cycles


def along(calls: KernelCalls, view: View, axis: int, always: bool = False) -> View:
    """The view, or a copy that is contiguous along `axis` if that pays or is demanded."""
    if not costs.strided(view, axis):
        return view
    key, order = _key(view, axis)
    source = view.transposed(order).unrepeated()
    if key not in calls.transposed:
        if not always and not costs.worth_transposing(view, axis, calls.target):
            return view
        copy = calls.temporary(squeezed(source.shape), view.buffer.dtype)
        with calls.hoisting(source, copy):
            calls.transfer(source.split(copy.shape), copy)
        calls.transposed[key] = copy
    copy = calls.transposed[key].split(source.shape)
    return copy.transposed(inverse(order)).broadcast(view.shape)


def padded(
    calls: KernelCalls, view: View, axis: int, before: int, after: int, along: int | None
) -> View:
    """A copy with zeros at both ends of an axis, contiguous `along` one if that is given."""
    shape, order = list(view.shape), view.memory_order()
    end = before + shape[axis]
    shape[axis] = end + after
    order.sort(key=lambda each: each == along)
    copy = calls.temporary_in_order(tuple(shape), view.buffer.dtype, order)
    calls.zero(copy.rows(0, before, axis))
    calls.zero(copy.rows(end, end + after, axis))
    calls.transfer(view, copy.rows(before, end, axis))
    return copy


def in_panels(calls: KernelCalls, view: View, width: int) -> tuple[View, int]:
    """A copy in which each `width` columns lie together: the first such panel, and its size.

    Rows that lie far apart compete for the same few places in a cache.
    """
    *outer, columns = view.shape
    whole, rest = divmod(columns, width)
    copy = calls.temporary((-(-columns // width), *outer, width), view.buffer.dtype)
    last = len(outer)
    panels = view.rows(0, whole * width, last).split((*outer, whole, width))
    with calls.hoisting(view, copy):
        calls.transfer(panels.transposed([last, *range(last), last + 1]), copy.rows(0, whole), True)
        calls.transfer(
            view.rows(whole * width, columns, last),
            copy.row(copy.shape[0] - 1).rows(0, rest, last),
        )
    return copy.row(0)._replace(shape=view.shape), copy.strides[0]


def _key(view: View, axis: int) -> tuple[tuple[Buffer, Hashable], list[int]]:
    """What identifies a transposed copy however its axes are ordered, and the copy's order."""
    order = sorted(range(len(view.shape)), key=lambda each: (each == axis, -view.strides[each]))
    axes = [pair for pair in view.transposed(order).long_axes() if pair[1]]
    return (view.buffer, (view.offset, *axes)), order
