"""A model's `predict` as an ONNX graph. Importing this module loads `onnx`."""

from collections.abc import Callable
from os import PathLike

from netling.backends.onnx import Builder, Value, add_function, write
from netling.backends.onnx.builder import ROWS, Lengths
from netling.core.dtypes import FLOAT32, Shape
from netling.core.tensor import Tensor
from netling.errors import InputError
from netling.training.model import Model
from netling.training.prediction import infer


def export_onnx(model: Model, path: str | PathLike[str]) -> None:
    builder = Builder()
    builder.output("output", *add_model(model, add_input(builder, model)))
    write(builder, path)


def add_input(builder: Builder, model: Model) -> Value:
    if model.columns is not None:
        builder.metadata["columns"] = model.columns
    return builder.input("input", FLOAT32, (ROWS, *_row_shape(model)))


def add_model(
    model: Model, x: Value, then: Callable[[Tensor], Tensor] = lambda outputs: outputs
) -> tuple[Value, Lengths]:
    """`then(model.predict(x))`, and its shape."""
    return add_function(x.builder, lambda x: then(infer(model, x)), [x], [_row_shape(model)])[0]


def _row_shape(model: Model) -> Shape:
    if model.input_shape is None:
        raise InputError(
            "export_onnx needs the shape of a row, but the model has seen no data yet. Call "
            "model.predict on some rows first, or start it with an nl.Input."
        )
    return model.input_shape
