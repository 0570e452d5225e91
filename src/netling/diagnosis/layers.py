"""Each layer's statistics, from one rehearsed training step on a sample of the run's rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, FLOAT64, Array
from netling.core.mode import mode, switched
from netling.core.random import Generator
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.diagnosis.twins import twin
from netling.nn.activations import ACTIVATIONS
from netling.nn.layer import Layer
from netling.optim.optimizer import Optimizer, rehearsing
from netling.training.record import RunRecord

if TYPE_CHECKING:
    from netling.training.history import History

_FLAT = 0.99  # of the way to its limit, beyond which a tanh or sigmoid has almost no slope
_ROWS = 256


@dataclass(frozen=True)
class LayerStatistics:
    """Sizes are Euclidean norms over a layer's trainable weights."""

    name: str
    kind: str
    activation: str | None
    parameters: int
    first_gradient: float  # when the run began
    gradient: float  # when it ended
    update: float  # how far the weights moved, as a share of their size at the start
    dead: float  # the share of ReLU units that no row switches on
    saturated: float  # the share of tanh or sigmoid outputs on the flat ends


class _Watched(Variable):
    """Remembers its gradient, even after an optimizer has cleared it."""

    size_of_gradient = 0.0

    def _accumulate(self, gradient: Tensor) -> None:
        super()._accumulate(gradient)
        if self.grad is not None and mode.trace is None:
            self.size_of_gradient = norm([self.grad.numpy()])


class Call(NamedTuple):
    layer: Layer
    inputs: Array
    outputs: Array


@dataclass
class Seen:
    """A layer that learns, and what the step showed of it."""

    path: str
    layer: Layer
    weights: list[Array]
    gradient: float
    call: Call | None = None
    activation: str | None = None
    units: Array | None = None  # after the activation
    is_bent_in_forward: bool = False  # by a function, and not by a layer

    @property
    def name(self) -> str:
        """That of a layer made of others stands for its own weights alone, and names the first."""
        own = [name for name, _ in self.layer.parts(Variable)[:1] if self.layer.parts(Layer)]
        place = self.path.replace("layers.", "layer ").removesuffix(".layer").split(".")
        return " ".join([self.layer.name or " ".join(place), *own]).strip() or "model"

    @property
    def gain(self) -> float:
        """By how much its weights multiply the size of a signal. Usual ones give about 1."""
        return max(
            norm([each]) / math.sqrt(each.shape[-1]) for each in self.weights if each.ndim > 1
        )

    @property
    def mixes(self) -> bool:
        """Whether it has a matrix over its inputs, as embeddings and normalizations do not."""
        return not hasattr(self.layer, "embeddings") and any(w.ndim > 1 for w in self.weights)

    @property
    def dead(self) -> float:
        if self.activation != "relu" or self.units is None:
            return 0.0
        return float(np.mean(~(self.units.reshape(-1, self.units.shape[-1]) > 0).any(0)))

    @property
    def saturated(self) -> float:
        if self.activation not in ("tanh", "sigmoid") or self.units is None:
            return 0.0
        centred = self.units if self.activation == "tanh" else 2 * self.units - 1
        return float(np.mean(np.abs(centred) > _FLAT))


@dataclass
class Step:
    """`layers` are in the order in which the data passes through them."""

    layers: list[Seen] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    loss: float = math.nan
    is_faithful: bool = True  # False if it reaches past the twin, to the user's own variables

    @property
    def mixing(self) -> list[Seen]:
        return [each for each in self.layers if each.mixes]

    @property
    def work(self) -> float:
        """About how many multiply-adds one row's forward pass takes."""
        rows = len(self.calls[0].inputs) if self.calls else 1

        def cost(layer: Layer, inputs: Array, outputs: Array) -> float:
            sizes = [each.size for each in _own_weights(layer) if each.ndim > 1]
            places = max(math.prod(each.shape[:-1]) for each in (inputs, outputs)) / rows
            return outputs.size / rows + sum(sizes) * places * (not hasattr(layer, "embeddings"))

        weights = sum(each.size for seen in self.mixing for each in seen.weights)
        return max(sum(cost(*call) for call in self.calls), weights, 1)


def _own_weights(layer: Layer) -> list[Any]:
    """A cell runs inside a traced loop, so its recurrent layer stands for it."""
    cell = getattr(layer, "cell", None)
    return [each for _, each in layer.parts(Variable)] + (
        cell.weights if isinstance(cell, Layer) else []
    )


def norm(arrays: list[Array]) -> float:
    return math.sqrt(sum(float(np.square(each, dtype=FLOAT64).sum()) for each in arrays))


def rehearse(record: RunRecord, at_start: bool) -> Step:
    """History the model's own training step on a twin, with NumPy, and watch every layer."""
    sample = record.training.sample()
    if sample is None:
        return Step()
    model, step = twin(record, at_start, _Watched), Step()
    paths = model.walk()
    cells = tuple(path for path in paths if f".{path}".endswith(".cell."))
    paths = {path: layer for path, layer in paths.items() if not path.startswith(cells)}
    weights = {
        path: [(each, each.numpy()) for each in _own_weights(layer) if each.trainable]
        for path, layer in paths.items()
    }
    for layer in paths.values():
        if not layer.parts(Layer) or _own_weights(layer):
            _listen(layer, step.calls)
    x, y, *more = (as_tensor(each[:_ROWS]) for each in sample[:3] if each is not None)
    clear = [weight for weight in record.end if not weight.has_gradient]
    with _rehearsal(model.random) as stepped:
        try:
            result = model.train_step(x.astype(FLOAT32), y, *more)
            step.loss = float(
                (result["loss"] if isinstance(result, dict) else result).mean().numpy()
            )
        except Exception:  # a step of the user's own may take only batches of the run's size
            return Step()
    if reached := [weight for weight in clear if weight.has_gradient]:  # as through a closure
        for weight in reached:
            weight.grad = None
        return Step(is_faithful=False)
    step.is_faithful = set(stepped) <= set(model.optimizers().values())
    seen = {
        id(paths[path]): Seen(
            path.removesuffix("."),
            paths[path],
            [value for _, value in pairs],
            math.hypot(*(each.size_of_gradient for each, _ in pairs)),
        )
        for path, pairs in weights.items()
        if pairs
    }
    with np.errstate(all="ignore"):
        step.layers = _in_order(seen, step.calls)
    return step


@contextmanager
def _rehearsal(generator: Generator) -> Iterator[list[Optimizer]]:
    """Gives the optimizers that were asked to step."""
    stepped: list[Optimizer] = []
    token = rehearsing.set(stepped)
    try:
        with (
            switched("recording", True),
            switched("training", None),
            switched("generator", generator),
            np.errstate(all="ignore"),
        ):
            yield stepped
    finally:
        rehearsing.reset(token)


def _listen(layer: Layer, calls: list[Call]) -> None:
    forward = layer.forward

    def listening(x: Any, *more: Any, **settings: Any) -> Any:
        result = forward(x, *more, **settings)
        if mode.trace is None and all(
            isinstance(each, Tensor) and each.ndim for each in (x, result)
        ):
            calls.append(Call(layer, np.asarray(x.data), np.asarray(result.data)))
        return result

    vars(layer)["forward"] = listening


def _in_order(seen: dict[int, Seen], calls: list[Call]) -> list[Seen]:
    """An activation counts for the last layer before it that mixes its inputs."""
    called: list[Seen] = []
    latest = None
    for call, following in zip(calls, [*calls[1:], None], strict=False):
        own = seen.pop(id(call.layer), None)
        if own is not None:
            own.call = call
            called.append(own)
            latest = own if own.mixes else latest
        elif hasattr(call.layer, "kernel"):  # frozen, or used again
            latest = None
        if latest is not None and latest.activation is None:
            latest.activation, latest.units = _activation(call, following)
            latest.is_bent_in_forward = bool(following and latest.units is following.inputs)
            latest.is_bent_in_forward &= latest.units is not call.outputs
    return [*seen.values(), *called]


def _activation(call: Call, following: Call | None) -> tuple[str | None, Array | None]:
    """A layer's own, or a function that `forward` applies on the way to the next layer."""
    own = getattr(getattr(call.layer, "activation", None), "__name__", "linear")
    if own != "linear":
        return own, call.outputs
    if following is not None and following.inputs.shape == call.outputs.shape:
        for name, function in ACTIVATIONS.items():
            if "softmax" not in name and np.allclose(
                function(as_tensor(call.outputs[:8])).numpy(), following.inputs[:8], atol=1e-7
            ):
                return (None, None) if name == "linear" else (name, following.inputs)
    return None, None


def compared(first: Step, last: Step) -> list[LayerStatistics]:
    statistics = []
    earlier = {each.path: each for each in first.layers}
    for after in last.layers:
        before = earlier.get(after.path, after)
        moves = [b.astype(FLOAT64) - a for a, b in zip(before.weights, after.weights, strict=True)]
        statistics.append(
            LayerStatistics(
                after.name,
                type(after.layer).__name__,
                after.activation,
                sum(each.size for each in after.weights),
                before.gradient,
                after.gradient,
                norm(moves) / (norm(before.weights) or norm(after.weights) or 1),
                after.dead,
                after.saturated,
            )
        )
    return statistics


def notes_of(run: History) -> RunRecord | None:
    """A run's record, which during training describe it as far as it has come."""
    if run.record is not None and not run.is_finished:
        run.record.close()
    return run.record


def layer_statistics(run: History) -> list[LayerStatistics]:
    record = notes_of(run)
    return compared(rehearse(record, True), rehearse(record, False)) if record else []
