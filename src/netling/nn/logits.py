"""Logits: the raw scores from which a sigmoid or a softmax made probabilities."""

from typing import NamedTuple

from netling.core.tensor import Tensor


class Logits(NamedTuple):
    activation: str  # "sigmoid" or "softmax"
    values: Tensor


def logits_of(outputs: Tensor) -> Logits | None:
    """The logits behind probabilities, or None if the outputs are not known to be such."""
    return outputs.squashed and Logits(*outputs.squashed)
