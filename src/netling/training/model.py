"""A layer that can be trained, evaluated and saved."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from netling.backends.guards import Guard
from netling.backends.interface import device_named
from netling.backends.jit import Jitted
from netling.core.dtypes import FLOAT32, Array, Shape
from netling.core.mode import mode, no_grad, switched
from netling.core.random import Generator, numpy_generator
from netling.core.tensor import Tensor
from netling.core.tracing import Trace
from netling.data.arrays import Rows, as_inputs, column_names, is_stream
from netling.errors import InputError, ModelFileError, whole_number
from netling.nn.layer import Layer
from netling.optim import optimizers
from netling.optim.optimizer import Optimizer
from netling.training import callbacks as callback_kinds
from netling.training import preparation
from netling.training.epochs import EVALUATION_BATCH, complete
from netling.training.logs import describe
from netling.training.objective import Objective
from netling.training.prediction import Prediction
from netling.training.record import RunRecord
from netling.training.snapshot import Snapshot
from netling.training.summary import summarize
from netling.training.trainer import Trainer

if TYPE_CHECKING:
    from netling.serialization.pytorch_weights import Report

Kept = TypeVar("Kept")
_PROGRAMS_KEPT = 8


class Model(Layer):
    """Subclass it, keep layers in attributes and define `forward(self, x)`.

    To change how a batch is learnt from, override `train_step`; it is compiled like the rest.
    """

    _unwatched = Layer._unwatched | {
        *("history", "stop_training", "columns", "input_shape", "metadata", "split_seed", "_kept")
    }
    optimizer: Optimizer | None
    history: Any  # the `nl.Run` of the latest `fit`, also if that was interrupted
    stop_training: bool
    columns: list[str] | None  # of the data frame that it was trained on
    input_shape: Shape | None  # of one row
    metadata: dict[str, Any]  # anything that JSON can hold, saved with the model

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        # Here instead of in `__init__`, which a subclass may forget to call.
        model = super().__new__(cls)
        model.optimizer = model.history = model.columns = model.input_shape = None
        model.stop_training = model.run_eagerly = False
        model._device = "cpu"
        model.objective, model.metadata, model._kept = Objective(None, ()), {}, _Kept()
        model.random, model.split_seed = Generator(), int(numpy_generator().integers(2**32))
        return model

    objective: Objective
    random: Generator
    run_eagerly: bool
    split_seed: int
    _device: str
    _kept: _Kept

    @property
    def device(self) -> str:
        """Where `fit`, `evaluate` and `predict` run. Setting it keeps the optimizer's state."""
        return self._device

    @device.setter
    def device(self, name: str) -> None:
        self._device, self._kept = _usable(name, self.run_eagerly), _Kept()

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _kept=_Kept())
        return twin

    def __call__(self, x: Any, *more: Any, **settings: Any) -> Any:
        with switched("generator", mode.generator or self.random):
            result = super().__call__(x, *more, **settings)
        if self.input_shape is None and not more and hasattr(x, "shape"):
            self.input_shape = tuple(x.shape[1:])
        return result

    def compile(
        self,
        optimizer: str | Optimizer = "adam",
        loss: Any = None,
        metrics: Any = None,
        *,
        device: str | None = None,
        run_eagerly: bool = False,
    ) -> None:
        """Choose how to learn. Optimizers, losses and metrics may be given by name.

        `device` is "cpu", "gpu", or "jax" for JAX's default device. Without it, the model stays
        where it is, which at first is the CPU.
        `run_eagerly` runs every step on NumPy, slowly, so that a debugger can stop in it.
        """
        device = _usable(self.device if device is None else device, run_eagerly)
        objective = Objective(loss, () if metrics is None else metrics)
        self.optimizer, self.objective = optimizers.get(optimizer), objective
        self.run_eagerly, self._device, self._kept = run_eagerly, device, _Kept()

    def compute_loss(
        self, predictions: Tensor, y: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        """The compiled loss of a batch. Override it to add a penalty."""
        return self.objective.loss(predictions, y, sample_weight)

    def train_step(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> Any:
        """Learn from one batch. Returns the loss, or a dictionary with "loss" and more to log.

        The compiled metrics use its "predictions"; without them, they run the model again.
        """
        predictions = self(x)
        loss = self.compute_loss(predictions, y, sample_weight)
        if self.optimizer is None:
            raise InputError("The model has no optimizer. Call model.compile(optimizer, loss).")
        loss.backward()
        self.optimizer.step(self)
        return {"loss": loss, "predictions": predictions}

    def test_step(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> Any:
        """Like `train_step`, for a batch that is only judged."""
        predictions = self(x)
        return {
            "loss": self.compute_loss(predictions, y, sample_weight),
            "predictions": predictions,
        }

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
        steps_per_epoch: int | None = None,
        callbacks: Sequence[Any] | None = None,
        verbose: int = 1,
    ) -> Any:  # an `nl.Run`, which extends `History` from a higher package
        """Train on arrays, lists or data frames, or on an iterable of `(x, y)` batches.

        A second call continues where the first ended. Bad input leaves the model unchanged,
        unless it turns up after a whole epoch, whose work is then kept.
        """
        epochs, batch_size = (
            whole_number("epochs", epochs, 0),
            whole_number("batch_size", batch_size),
        )
        listed = callbacks if isinstance(callbacks, list | tuple) else [callbacks] * bool(callbacks)
        hooks = [callback_kinds.get(each) for each in listed]
        options = {
            "epochs": epochs,
            "batch_size": batch_size,
            "validation_split": validation_split,
            "shuffle": shuffle,
            "sample_weight": sample_weight,
            "class_weight": class_weight,
            "steps_per_epoch": steps_per_epoch,
        }
        before, columns, earlier = Snapshot(self), self.columns, self.history
        try:
            self.columns = columns or column_names(x)
            weights = sample_weight, class_weight
            source = preparation.as_source(self, x, y, weights, steps_per_epoch, epochs)
            held = (
                None
                if validation_data is None
                else preparation.as_validation(self, validation_data)
            )
            if validation_split:
                if held is not None or not isinstance(source, Rows):
                    raise InputError(
                        "validation_split needs arrays, and no validation_data beside it. With "
                        "batches, pass validation_data alone."
                    )
                source, held = preparation.hold_out(
                    self, source, validation_split, shuffle, sample_weight
                )
            preparation.adapt_normalizations(self, source)
            training, validation = preparation.training_of(self, source, held, batch_size, shuffle)
            examples = preparation.examples_of(source, held, x, y, validation_data)
            record = RunRecord(self, *examples, options, hooks)
            return Trainer(record, training, validation).fit(verbose)
        except InputError as error:
            has_trained = self.history is not earlier and self.history and self.history.epochs
            if not has_trained and not isinstance(error, ModelFileError):  # as from a checkpoint
                before.restore()
                self.columns, self.history = columns, earlier
            raise

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        batch_size: int = EVALUATION_BATCH,
        sample_weight: Any = None,
        verbose: int = 0,
    ) -> dict[str, float]:
        """The loss and metrics over all rows, by name."""
        source = preparation.as_source(self, x, y, (sample_weight, None), None, 1)
        logs = complete(
            preparation.evaluation_of(self, source, whole_number("batch_size", batch_size))
        )
        if verbose:
            print(describe(logs), file=sys.stderr)
        return logs

    def predict(self, x: Any, *, batch_size: int | None = None, verbose: int = 0) -> Array:
        """The model's outputs for each row, with dropout off. `verbose` is ignored."""
        kept = self._kept
        is_plain = type(x) is np.ndarray and batch_size is None
        if is_plain and kept.prediction and (row := kept.prediction.of_one_row(x)) is not None:
            return row
        if is_stream(x):
            batches = (each[0] if isinstance(each, list | tuple) else each for each in x)
            if parts := [self.predict(batch, batch_size=batch_size) for batch in batches]:
                return np.concatenate(parts)
            x = []
        inputs = as_inputs(x, self.columns, self.input_shape)
        size = None if batch_size is None else whole_number("batch_size", batch_size)
        kept.prediction = prediction = kept.prediction or Prediction(self)
        return prediction.of_rows(inputs, size)

    def summary(self) -> None:
        """Print each layer with the shape of its output and its number of parameters."""
        print(summarize(self))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the architecture, weights, optimizer and random state to one file, atomically."""
        from netling.serialization.model_file import save

        save(self, path)

    def export_onnx(self, path: str | PathLike[str]) -> None:
        """Write `predict` as an ONNX model, from `input` to `output`, for any number of rows."""
        from netling.training.exporting import export_onnx

        export_onnx(self, path)

    def load_pytorch_weights(
        self, path: str | PathLike[str], names: dict[str, str] | None = None, strict: bool = True
    ) -> Report:
        """Take the weights of a PyTorch state dict that was saved as safetensors.

        `names` pairs PyTorch's modules or tensors with layers or weights here. If anything does
        not fit, nothing is changed, unless `strict` is False.
        """
        from netling.serialization.pytorch_weights import load

        return load(self, path, names or {}, strict)

    def optimizers(self) -> dict[str, Optimizer]:
        """The compiled optimizer, and any others in attributes, by their paths."""
        return dict(self.parts(Optimizer))

    @property
    def has_standard_steps(self) -> bool:
        """Whether the compiled loss gets the model's outputs and the targets as they are."""
        names = "train_step", "test_step", "compute_loss"
        return all(getattr(type(self), name) is getattr(Model, name) for name in names)

    def output_shape_for(self, row_shape: Shape) -> Shape | None:
        """Build the model for rows of this shape, without computing, and return an output's."""
        if type(self).forward is Layer.forward and not self.has_standard_steps:
            return None

        def find() -> Shape | None:
            trace = None if self.run_eagerly else Trace()
            shape = (2, *row_shape)
            with switched("trace", trace), no_grad():
                x = Tensor(trace.add_input(shape, FLOAT32) if trace else np.zeros(shape, FLOAT32))
                outputs = self(x, training=False)
            return outputs.shape[1:] if isinstance(outputs, Tensor) else None

        known = self._kept.shape
        if known is None or known[0] != row_shape or not known[1].holds():
            shape = find()
            known = self._kept.shape = row_shape, Guard([self]), shape
        return known[2]

    def compiled(self, function: Callable[..., Any]) -> Jitted:
        device = _usable(self.device, self.run_eagerly)
        return Jitted(function, device, warn=False, eager=self.run_eagerly)

    def remembered(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What `make` returned for this key, kept until the next `compile`."""
        if key not in self._kept.entries:
            if len(self._kept.entries) >= _PROGRAMS_KEPT:
                self._kept.entries.pop(next(iter(self._kept.entries)), None)
            self._kept.entries[key] = make()
        return self._kept.entries[key]  # type: ignore[no-any-return]


class _Kept:
    """Compiled code. A copy of a model starts without any."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, Any] = {}
        self.prediction: Prediction | None = None
        self.shape: tuple[Shape, Guard, Shape | None] | None = None  # of a row in, and out

    def __reduce__(self) -> tuple[Any, ...]:
        return _Kept, ()


def _usable(name: str, run_eagerly: bool) -> str:
    device = device_named(name)
    if run_eagerly and device != "cpu":
        raise InputError(
            "run_eagerly=True computes with NumPy, so it needs the device 'cpu', but the device is "
            f"{device!r}. Call compile() with only one of the two."
        )
    return device
