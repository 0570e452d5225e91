"""From a function of tensors to an ONNX model, and from that to a file."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from netling.backends.onnx.builder import Builder, Lengths, Value
from netling.backends.onnx.lowering import Lowering, declared
from netling.backends.onnx.symbolic import SymbolicGraph, evaluate, refusal, symbolic_graph
from netling.core.dtypes import Array, DType, Shape
from netling.core.mode import switched
from netling.core.tensor import Tensor
from netling.core.tracing import Trace
from netling.errors import InputError, ModelFileError, NetlingError, TracingError
from netling.files import write_atomically

Function = Callable[..., Tensor | Sequence[Tensor]]
ArgumentTypes = Sequence[tuple[Shape, DType]]

# Primes, so that no fixed length divides them; the largest is beyond any batch of `predict`.
_COMPARED_ROWS = (43, 107, 311, 1033)
# Small batches are where code takes shortcuts and slices run out of rows. Their graphs may differ
# harmlessly, as a sum over one row is no operation, so their results are compared instead.
_TRIED_ROWS = (1, 2, 3, 4)


def add_function(
    builder: Builder, function: Function, inputs: Sequence[Value], shapes: Sequence[Shape]
) -> list[tuple[Value, Lengths]]:
    """The function's results with their shapes, for any number of rows of the given `shapes`.

    Variables keep the values that they have now.
    """
    signature = [(shape, value.dtype) for shape, value in zip(shapes, inputs, strict=True)]
    graph = _for_any_rows(function, signature)
    values = Lowering(builder, inputs[0]).run(graph, inputs)
    return [(values[node], declared(node.shape)) for node in graph.outputs]


def _trace(function: Function, signature: ArgumentTypes, *rows: int) -> Trace:
    trace = Trace()
    with switched("trace", trace):
        arguments = [Tensor(trace.add_input(rows + shape, dtype)) for shape, dtype in signature]
        try:
            result = function(*arguments)
        except TracingError as error:  # its advice, to run eagerly, is of no use here
            raise TracingError(
                "Cannot export to ONNX: the code needs a tensor's value, or keeps one between "
                "calls, but exporting runs it on placeholders. Write nl.where(condition, a, b) "
                "instead of `if`, and use nl functions instead of NumPy's."
            ) from error
        trace.finish([result] if isinstance(result, Tensor) else result)
    return trace


def _only_outputs(trace: Trace) -> Trace:
    """An ONNX model has no state."""
    trace.graph.updates = {}
    return trace


def _for_any_rows(function: Function, signature: ArgumentTypes) -> SymbolicGraph:
    traces = [_trace(function, signature, rows) for rows in _COMPARED_ROWS]
    first, lasting = traces[0], traces[1].inputs  # a variable that each call makes anew is no state
    changed = {x for each, x in first.inputs.items() if each in lasting} & {*first.graph.updates}
    if changed.intersection(_only_outputs(first).graph.live_nodes()):
        raise InputError(
            "Cannot export to ONNX: each call changes a variable that the next one reads, or "
            "draws random numbers, and an ONNX model has no state. Do that only "
            "`if nl.is_training()`."
        )
    graph = symbolic_graph([_only_outputs(trace) for trace in traces], _COMPARED_ROWS)
    for rows in _TRIED_ROWS:
        try:
            exact = symbolic_graph([_only_outputs(_trace(function, signature, rows))], [rows])
        except NetlingError:
            continue  # the function itself has no result for so few rows
        if not _agree(graph, exact, signature, rows):
            raise refusal(f"a batch of {rows} is treated differently from larger ones")
    return graph


@np.errstate(all="ignore")
def _agree(graph: SymbolicGraph, exact: SymbolicGraph, signature: ArgumentTypes, rows: int) -> bool:
    random = np.random.default_rng(0)
    inputs = [(2 * random.standard_normal((rows, *s))).astype(dtype) for s, dtype in signature]

    def outputs(which: SymbolicGraph) -> list[Array]:
        values: dict[Any, Array] = evaluate(which, inputs, rows)
        return [values[node] for node in which.outputs]

    try:
        return all(
            found.shape == wanted.shape and np.allclose(found, wanted, 1e-5, 1e-6, equal_nan=True)
            for found, wanted in zip(outputs(graph), outputs(exact), strict=True)
        )
    except (ValueError, IndexError):
        return False


def write(builder: Builder, path: str | PathLike[str]) -> None:
    """Write the model in one step, and never in place of saved weights."""
    target = Path(path).expanduser()
    try:
        if target.is_file() and _is_safetensors(target):
            raise InputError(
                f"{path} is a saved model, which exporting would overwrite. Choose another name, "
                "such as model.onnx."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, builder.finish().SerializeToString())
    except OSError as error:
        raise ModelFileError(
            f"Cannot export the model to {path}: {error.strerror or error}. Name a file in a "
            "folder that you can write to."
        ) from error


def _is_safetensors(path: Path) -> bool:
    """Such a file starts with the length of its header, which is JSON."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        opening = file.read(1)
    return opening == b"{" and length < path.stat().st_size
