"""Operations that compute on a NumPy array, and add nodes if given a value of an ONNX graph.

Operators and NumPy's element-wise functions do both already. With these few more, a transform is
written once, and exports as it stands.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from netling.core.dtypes import FLOAT32

Values: TypeAlias = Any  # an array, or a `backends.onnx.Value`


def zeros_like(values: Values) -> Values:
    return np.zeros_like(values) if isinstance(values, np.ndarray) else values.zeros_like()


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
    grown = np.exp(logits - logits.max(1, keepdims=True))
    return grown / grown.sum(1, keepdims=True)


def sigmoid(logits: Values) -> Values:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))
