"""Operations that compute on a NumPy array, and add nodes if given a value of an ONNX graph.

Operators and NumPy's element-wise functions do both already. With these few more, a transform is
written once, and exports as it stands.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, Array

Values: TypeAlias = Any  # an array, or a `backends.onnx.Value`


def zeros_like(values: Values) -> Values:
    return np.zeros(len(values)) if isinstance(values, np.ndarray) else values.zeros_like(FLOAT32)


def look_up(codes: Values, table: Mapping[int, int]) -> Values:
    """The entry for each code, or 0 if it has none. Codes are from -1 on, and keys from 0."""
    if not isinstance(codes, np.ndarray):
        return codes.astype(np.int64).look_up(table, 0)
    entries = np.zeros(codes.max(initial=0) + 2, FLOAT32)  # the last is for -1
    known = [code for code in table if 0 <= code < len(entries) - 1]
    entries[known] = [table[code] for code in known]
    return entries[codes]


def column_stack(columns: Sequence[Values]) -> Values:
    """A float32 matrix."""
    if isinstance(columns[0], np.ndarray):
        return np.stack(columns, 1, dtype=FLOAT32)
    return columns[0].builder.column_stack(columns, FLOAT32)


def side_by_side(left: Values, right: Values) -> Values:
    if isinstance(left, np.ndarray):
        return np.concatenate([left, right], 1)
    return left.apply("Concat", right, axis=1)


def softmax(logits: Values) -> Values:
    if not isinstance(logits, np.ndarray):
        return logits.apply("Softmax", axis=1)
    logits = np.asfortranarray(logits)  # NumPy is slow to reduce along short rows
    grown = np.exp(logits - logits.max(1, keepdims=True))
    return np.divide(grown, grown.sum(1, keepdims=True), order="C")


def sigmoid(logits: Values) -> Values:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def previous(values: Values, first: int = -1) -> Values:
    """For each element of a vector, the one before it."""
    if isinstance(values, np.ndarray):
        return np.concatenate([[first], values])[:-1]
    integers = values.builder.integers
    return concatenate([integers(first), values]).apply("Slice", integers(0), integers(-1))


def concatenate(vectors: Sequence[Values]) -> Values:
    if isinstance(vectors[0], np.ndarray):
        return np.concatenate(vectors)
    return vectors[0].apply("Concat", *vectors[1:], axis=0)


def select(values: Values, mask: Values) -> Values:
    return (
        values[mask] if isinstance(values, np.ndarray) else values.apply("Compress", mask, axis=0)
    )


def quotient(values: Values, divisor: int) -> Values:
    """Of integers that are not negative, rounded down."""
    return values // divisor if isinstance(values, np.ndarray) else values / divisor


def cumsum(values: Values) -> Values:
    if isinstance(values, np.ndarray):
        return values.cumsum()
    return values.apply("CumSum", values.builder.constant(0, np.int64))


def union(vectors: Sequence[Values]) -> Values:
    """The distinct elements of all the vectors, in rising order."""
    joined = concatenate(vectors)
    if not isinstance(joined, np.ndarray):
        return joined.apply("Unique")
    joined.sort()  # several times as fast as `np.unique`, which hashes
    return joined[np.append(True, joined[1:] != joined[:-1])]


def find(known: Array, values: Values) -> Values:
    """Each value's position among the `known` ones, which rise; -1 if it has none."""
    if not isinstance(values, np.ndarray):
        return values.look_up({each: place for place, each in enumerate(known.tolist())}, -1)
    places = np.searchsorted(known, values.astype(known.dtype)).clip(max=len(known) - 1)
    return np.where(known[places] == values, places, -1)


def rows_or_zeros(table: Array, places: Values) -> Values:
    """A table's rows in float64, and zeros where the place is -1 or past its end."""
    if isinstance(places, np.ndarray):
        is_inside = (places >= 0) & (places < len(table))
        return np.where(is_inside[:, None], table.take(places, 0, mode="clip"), 0).astype(FLOAT64)
    with_zeros = places.builder.constant(np.pad(table.astype(FLOAT32), ((0, 1), (0, 0))))
    places = places.astype(np.int64)
    return with_zeros.apply("Gather", np.where(places < len(table), places, -1)).astype(FLOAT64)


def sum_runs(values: Values, rows: Values) -> Values:
    """Sums of a matrix's rows, one for each run of equal numbers in `rows`, which rise."""
    is_first = rows > previous(rows)
    if isinstance(values, np.ndarray):
        return np.add.reduceat(values, np.flatnonzero(is_first))
    # The sum from a run's start to the very end, less that from the next run's start.
    builder = values.builder
    rest = select(values.apply("CumSum", builder.constant(0, np.int64), reverse=1), is_first)
    return rest - rest.apply("Pad", builder.integers(-1, 0, 1, 0))


def columns_of(matrix: Values, count: int) -> list[Values]:
    if isinstance(matrix, np.ndarray):
        return list(matrix.T)
    constant = matrix.builder.constant
    return [matrix.apply("Gather", constant(n, np.int64), axis=1) for n in range(count)]
