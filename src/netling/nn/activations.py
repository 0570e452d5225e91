"""Activation functions. None of them overflows, however large its input."""

import math
from collections.abc import Callable

from netling.core.autodiff import with_gradient
from netling.core.creation import as_tensor
from netling.core.maths import erf, exp, expm1, log, log1p, maximum, tanh, where
from netling.core.tensor import Operand, Tensor
from netling.errors import InputError, choose
from netling.nn.logits import set_logits
from netling.nn.probabilities import Bound, Kind, set_bound
from netling.nn.symbolic import undeferred

Activation = Callable[[Tensor], Tensor]
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def linear(x: Operand) -> Tensor:
    """No activation."""
    return as_tensor(x)


@with_gradient(lambda g, y, x: where(y > 0, g, 0))
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`."""
    return where(x < 0, 0, x)


def leaky_relu(x: Operand, negative_slope: float = 0.01) -> Tensor:
    """`x` above zero, and a small share of it below."""
    x = as_tensor(x)
    return where(x > 0, x, negative_slope * x)


@with_gradient(lambda g, y, x, alpha=1.0: where(x > 0, g, g * (y + alpha)))
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` above zero, and a smooth approach to `-alpha` below."""
    return where(x > 0, x, alpha * expm1(x))


def selu(x: Operand) -> Tensor:
    """An ELU, scaled so that from `lecun_normal` weights it keeps a mean of 0 and variance of 1."""
    return SELU_SCALE * elu(x, alpha=SELU_ALPHA)


def _normal_cdf(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * erf(x * math.sqrt(0.5))


@with_gradient(lambda g, y, x: g * (_normal_cdf(x) + x * exp(-0.5 * x * x) * (2 * math.pi) ** -0.5))
def gelu(x: Tensor) -> Tensor:
    """`x` times the standard normal distribution function at `x`: a smooth ReLU."""
    return x * _normal_cdf(x)


@with_gradient(lambda g, y, x: g * y * (1 - y))
def _sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


def sigmoid(x: Operand) -> Tensor:
    """A probability from each logit. A cross-entropy loss still computes from the logits."""
    result = _sigmoid(x)
    set_logits(result, "sigmoid", as_tensor(x).read())
    set_bound(result, Bound(Kind.SEPARATE))
    return result


def silu(x: Operand) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    return as_tensor(x) * _sigmoid(x)


@with_gradient(lambda g, y, x: g * _sigmoid(x))
def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`, a smooth ReLU."""
    return maximum(x, 0) + log1p(exp(-abs(x)))


def _shifted(x: Tensor, axis: int) -> Tensor:
    """Only differences matter to softmax, and `exp` cannot overflow on numbers up to zero."""
    return x - x.max(axis, keepdims=True)


@with_gradient(lambda g, y, x, axis: y * (g - (g * y).sum(axis, keepdims=True)))
def plain_softmax(x: Tensor, axis: int) -> Tensor:
    """`softmax`, without the logits and the bound that a loss may ask for."""
    exponentials = exp(_shifted(x, axis))
    return exponentials / exponentials.sum(axis, keepdims=True)


def softmax(x: Operand, axis: int = -1) -> Tensor:
    """Probabilities that sum to 1 along `axis`. A cross-entropy loss still computes from `x`."""
    result = plain_softmax(x, axis)
    if axis in (-1, result.ndim - 1):
        set_logits(result, "softmax", as_tensor(x).read())
    set_bound(result, Bound(Kind.SHARES, is_constant=result.shape[axis] == 1))
    return result


@with_gradient(lambda g, y, x, axis: g - plain_softmax(x, axis) * g.sum(axis, keepdims=True))
def _log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = _shifted(x, axis)
    return shifted - log(exp(shifted).sum(axis, keepdims=True))


def log_softmax(x: Operand, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, exact even where that rounds to zero."""
    result = _log_softmax(x, axis)
    set_bound(result, Bound(Kind.LOGARITHM, is_constant=result.shape[axis] == 1))
    return result


ACTIVATIONS: dict[str, Activation] = {
    each.__name__: each
    for each in (linear, relu, leaky_relu, elu, gelu, tanh, sigmoid, softplus, softmax, log_softmax)
} | {"selu": selu, "silu": silu, "swish": silu}


def get(activation: str | Activation | None) -> Activation:
    """The function for a name. A user's own function stands for itself."""
    if isinstance(activation, int):
        raise InputError(
            f"Expected an activation, such as 'relu', but got {activation}. A layer takes only its "
            "number of outputs; that of its inputs is found from the data."
        )
    if callable(activation):
        return undeferred(activation)
    return linear if activation is None else choose("activation", activation, ACTIVATIONS)
