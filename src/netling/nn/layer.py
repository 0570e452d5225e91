"""The base of all layers and models."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

import numpy as np

from netling.backends.guards import Watched
from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, FLOAT64, Array, Shape
from netling.core.free_memory import check_row, require_memory
from netling.core.mode import is_training, mode, switched
from netling.core.pytree import BRANCHES, Tree, leaves, lists_as_tuples, map_leaves
from netling.core.shapes import broadcast_to
from netling.core.tensor import Operand, Tensor
from netling.core.variable import Variable
from netling.errors import InputError
from netling.nn import constraints, initializers, masking, regularizers
from netling.nn.added_losses import added_losses
from netling.nn.attributes import find, replaceable
from netling.nn.pytorch_layout import PyTorchLayout
from netling.nn.symbolic import Call, Result, note_call, symbols_in
from netling.provenance import is_built_in

Kind = TypeVar("Kind")
SYMBOLIC = "_first_call", "_ends"  # the attributes that hold symbolic tensors
_INSTEAD = {  # for options that Keras has
    "input_": "Put nl.Input(shape) before the first layer, or leave the shape to the data.",
    "regularizer": "In a layer of your own, pass a regularizer to add_weight.",
}
_BYTES_TO_TRAIN = 28  # a weight, two moments, the last finite copy of each, and a gradient


class Layer(Watched):
    """A function of tensors that may own weights.

    A subclass defines `forward`, and `build` if its weights depend on the input's shape. Variables
    and layers among its attributes, also inside lists and dictionaries, are found by themselves.
    """

    _unwatched = frozenset({"name", "output_row_shape", "_build_shape", *SYMBOLIC})
    name: str | None = None
    built = False
    output_row_shape: Shape | None = None  # in the latest call
    pytorch_layout = PyTorchLayout()  # how `load_pytorch_weights` finds this layer's weights
    # For each option such as `kernel_regularizer` or `kernel_constraint`: its weights' paths.
    weight_options: ClassVar[Mapping[str, str]] = {}
    _regularizers: Mapping[str | Variable, regularizers.Penalty] = {}  # by option, or by weight
    _constraints: Mapping[str | Variable, constraints.Projection] = {}
    _first_call: Call | None = None
    _trainable = True
    _build_shape: Tree = None  # what `build` was given, so that a model file can build it again
    _keeps_float64 = False  # whether rounding its input to float32 would lose what matters
    # For `nn/repeated.py`: whether it may be compiled as part of another layer, since `forward` has
    # no effect that a trace would miss; and the attributes that it reads, if not all public ones.
    _only_computes: ClassVar[bool] = False
    _forward_reads: ClassVar[tuple[str, ...] | None] = None

    def __init__(self, *, name: str | None = None, trainable: bool = True, **unknown: Any) -> None:
        for option, value in unknown.items():
            key, _, kind = option.rpartition("_")
            is_for_weights = kind in ("regularizer", "constraint") and key in self.weight_options
            if is_for_weights or option == "activity_regularizer":
                self._restrain(key, **{kind: value})
                continue
            advice = next((text for word, text in _INSTEAD.items() if word in option), "")
            raise InputError(f"{type(self).__name__} has no option {option!r}. {advice}".strip())
        self.name = name
        self._trainable = trainable

    def _restrain(
        self, key: str | Variable, regularizer: Any = None, constraint: Any = None
    ) -> None:
        if regularizer is not None:
            self._regularizers = {**self._regularizers, key: regularizers.get(regularizer)}
        if constraint is not None:
            self._constraints = {**self._constraints, key: constraints.get(constraint)}

    def regularization(self) -> dict[str, Any]:
        """The regularizers and constraints that the layer was given, by their options."""
        kinds = {"regularizer": self._regularizers, "constraint": self._constraints}
        return {
            f"{key}_{kind}": value
            for kind, given in kinds.items()
            for key, value in given.items()
            if isinstance(key, str)
        }

    def build(self, input_shape: Shape) -> None:
        """Create the weights. It runs before the first `forward`, with the whole batch's shape.

        For a dictionary, list or tuple of tensors, it gets one of shapes.
        """

    def build_once(self, input_shape: Tree) -> None:
        """Run `build`, unless it has run."""
        if not self.built:
            with switched("trace", None):
                self.build(input_shape)
            self.built, self._build_shape = True, input_shape
            if not self._trainable:
                self.trainable = False

    def forward(self, *inputs: Any, **settings: Any) -> Any:
        raise InputError(f"{type(self).__name__} needs a method `forward(self, x)`.")

    def __call__(self, x: Any, *more: Any, training: bool | None = None, **settings: Any) -> Any:
        """Run the layer, as in training if gradients are recorded, unless `training` says.

        Given symbolic tensors, which come from an `Input`, it returns symbolic ones.
        """
        if (type(x) is not Tensor or more or settings) and symbols_in((x, more, settings)):
            fixed = {} if training is None else {"training": training}
            self.remember(call := note_call(self, (x, *more), settings | fixed))
            return call.outputs
        if isinstance(x, Layer):
            raise InputError(
                f"A layer takes tensors, but got the layer {x}. Chain layers with nl.Sequential, "
                "or call the first on an nl.Input and each further one on the result."
            )
        if is_outermost := not added_losses.is_within_call:
            added_losses.begin_call(self)
        try:
            if training is None:
                return self._run(x, more, settings)
            with switched("training", training):
                return self._run(x, more, settings)
        finally:
            if is_outermost:
                added_losses.end_call()

    def _run(self, x: Any, more: tuple[Any, ...], settings: dict[str, Any]) -> Any:
        inputs = [self._as_input(each) for each in (x, *more)]
        if not self.built:
            self.build_once(_shapes_of(inputs[0]))
        if _training_position(type(self).forward) > len(inputs):  # as Keras's layers do
            settings["training"] = is_training()
        result = self.forward(*inputs, **settings)
        if isinstance(result, Tensor):
            self.output_row_shape = result.shape[1:]
            check_row(self.output_row_shape, self)
            masking.pass_on(inputs[0], result)
        elif isinstance(result, tuple | list) and result and isinstance(result[0], Tensor):
            self.output_row_shape = result[0].shape[1:]  # a recurrent state follows the output
        if self._regularizers or self._constraints:
            self._regularize(result)
        return result

    def _regularize(self, result: Any) -> None:
        if regularizer := self._regularizers.get("activity"):
            for output in leaves(lists_as_tuples(result)):
                penalty = regularizer(output) / (len(output) if output.ndim else 1)
                added_losses.add(self, penalty, is_regularizer=True)
        for key, constraint in self._constraints.items():  # by now, inner layers are built too
            for weight in self._weights_for(key):
                weight.constraint = constraint

    def _weights_for(self, key: str | Variable) -> list[Variable]:
        """The weights that a regularizer or a constraint is for, as far as they exist."""
        if isinstance(key, Variable):
            return [key]
        found = []
        for path in self.weight_options.get(key, "").split():
            with suppress(AttributeError):
                found.append(attrgetter(path)(self))
        return [each for each in found if each is not None]

    def add_loss(self, loss: Operand) -> None:
        """In `forward`: add the sum of a tensor to the loss that the model is trained on."""
        added_losses.add(self, as_tensor(loss).sum())

    @replaceable
    def losses(self) -> list[Tensor]:
        """The penalties of all layers within: from their latest call, and on trainable weights."""
        return penalties(self)

    def remember(self, call: Call) -> None:
        """Note a call on symbolic tensors. The first gives the layer its `input` and `output`."""
        self._first_call = self._first_call or call

    def connect(self) -> None:
        """A model gives its layers their symbolic tensors here. A copy has to do so anew."""

    def _symbols(self) -> tuple[Any, Any]:
        if (call := self._first_call) is None:
            raise AttributeError(
                f"{self.name or type(self).__name__} has no symbolic input or output. Those need "
                "a functional model, or a Sequential that has an nl.Input or has seen data."
            )
        return call.arguments[0], Result(call) if call.outputs is None else call.outputs

    @replaceable
    def input(self) -> Any:
        """The symbolic tensor that it was first called on."""
        return self._symbols()[0]

    @replaceable
    def output(self) -> Any:
        """The symbolic result of its first call, from which another model can be made."""
        return self._symbols()[1]

    @replaceable
    def output_shape(self) -> Shape | None:
        """The shape of one row of its output, in the latest call."""
        return self.output_row_shape

    def __getstate__(self) -> dict[str, Any]:
        """Without symbolic tensors, which would lead a copy back to the original's layers."""
        attributes = vars(self).copy()
        for name in SYMBOLIC:
            attributes.pop(name, None)
        return attributes

    def _as_input(self, value: Any) -> Any:
        """Arrays and lists of numbers become tensors; anything else is the layer's own business."""
        if isinstance(value, Tensor):
            return value
        if type(value) in BRANCHES and any(hasattr(each, "__array__") for each in leaves(value)):
            return map_leaves(self._as_input, value)
        is_list = isinstance(value, list) and value and isinstance(value[0], int | float | list)
        if isinstance(value, list) and value and hasattr(value[0], "__array__"):
            if not self._takes_one_tensor():  # so they are several inputs
                return [self._as_input(each) for each in value]
            is_list = True
        if not (is_list or hasattr(value, "__array__")):
            return value
        is_traced = is_list and mode.trace is not None  # a list may hold placeholders
        is_precise = not is_traced and np.asarray(value).dtype == FLOAT64 and keeps_float64(self)
        tensor = as_tensor(value, FLOAT64 if is_precise else FLOAT32)
        return tensor.astype(FLOAT32) if tensor.dtype.itemsize == 1 else tensor  # 8 bits would wrap

    def _takes_one_tensor(self) -> bool:
        """Whether this is a built-in `forward` that says so. Others may expect the list."""
        first = next(iter(inspect.signature(self.forward).parameters.values()))
        says_so = first.annotation in (Tensor, "Tensor")
        return says_so and is_built_in(self.forward) and not self.parts(Layer)

    def add_weight(
        self,
        shape: Sequence[int],
        initializer: str | initializers.Initializer = "glorot_uniform",
        trainable: bool = True,
        regularizer: str | regularizers.Penalty | None = None,
        constraint: str | constraints.Projection | None = None,
    ) -> Variable:
        """A new weight, to be kept in an attribute. One that is not trainable never becomes so."""
        if mode.weight_budget is not None:
            mode.weight_budget -= math.prod(shape)
            if mode.weight_budget < 0:
                raise InputError(f"a weight of shape {shape} is more than the file holds.")
        require_memory(
            _BYTES_TO_TRAIN * math.prod(shape),
            f"Training {type(self).__name__}'s weight of shape {tuple(shape)}",
            "Use fewer units, or give the layer fewer inputs.",
        )
        value = broadcast_to(initializers.get(initializer)(tuple(shape)), shape)
        self._restrain(weight := Variable(value, trainable), regularizer, constraint)
        return weight

    def parts(self, kind: type[Kind]) -> list[tuple[str, Kind]]:
        """The attributes of one kind, with their paths. Lists and dictionaries are opened."""
        return find(kind, "", vars(self).items())

    def walk(self) -> dict[str, Layer]:
        """This layer and all within it, once each, by the prefix of their weights' names."""
        found: dict[int, tuple[str, Layer]] = {}
        pending: list[tuple[str, Layer]] = [("", self)]
        while pending:
            prefix, layer = pending.pop()
            if id(layer) not in found:
                found[id(layer)] = prefix, layer
                pending += [(f"{prefix}{path}.", each) for path, each in layer.parts(Layer)][::-1]
        return dict(found.values())

    def named_weights(self) -> dict[str, Variable]:
        """Every variable by its path, such as `layers.1.kernel`. A shared one comes once."""
        names: dict[Variable, str] = {}
        for prefix, layer in self.walk().items():
            for path, variable in layer.parts(Variable):
                names.setdefault(variable, prefix + path)
        return {name: variable for variable, name in names.items()}

    @property
    def weights(self) -> list[Variable]:
        return list(self.named_weights().values())

    @property
    def trainable_weights(self) -> list[Variable]:
        return [weight for weight in self.weights if weight.trainable]

    @property
    def trainable(self) -> bool:
        """Set it to False to freeze this layer and all within it, and to True to undo that."""
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        for layer in self.walk().values():
            layer._trainable = bool(trainable)
        for weight in self.weights:
            weight.trainable = trainable and weight.learns

    def zero_grad(self) -> None:
        """Clear the gradients of all weights."""
        for weight in self.weights:
            weight.grad = None

    def count_params(self) -> int:
        return sum(weight.size for weight in self.weights)

    def get_weights(self) -> list[Array]:
        """Copies of the weights, in Keras's order and layouts."""
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, arrays: Sequence[Operand]) -> None:
        """Replace all weights. If one does not fit, none is changed."""
        weights = self.named_weights()
        if len(arrays) != len(weights):
            unbuilt = "" if self.built else " Weights are created by an Input or the first call."
            raise InputError(
                f"set_weights expected {len(weights)} arrays ({', '.join(weights)}), but got "
                f"{len(arrays)}.{unbuilt}"
            )
        for (name, weight), array in zip(weights.items(), arrays, strict=True):
            given = as_tensor(array).numpy()
            if given.shape != weight.shape:
                raise InputError(
                    f"set_weights expected shape {weight.shape} for {name}, but got {given.shape}. "
                    "A Dense kernel is (inputs, units), so transpose one from PyTorch."
                )
            if not np.isfinite(given).all():
                raise InputError(f"set_weights got NaN or infinity for {name}.")
        for weight, array in zip(weights.values(), arrays, strict=True):
            weight.assign(array)

    def __repr__(self) -> str:
        required = list(inspect.signature(type(self).__init__).parameters.values())[1:2]
        shown = [repr(vars(self)[each.name]) for each in required if each.name in vars(self)]
        return f"{type(self).__name__}({', '.join(shown)})"

    def check_features(self, x: Tensor, expected: int) -> None:
        """Raise unless the last axis of `x` has the length that the layer was built for."""
        if x.shape[-1:] == (expected,):
            return
        advice = f"Give it the columns that it saw first, in rows of shape (..., {expected})."
        if x.ndim == 1:
            advice = "If that is one number for each row, give the layer x[:, None] from the start."
        raise InputError(
            f"{self.name or type(self).__name__} was built for {expected} values in each row, "
            f"but got shape {x.shape}. {advice}"
        )


@lru_cache(256)
def _training_position(forward: Callable[..., Any]) -> int:
    """Where the method has a parameter `training`, with `self` at 0; else -1."""
    names = list(inspect.signature(forward).parameters)
    return names.index("training") if "training" in names else -1


def penalties(model: Layer) -> list[Tensor]:
    """All that the layers of a model add to its loss."""
    layers = model.walk().values()
    on_weights = [
        regularizer(weight)
        for layer in layers
        for key, regularizer in layer._regularizers.items()
        for weight in layer._weights_for(key)
        if weight.trainable
    ]
    return [each.value for each in added_losses.of(layers)] + on_weights


def _shapes_of(x: Any) -> Tree:
    if isinstance(x, list) and x and all(isinstance(each, Tensor) for each in x):
        return [each.shape for each in x]
    if isinstance(x, BRANCHES) and all(isinstance(each, Tensor) for each in leaves(x)):
        return map_leaves(lambda tensor: tensor.shape, x)
    return getattr(x, "shape", ())


def keeps_float64(model: Layer) -> bool:
    """Whether a layer within it needs float64 inputs before they are rounded to float32."""
    return any(layer._keeps_float64 for layer in model.walk().values())
