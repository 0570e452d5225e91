"""A model of arrays, and telling arrays from other data."""

from __future__ import annotations

import math
from os import PathLike
from pathlib import Path
from typing import Any

from netling import datasets
from netling.core.dtypes import FLOAT32, Array
from netling.core.mode import no_grad, switched
from netling.core.shapes import concatenate
from netling.core.tensor import Tensor
from netling.core.tracing import Trace
from netling.data.arrays import as_inputs
from netling.data.tables.reading import ReadOptions
from netling.datasets import downloads, idx
from netling.errors import InputError
from netling.images import folders
from netling.nn import losses
from netling.nn.activations import sigmoid, softmax
from netling.nn.logits import logits_of
from netling.tasks.array_targets import checked_targets, target_names, truth_of
from netling.tasks.predictor import Predictor
from netling.tasks.target import Target
from netling.training.model import Model
from netling.training.prediction import suitable_batch


class ArrayPredictor(Predictor):
    @classmethod
    def around(cls, network: Model) -> ArrayPredictor:
        """For any model. If it was trained by `fit`, its loss tells what it predicts."""
        if "target" in network.metadata:
            return cls(network, Target.of(network))
        outputs = network.output_shape_for(network.input_shape) if network.input_shape else None
        width, loss = math.prod(outputs or ()), network.objective.loss
        if isinstance(loss, losses.CrossEntropy) or (
            isinstance(loss, losses.BinaryCrossEntropy) and width == 1
        ):
            return cls(network, Target(["y"], list(range(max(width, 2)))))
        return cls(network, Target(target_names(width), None))

    def outputs(self, data: Any, options: ReadOptions | None = None) -> Array:
        x = as_inputs(_test_part(data)[0], None, None)
        shape = self.network.input_shape
        if shape is not None and math.prod(shape) == x[0].size:
            lengths = [[n for n in each if n > 1] for each in (shape, x.shape[1:])]
            # Images may come flattened or without their one channel, or be expected so.
            if lengths[0] == lengths[1] or 1 in (len(shape), x.ndim - 1):
                x = x.reshape(len(x), *shape)
        outputs = self.network.predict(x, batch_size=suitable_batch(self.network, x))
        return self.finished(Tensor(outputs), self._is_squashed(x)).numpy()

    def _is_squashed(self, x: Array) -> bool:
        """Whether the network ends with a sigmoid or a softmax. Tracing computes nothing."""
        with switched("trace", trace := Trace()), no_grad():
            row = Tensor(trace.add_input((1, *x.shape[1:]), FLOAT32))
            return logits_of(self.network(row, training=False)) is not None

    @property
    def _has_chances(self) -> bool:
        loss = self.network.objective.loss
        return isinstance(loss, losses.CrossEntropy | losses.BinaryCrossEntropy)

    def finished(self, outputs: Tensor, is_squashed: bool) -> Tensor:
        """The network's outputs as one flat row each, with probabilities in place of logits."""
        outputs = outputs.reshape(len(outputs), -1)
        if not self._has_chances:
            return outputs
        if not is_squashed:
            is_binary = isinstance(self.network.objective.loss, losses.BinaryCrossEntropy)
            outputs = sigmoid(outputs) if is_binary else softmax(outputs)
        return concatenate([1 - outputs, outputs], 1) if outputs.shape[1] == 1 else outputs

    def export_onnx(self, path: str | PathLike[str]) -> None:
        from netling.tasks.exporting import export_arrays

        export_arrays(self, path)

    def judge(
        self, data: Any, options: ReadOptions | None = None
    ) -> tuple[Array, Array, list[str]]:
        x, y = _test_part(data)
        return (
            truth_of(self.target, checked_targets(x, y)),
            self.outputs(x),
            self.note_if_trained_on(x),
        )


def is_image_folder(data: Any) -> bool:
    """Whether it is a folder without IDX files. A built-in name wins over one without images."""
    if not isinstance(data, str | PathLike) or not (path := Path(data).expanduser()).is_dir():
        return False
    is_name = str(data).lower() in ("penguins", "digits", *downloads.SOURCES)
    return not idx.files_in(path) and (not is_name or folders.holds_images(str(path)))


def holds_arrays(data: Any) -> bool:
    """Whether it is a path or a name that `datasets.load` reads."""
    is_path = isinstance(data, str | PathLike)
    return is_path and datasets.holds_arrays(data) and not is_image_folder(data)


def _test_part(data: Any) -> tuple[Any, Any]:
    """The rows that a source sets aside for testing, or else all of them."""
    if isinstance(data, str | PathLike):
        if Path(data).exists() and not holds_arrays(data):
            problem = f"This model takes arrays (.npz, .npy or IDX), but {data} is none."
            if Path(data).is_dir() or folders.is_image(str(data)):
                problem += " To take image files, a model has to start with nl.Rescaling(1 / 255)."
            raise InputError(problem)
        data = datasets.load(data)
    if isinstance(data, datasets.Dataset):
        return (data.x, data.y) if data.x_test is None else (data.x_test, data.y_test)
    return data if isinstance(data, tuple) else (data, None)
