"""A predictor as an ONNX graph that answers in the user's labels or units. It loads `onnx`."""

from os import PathLike

import numpy as np

from netling.backends.onnx import Builder, Value, add_function, write
from netling.backends.onnx.builder import INT64, ROWS
from netling.core.dtypes import FLOAT32, FLOAT64, Shape
from netling.core.tensor import Tensor
from netling.nn.logits import logits_of
from netling.tasks.arrays import ArrayPredictor
from netling.tasks.forecasting import Forecaster
from netling.tasks.table_predictor import TablePredictor
from netling.tasks.target import Target
from netling.training.exporting import add_input, add_model
from netling.training.prediction import infer

_OUTPUTS = "prediction", "probabilities"


def export_table(predictor: TablePredictor, path: str | PathLike[str]) -> None:
    builder, features, encoder = Builder(), predictor.layout.inputs, predictor.encoder
    taken, inputs, roles = {*_OUTPUTS, *predictor.layout.names}, [], {}
    for column in features.columns:
        name = column.name
        if name in _OUTPUTS:  # an input cannot have the name of an output
            while name in taken:
                name += "_"
        inputs.append(builder.input(name, str if column.role == "category" else FLOAT64, [ROWS]))
        roles[name] = column.role
    builder.metadata["inputs"] = roles
    matrix = encoder.encode_in_onnx(*features.apply_in_onnx(inputs))
    _add_outputs(predictor.target, encoder.decode_in_onnx(add_model(predictor.network, matrix)[0]))
    write(builder, path)


def export_arrays(predictor: ArrayPredictor, path: str | PathLike[str]) -> None:
    builder, network = Builder(), predictor.network
    x = add_input(builder, network)
    outputs, _ = add_model(network, x, lambda y: predictor.finished(y, logits_of(y) is not None))
    _add_outputs(predictor.target, outputs)
    write(builder, path)


def export_forecast(forecaster: Forecaster, path: str | PathLike[str]) -> None:
    builder, view, layout = Builder(), forecaster.view, forecaster.layout
    columns, targets = [each.name for each in layout.targets + layout.inputs], layout.targets
    builder.metadata |= {"columns": columns, "targets": forecaster.target.names}
    shapes: list[Shape] = [(view.window, len(columns))]
    inputs = [builder.input("window", FLOAT32, (ROWS, *shapes[0]))]
    if view.seasons:
        times = builder.column_stack([builder.input("time", FLOAT64, [ROWS])], FLOAT64)
        inputs.append(view.waves(times))
        shapes.append((2 * len(view.seasons),))

    def forecast(windows: Tensor, *waves: Tensor) -> Tensor:
        answers = infer(forecaster.network, view.features(windows, *waves))
        steps = view.forecasts(windows, answers)
        return steps[:, :, 0] if len(targets) == 1 else steps

    builder.output("prediction", *add_function(builder, forecast, inputs, shapes)[0])
    write(builder, path)


def _add_outputs(target: Target, outputs: Value) -> None:
    """What `Target.predictions` makes of the outputs, and for classes the outputs themselves."""
    builder = outputs.builder
    builder.metadata["targets"] = target.names
    if target.classes is not None:
        builder.metadata["classes"] = target.classes
        best = builder.add("ArgMax", [outputs], INT64, axis=1, keepdims=0)
        labels = builder.constant(np.array(target.classes))
        builder.output("prediction", labels.apply("Gather", best), [ROWS])
        builder.output("probabilities", outputs, [ROWS, len(target.classes)])
    elif len(target.names) == 1:
        builder.output("prediction", outputs.apply("Squeeze", builder.integers(1)), [ROWS])
    else:
        builder.output("prediction", outputs, [ROWS, len(target.names)])
