"""What a model makes of inputs of given shapes and types. Tracing finds it without computing."""

from typing import NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT32, INT32
from netling.core.mode import no_grad, switched
from netling.core.pytree import (
    BRANCHES,
    Tree,
    leaves,
    leaves_by_path,
    lists_as_tuples,
    map_leaves,
    subscripted,
)
from netling.core.random import Generator
from netling.core.tensor import Tensor
from netling.core.tracing import Trace
from netling.data.batches import ArraySpec
from netling.errors import InputError, TracingError
from netling.nn.layer import Layer, keeps_float64
from netling.training.integers import IntegerUse, integer_use

_GENERATOR = Generator(0)  # stands in for the model's, so that looking does not advance that


class Signature(NamedTuple):
    outputs: Tree  # of `ArraySpec`; None if `forward` is missing or returns more than tensors
    uses: list[IntegerUse]  # for each input; of no meaning for one that holds no integers
    keeps_float64: bool
    draws_random_numbers: bool = False  # outside training too


def find_signature(model: Layer, specs: Tree, eager: bool) -> Signature:
    """Build the model for inputs like these. With `eager`, its code may be impossible to trace."""
    inputs = leaves(specs)
    has_integers = any(spec.is_integer for spec in inputs)
    if eager and not has_integers:
        return _run(model, specs, None)
    try:
        if any(not spec.shape for spec in inputs) and isinstance(specs, BRANCHES):
            _run(model, specs, Trace(), rows=3)  # a layer may mistake the rows for columns
        return _run(model, specs, Trace())
    except TracingError:
        if not eager:
            raise
        is_exact = isinstance(specs, BRANCHES) or specs.is_large
        return _run(model, specs if is_exact else ArraySpec(specs.shape), None)
    except InputError as error:
        if not has_integers or isinstance(specs, BRANCHES):
            raise
        try:  # the code may be written for floats only
            as_floats = find_signature(model, ArraySpec(specs.shape), eager)
        except InputError:
            raise error from None
        return as_floats._replace(uses=[IntegerUse(as_float=True)])
    except (LookupError, AttributeError, TypeError) as error:
        if not isinstance(specs, BRANCHES):
            raise
        names = ", ".join(subscripted("x", path) for path in leaves_by_path(specs))
        raise InputError(
            f"The inputs are {names}, but forward() failed on them with {error!r}. It has to take "
            "them apart, by these keys, and pass single tensors to netling's layers."
        ) from error


def _run(model: Layer, specs: Tree, trace: Trace | None, rows: int = 2) -> Signature:
    def placeholder(spec: ArraySpec) -> Tensor:
        shape, dtype = (rows, *spec.shape), INT32 if spec.is_integer else FLOAT32
        return Tensor(trace.add_input(shape, dtype) if trace else np.zeros(shape, dtype))

    with switched("trace", trace), switched("generator", _GENERATOR), no_grad():
        x = map_leaves(placeholder, specs)
        outputs = lists_as_tuples(model(x, training=False))
        tensors = [each for each in leaves(outputs) if isinstance(each, Tensor)]
        uses = [IntegerUse()] * len(leaves(x))
        if trace and any(each.dtype == INT32 for each in leaves(x)):
            graph = trace.finish(tensors)
            uses = [integer_use(graph, each.data) for each in leaves(x)]
    has_only_tensors = tensors and len(tensors) == len(leaves(outputs))
    described = map_leaves(ArraySpec.of, outputs) if has_only_tensors else None
    draws = trace is not None and _GENERATOR.state in trace.inputs
    return Signature(described, uses, keeps_float64(model), draws)
