"""The predictor that takes arrays."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from netling import datasets
from netling.core.dtypes import Array
from netling.data.arrays import as_inputs, as_numbers
from netling.errors import InputError
from netling.images import folders
from netling.options import ReadOptions
from netling.preprocessing.arrays import ArrayPreprocessor
from netling.tasks.heads.choosing import gives_probabilities
from netling.tasks.predictor import Predictions, Predictor
from netling.tasks.sources import names_arrays
from netling.training.model import Model
from netling.training.prediction import suitable_batch

if TYPE_CHECKING:
    from netling.backends.onnx import Builder


class ArrayPredictor(Predictor):
    kind, preprocessor_type = "arrays", ArrayPreprocessor

    @classmethod
    def from_model(cls, network: Model) -> Self:
        """`nl.load` gives the network alone, so the user may have added a softmax to it since."""
        predictor = super().from_model(network)
        if predictor.head.activation and gives_probabilities(network):
            predictor.head.activation = None
        return predictor

    def _takes(self, row_shape: Any) -> bool:
        return bool(self.preprocessor.shape == row_shape)

    def outputs_for_encoded(self, x: Array) -> Array:
        outputs = self.network.predict(x, batch_size=suitable_batch(self.network, x))
        decoded: Array = self.head.decode(outputs.reshape(len(x), -1))
        return decoded

    def _run(self, data: Any, options: ReadOptions) -> Predictions:
        return Predictions(self.outputs_for(checked_inputs(_test_part(data)[0])), [])

    def _run_with_truth(self, data: Any, options: ReadOptions) -> Predictions:
        x, y = _test_part(data)
        truth, inputs = self.head.read_array(checked_targets(x, y)), checked_inputs(x)
        return Predictions(self.outputs_for(inputs), self._note_if_trained_on(inputs), truth)

    def _add_to_onnx(self, builder: Builder) -> None:
        from netling.training.exporting import add_input, add_model

        x = add_input(builder, self.network)
        outputs, _ = add_model(self.network, x, lambda each: each.reshape(len(each), -1))
        self.head.add_onnx_outputs(self.head.decode(outputs))


def checked_inputs(x: Any) -> Array:
    inputs = as_inputs(x, None, None)
    if not isinstance(inputs, np.ndarray):
        raise InputError(
            "Expected one array of inputs, but got several. Put them side by side in a table, or "
            "build an nl.Model that takes them and call its fit()."
        )
    return inputs


def checked_targets(x: Any, y: Any) -> Array:
    """The targets with two axes."""
    if y is None:
        raise InputError("The data has no targets. Add an array y, or the IDX file of labels.")
    targets = np.asarray(y)
    if targets.dtype.kind not in "US":
        as_numbers(targets, "y")
    if targets.shape[:1] != np.shape(x)[:1] or not targets.size:
        raise InputError(f"x has shape {np.shape(x)}, y {targets.shape}. Each row needs a target.")
    return (targets.astype(str) if targets.dtype.kind == "S" else targets).reshape(len(y), -1)


def _test_part(data: Any) -> tuple[Any, Any]:
    """The rows that a source sets aside for testing, or else all of them."""
    if isinstance(data, str | PathLike):
        if Path(data).exists() and not names_arrays(data):
            problem = f"This model takes arrays (.npz, .npy or IDX), but {data} is none."
            if Path(data).is_dir() or folders.is_image(str(data)):
                problem += " To take image files, a model has to start with nl.Rescaling(1 / 255)."
            raise InputError(problem)
        data = datasets.load(data)
    if isinstance(data, datasets.Dataset):
        return (data.x, data.y) if data.x_test is None else (data.x_test, data.y_test)
    return data if isinstance(data, tuple) else (data, None)
