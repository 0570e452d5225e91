"""`keras.layers.Layer`, and the base of the face's layers, each of which is also one of nl's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache, wraps
from typing import Any, TypeAlias, TypeVar

import numpy as np

from netling.core.mode import is_training, mode, switched
from netling.core.pytree import lists_as_tuples, map_leaves
from netling.core.random import Generator
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.errors import InputError
from netling.keras import activations, constraints, initializers, objects, regularizers
from netling.keras.masks import mask_of, set_mask
from netling.keras.objects import Config, Configurable
from netling.keras.support import refuse, unsupported
from netling.nn import layer as nl
from netling.nn.attributes import replaceable
from netling.nn.input import Input
from netling.nn.mask import bare
from netling.nn.symbolic import mapped, note_call
from netling.provenance import is_built_in

Kind = TypeVar("Kind")
# An activation, initializer, regularizer or constraint, or its name.
Choice: TypeAlias = str | Callable[..., Any] | None
Sizes: TypeAlias = int | Sequence[int]

# How an argument is translated, by the last word of its name.
_TRANSLATIONS: dict[str, Callable[[Any], Any]] = {
    "activation": activations.get,
    "initializer": lambda given: initializers.get("glorot_uniform" if given is None else given),
    "regularizer": regularizers.get,
    "constraint": constraints.get,
}
_PENALTIES = "_regularizer", "_constraint"


class _Unsaid:
    """The mode of a call outside `fit` that has no `training`. nl's layers take it for False."""

    def __bool__(self) -> bool:
        return False


_UNSAID: Any = _Unsaid()


class Layer(Configurable, nl.Layer):
    """A subclass defines `call`, and `build` if its weights depend on the input's shape."""

    name: str
    dtype = compute_dtype = variable_dtype = "float32"
    supports_masking = False
    activity_regularizer: Any = None
    input_spec: Any = None
    _batch_shape: tuple[int | None, ...] | None = None  # from the older `input_shape=`
    _own_random: Generator | None = None  # from `seed=`
    _unwatched = nl.Layer._unwatched | {"_constructor"}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "build" in vars(cls) and not is_built_in(cls):
            cls.build = _marking_built(cls.build)  # type: ignore[method-assign]

    def __init__(self, *, trainable: bool = True, name: str | None = None, **kwargs: Any) -> None:
        self._configure(locals())

    def _configure(self, arguments: Mapping[str, Any], *own: str, **for_nl: Any) -> None:
        """Take the `locals()` of a constructor, and pass them on to that of nl's class.

        The face's class sees to the arguments named in `own`. All become attributes.
        """
        given = {**arguments, **arguments.get("kwargs", {})}
        for name in "self", "kwargs", "__class__":
            given.pop(name, None)
        common = {
            "name": given.pop("name", None) or objects.automatic_name(type(self).__name__),
            "trainable": given.pop("trainable", True),
        }
        known = _parameters_in_nl(type(self).__mro__)
        self._batch_shape = _declared_shape(given, keep={*known, *own})
        settings = {name: _translated(name, value) for name, value in given.items()}
        passed = {name: value for name, value in settings.items() if name in known - {*own}}
        rest = {name: settings[name] for name in settings.keys() - known - {*own}}
        for name in [name for name in rest if name.endswith(_PENALTIES)]:
            if (penalty := rest.pop(name)) is not None:
                passed[name] = penalty
        if "seed" in arguments and (seed := rest.pop("seed")) is not None:
            self._own_random = Generator(seed)
        refuse(self, rest)
        super().__init__(**common, **passed | for_nl)
        for name, value in settings.items():
            is_computed = isinstance(getattr(type(self), name, None), property | replaceable)
            if name not in vars(self) and not is_computed:
                setattr(self, name, self.dtype if name == "dtype" else value)

    def build(self, input_shape: Any) -> None:
        """Create the weights. It runs before the first `call`."""
        if not self.built:
            super().build(lists_as_tuples(input_shape))
            self._mark_built()

    def _mark_built(self) -> None:
        self.built = True
        if not self.trainable:
            self.trainable = False  # the new weights too

    def call(self, *inputs: Any, **named: Any) -> Any:
        raise InputError(f"{type(self).__name__} needs a method `call(self, inputs)`.")

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Run the layer. `training` passes to inner layers; without it, each has its default."""
        hides_forward = getattr(self.forward, "__func__", None) is not Layer.forward
        if hides_forward and not is_built_in(type(self).call):  # it would never run
            raise unsupported(f"the name `forward` in {type(self).__name__}", "Choose another.")
        if not inputs:
            first = "inputs" if "inputs" in named else next(iter(_parameters(type(self).call)[0]))
            inputs = (named.pop(first),)
        is_outermost = mode.training is None and mode.generator is None
        with switched("training", _UNSAID) if is_outermost else nullcontext():
            return super().__call__(*inputs, **named)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Give `call` those of `training`, `mask`, `query_mask` and the like that it asks for."""
        positional, defaults = _parameters(type(self).call)
        given = dict(zip(positional, inputs, strict=False)) | named
        mask = given["mask"] if given.get("mask") is not None else mask_of(inputs[0])
        offered = {"training": None if mode.training is _UNSAID else is_training(), "mask": mask}
        offered |= {f"{name}_mask": mask_of(value) for name, value in given.items()}
        for name in defaults.keys() & offered.keys() - {*positional[: len(inputs)]}:
            if named.get(name) is None:
                named[name] = defaults[name] if offered[name] is None else offered[name]
        with switched("generator", self._own_random or mode.generator):
            result = self.call(*inputs, **named)
        if mask_of(result) is None:
            set_mask(result, self.compute_mask(inputs[0], mask))
        return result

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Which steps of the output are real."""
        return mask if self.supports_masking else None

    def add_weight(
        self,
        *arguments: Any,
        shape: Sequence[int] | None = None,
        initializer: Choice = None,
        dtype: Any = None,
        trainable: bool = True,
        regularizer: Choice = None,
        constraint: Choice = None,
        name: str | None = None,
    ) -> Variable:
        """A new weight, to be kept in an attribute. Older programs pass its name first."""
        if arguments and isinstance(arguments[0], str):
            name, arguments = arguments[0], arguments[1:]
        if len(arguments) > 2:
            raise InputError("add_weight takes all but the shape and the initializer by name.")
        shape = arguments[0] if arguments else shape
        initializer = arguments[1] if len(arguments) == 2 else initializer
        is_float = np.dtype(dtype or "float32").kind == "f"
        make = initializers.get(initializer or ("glorot_uniform" if is_float else "zeros"))
        takes_type = "dtype" in inspect.signature(make).parameters
        weight = super().add_weight(
            tuple(shape or ()),
            lambda shape: make(shape, dtype="float32") if takes_type else make(shape),
            trainable,
            regularizer=regularizers.get(regularizer),
            constraint=constraints.get(constraint),
        )
        weight = weight if is_float else Variable(weight, False, "int32")
        weight.name, weight.trainable = name or "", weight.trainable and self.trainable
        return weight

    def parts(self, kind: type[Kind]) -> list[tuple[str, Kind]]:
        """Keras lists a layer's trainable weights before its others."""
        found = super().parts(kind)
        return sorted(found, key=lambda pair: not getattr(pair[1], "learns", True))

    @property
    def weights(self) -> list[Variable]:
        """All weights, each of which has a `name` and a `path` such as `dense/kernel`."""
        owner = self.name
        for layer in self.walk().values():
            owner = layer.name or owner  # nl's inner layers, such as a cell, have no names
            for attribute, weight in layer.parts(Variable):
                weight.name = weight.name or attribute
                weight.path = f"{owner}/{weight.name}"
        return super().weights

    @property
    def non_trainable_weights(self) -> list[Variable]:
        return [weight for weight in self.weights if not weight.trainable]

    @replaceable
    def output_shape(self) -> Any:
        """With None for the rows, and for other free axes."""
        return mapped(lambda symbol: symbol.shape, self._symbols()[1])

    @replaceable
    def input_shape(self) -> Any:
        return mapped(lambda symbol: symbol.shape, self._symbols()[0])

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> Any:
        symbols = note_call(self, (Input(input_shape[1:]),), {}).outputs
        return mapped(lambda symbol: (input_shape[0], *symbol.shape[1:]), symbols)

    variables = weights
    trainable_variables = nl.Layer.trainable_weights
    non_trainable_variables = non_trainable_weights

    def get_config(self) -> Config:
        common = {"name": self.name, "trainable": self.trainable, "dtype": self.dtype}
        if self.activity_regularizer is not None:
            common["activity_regularizer"] = objects.serialize(self.activity_regularizer)
        parameters = inspect.signature(type(self).__init__).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            common = {name: value for name, value in common.items() if name in parameters}
        return common | super().get_config()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"


class BuiltInLayer(Layer):
    """Its subclasses also inherit from one of nl's layers, whose `forward` does the work."""

    def call(self, inputs: Any, *more: Any, training: bool | None = None, **named: Any) -> Any:
        with switched("training", is_training() if training is None else training):
            result = super(Layer, self).forward(inputs, *more, **named)
        return map_leaves(lambda x: bare(x) if isinstance(x, Tensor) else x, result)


def _marking_built(build: Callable[..., None]) -> Callable[..., None]:
    """A user may call their own `build`, and the first call must then keep those weights."""

    @wraps(build)
    def build_and_mark(self: Layer, *shapes: Any, **named: Any) -> None:
        build(self, *shapes, **named)
        self._mark_built()

    return build_and_mark


def _translated(name: str, value: Any) -> Any:
    translate = _TRANSLATIONS.get(name.rpartition("_")[2])
    return translate(value) if translate else value


def _declared_shape(given: dict[str, Any], keep: set[str]) -> tuple[int | None, ...] | None:
    """Take out the arguments with which older programs declare a first layer's input."""
    names = "input_shape", "input_dim", "input_length", "batch_input_shape", "batch_size"
    shape, width, steps, batch_shape, rows = (
        None if name in keep else given.pop(name, None) for name in names
    )
    if shape is None and (width, steps) != (None, None):
        shape = [length for length in (steps, width) if length is not None]
    if shape is not None and not isinstance(shape, Sequence):
        raise InputError(f"input_shape must be a tuple, such as ({shape},), but is {shape!r}.")
    return tuple(batch_shape or ()) or (None if shape is None else (rows, *shape))


@cache
def _parameters_in_nl(classes: tuple[type, ...]) -> frozenset[str]:
    """What the constructors of those classes take that are not the face's."""
    bases = [base for base in classes[:-1] if not issubclass(base, Configurable)]
    constructors = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
    return frozenset(name for each in constructors for name in objects.parameters_of(each))


@cache
def _parameters(call: Callable[..., Any]) -> tuple[list[str], dict[str, Any]]:
    """The names of those that take positions, and the default of each, or else None."""
    parameters = list(inspect.signature(call).parameters.values())[1:]
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    return positional, {p.name: None if p.default is p.empty else p.default for p in parameters}
