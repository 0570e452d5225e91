"""Logits: the raw scores from which a sigmoid or a softmax made probabilities.

They stay attached to the probabilities. So a cross-entropy loss can compute from the logits, which
is exact where a probability has rounded to 0. Once probabilities are averaged or otherwise changed,
they have no logits any more, and `probabilities.py` still tells what they are.
"""

from typing import Any, NamedTuple

from netling.core.graph import Primitive
from netling.core.tensor import Companion, Tensor, apply


class Logits(NamedTuple):
    activation: str  # "sigmoid" or "softmax"
    values: Tensor


def logits_of(outputs: Tensor) -> Logits | None:
    """The logits behind probabilities, or None unless they come straight from those."""
    for activation, companion in LOGITS.items():
        if (values := companion.of(outputs)) is not None:
            return Logits(activation, values)
    return None


def set_logits(probabilities: Tensor, activation: str, logits: Tensor) -> None:
    LOGITS[activation].attach(probabilities, logits)


def _same_view(primitive: Primitive, result: Tensor, x: Tensor, **view: Any) -> Tensor | None:
    """A reshape, transpose or slice of probabilities has that of their logits."""
    logits = logits_of(x)
    if logits is None or (logits.activation == "softmax" and not _keeps_classes(x, **view)):
        return None
    return apply(primitive, logits.values, **view)


def _keeps_classes(x: Tensor, **view: Any) -> bool:
    """Whether a view leaves the last axis, along which softmax sums to 1, whole and in place."""
    unchanged = {"shape": x.shape[-1], "axes": x.ndim - 1, "ranges": range(x.shape[-1])}
    return all(values[-1:] == (unchanged[name],) for name, values in view.items())


_RULES = dict.fromkeys(["reshape", "transpose", "slice"], _same_view)
LOGITS = {
    name: Companion(f"{name} logits", _RULES, crosses_jit=True) for name in ("sigmoid", "softmax")
}
