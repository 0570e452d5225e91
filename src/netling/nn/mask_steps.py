"""Operations in which a step's position matters. They count from a row's own first or last step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netling.core import loop
from netling.core.creation import as_tensor
from netling.core.dtypes import INT32
from netling.core.indexing import check_range, select
from netling.core.maths import maximum, where
from netling.core.shapes import concatenate
from netling.core.tensor import Operand, Tensor
from netling.errors import InputError
from netling.nn.mask import Mask, bare, expanded, extent, find, masked, positions
from netling.nn.mask_rules import OPT_OUT, combined


def refuse_gaps(x: Tensor, axis: int) -> None:
    """Raise if joining sequences left padding between steps that are to count as neighbours."""
    mask = find(x)
    if mask is None or not mask.layout.is_joined or axis not in mask.steps:
        return
    start, stop = extent(mask.real, axis)
    message = (
        "Joining sequences left padding between their steps, where a window or a slice would count "
        f"it. Pad the first at its start and the second at its end, or join the tokens. {OPT_OUT}"
    )
    check_range((mask.real.sum(axis, keepdims=True) < stop - start).astype(INT32), 1, message)


def _part(x: Tensor, axis: int, part: slice) -> Tensor:
    return select(x, (*[slice(None)] * axis, part))


def rotated(x: Tensor, axis: int, distance: Tensor, most: int) -> Tensor:
    """Each row of a bare tensor moved towards its start by a distance of its own, from 0 to `most`.

    It takes one fixed move for each bit of the distance, so it needs no indices of rows.
    """
    for bit in range(most.bit_length()):
        ends = [_part(x, axis, slice(2**bit, None)), _part(x, axis, slice(2**bit))]
        x = where((distance & 2**bit) != 0, concatenate(ends, axis), x)
    return x


def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, where a number or a slice on the steps means what it would without the padding."""
    if (mask := find(x)) is None or not x.size:
        return select(x, key)
    parts = list(key) if isinstance(key, tuple) else [key]
    plain = select(x, key)  # which also checks the key
    for place, axis in _axes_of(parts, x.ndim):
        part = parts[place]
        if axis not in mask.steps:
            continue
        if isinstance(part, slice) and part not in (slice(None), slice(None, None, -1)):
            x, parts[place] = _sliced(x, axis, part), slice(None)
        elif isinstance(part, int | np.integer):
            x, parts[place] = _one_step(x, axis, int(part)), 0
        else:
            continue
        plain = select(x, tuple(parts))
    return plain


def _axes_of(parts: list[Any], ndim: int) -> list[tuple[int, int]]:
    """The place of each number and slice in a key, with the axis that it is for."""

    def width(part: Any) -> int:
        if part is None or part is Ellipsis:
            return 0
        if isinstance(part, slice):
            return 1
        array = as_tensor(part)
        return array.ndim if array.dtype.kind == "b" else 1

    found, axis = [], 0
    for place, part in enumerate(parts):
        if isinstance(part, slice | int | np.integer):
            found.append((place, axis))
        axis += ndim - sum(map(width, parts)) if part is Ellipsis else width(part)
    return found


def _opened(x: Tensor, axis: int) -> tuple[Tensor, Mask]:
    mask = find(x)
    assert mask is not None
    return bare(x), mask.moved(mask.spread(x.shape, [axis]), mask.steps)


def _one_step(x: Tensor, axis: int, step: int) -> Tensor:
    """The first or the last real step, or another that is in the same place in all rows."""
    x, mask = _opened(x, axis)
    start, stop = extent(mask.real, axis)
    length = x.shape[axis]
    wanted = start + step if step >= 0 else stop + step
    if step in (0, -1):
        is_wanted = positions(length, axis, x.ndim) == maximum(wanted, 0)
        result, real = _picked(x, axis, is_wanted), mask.real.any(axis, keepdims=True)
    else:
        # A loop over all positions that applies the mask by hand needs them as they are.
        result, real = (_part(each, axis, slice(step, step + 1 or None)) for each in (x, mask.real))
        if not mask.layout.is_known:
            is_moved = (wanted != step % length) | (wanted < start) | (wanted >= stop)
            message = (
                f"Step {step} of a padded sequence is padding in some row, or padding has moved "
                f"it. Take a slice, use a recurrent layer, or apply x.mask yourself. {OPT_OUT}"
            )
            check_range((is_moved & (stop > 0)).astype(INT32), 1, message)
    steps = [each for each in mask.steps if each != axis]
    return masked(result, mask.moved(real, steps)) if steps else result


def _picked(x: Tensor, axis: int, is_wanted: Tensor) -> Tensor:
    result = where(is_wanted, x, 0).sum(axis, keepdims=True).astype(x.dtype)
    for kind, companion in x.companions.items():  # such as the logits behind probabilities
        if companion.shape == x.shape:
            kind.attach(result, _picked(companion, axis, is_wanted))
    return result


def _sliced(x: Tensor, axis: int, part: slice) -> Tensor:
    first, last, stride = part.start, part.stop, part.step or 1
    if stride < 0:
        first, last = (None if each is None else -1 - each for each in (first, last))
        return _sliced(_part(x, axis, slice(None, None, -1)), axis, slice(first, last, -stride))
    first = first or 0
    refuse_gaps(x, axis)
    if first < 0 and last is not None and last >= 0:
        raise InputError(
            f"The length of the slice {first}:{last} of a padded sequence would depend on the "
            f"padding. Count both bounds from the same end. {OPT_OUT}"
        )
    if first < 0:
        x = _aligned(x, axis, to_start=False)
    elif last is not None and last >= 0:
        x = _aligned(x, axis, to_start=True)
    elif first or last:  # the steps stay in place, so they still line up with their targets
        x, mask = _opened(x, axis)
        (start, stop), steps = extent(mask.real, axis), positions(x.shape[axis], axis, x.ndim)
        real = mask.real & (steps >= start + first) & (steps < stop + (last or 0))
        x = masked(x, mask.moved(real, mask.steps))
    x = _part(x, axis, slice(first, last))
    if stride == 1 or not x.size:
        return x
    return _part(_aligned(x, axis, to_start=True), axis, slice(None, None, stride))


def _aligned(x: Tensor, axis: int, to_start: bool) -> Tensor:
    """`x` with each row's real steps moved to its start, or else to its end."""
    x, mask = _opened(x, axis)
    (start, stop), length = extent(mask.real, axis), x.shape[axis]
    distance = start if to_start else where(stop < length, stop, 0)
    x, real = (rotated(each, axis, distance, length - 1) for each in (x, mask.real))
    return masked(x, mask.moved(real, mask.steps))


def scan(
    step: loop.StepFunction,
    state: Sequence[Operand],
    sequences: Sequence[Operand],
    reverse: bool = False,
) -> tuple[loop.Tensors, loop.Tensors]:
    """Run `state, outputs = step(state, rows)` once for each row of the sequences.

    All four are tuples of tensors. Returns the last state, and each output with a row for each
    iteration. With `reverse`, it goes from the last row to the first. At padding, the state stays.
    """
    whole = [as_tensor(each) for each in sequences]
    masks = [mask for mask in map(find, whole) if mask is not None]
    first = [as_tensor(each) for each in state]
    if not masks and not any(map(find, first)):
        return loop.scan(step, state, sequences, reverse)
    is_over_steps = all(mask.steps == (0,) and mask.real.ndim > 1 for mask in masks)
    if any(map(find, first)) or not is_over_steps:
        raise InputError(
            "A padding mask can follow scan only along the steps, in sequences of shape (steps, "
            f"rows, ...). Pass x.transpose(1, 0, 2), and a state without steps. {OPT_OUT}"
        )
    by_row = [each.moved(each.real.any(range(2, each.real.ndim)), [0]) for each in masks]
    mask = combined(by_row, 2)
    real = mask.spread(next(each.shape for each in whole if find(each)), [0, 1])
    rows = real.shape[1:]
    if not mask.layout.is_known and any(each.shape[:1] != rows for each in first):
        raise InputError(
            f"To skip padding, scan needs a state for each of the {rows[0]} rows, but has the "
            f"shapes {[each.shape for each in first]}. {OPT_OUT}"
        )

    def skipping(state: loop.Tensors, inputs: loop.Tensors) -> Any:
        following, outputs = step(state, inputs[:-1])
        kept = [
            where(expanded(inputs[-1], old), new, old) if old.shape[:1] == rows else new
            for new, old in zip(following, state, strict=True)
        ]
        return kept, outputs

    last, outputs = loop.scan(skipping, first, [*map(bare, whole), real], reverse)
    return last, tuple(
        masked(x, mask.moved(expanded(real, x), [0])) if x.shape[:2] == real.shape else x
        for x in outputs
    )
