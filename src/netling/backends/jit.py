"""`nl.jit`: trace a function once for each kind of call, and run the compiled trace after that."""

from __future__ import annotations

import gc
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial, update_wrapper
from operator import attrgetter
from types import MethodType
from typing import Any, TypeVar, overload

import numpy as np

from netling.backends.arguments import Argument, DeviceArray
from netling.backends.files import files_read
from netling.backends.guards import Guard, global_random_state
from netling.backends.interface import Backend, backend_for, device_named
from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, Array, as_array
from netling.core.mode import mode, switched
from netling.core.tensor import Companion, Origin, Tensor
from netling.core.tracing import Trace
from netling.core.untracked import DeadEnd
from netling.core.variable import Variable
from netling.errors import TracingError

Function = TypeVar("Function", bound=Callable[..., Any])

_TRACES_KEPT = 32
_MANY_TRACES = 64
_LEAF = object()  # stands for a tensor in the tree structure of arguments or results
_is_trainable = attrgetter("requires_grad")
_VARYING = (
    "The code gets other Python values each time that it runs: from NumPy's or Python's random "
    "generator, an iterator, the clock, or a counter or list that it changes. Compiled, it would "
    "use the same ones in every step. Use nl.random for random numbers and an nl.Variable for "
    "state, or pass the values as arguments."
)


@overload
def jit(function: Function, *, device: str = "cpu") -> Function: ...
@overload
def jit(*, device: str = "cpu") -> Callable[[Function], Function]: ...
def jit(function: Function | None = None, *, device: str = "cpu") -> Any:
    """Compile a function of tensors to native code. It gives the same results, faster.

    Arrays, tensors, lists of numbers and floats are its inputs. Any other argument is static:
    another value compiles the function anew, as does another shape or a change to anything else
    that it reads. Variables that it assigns, such as weights, are updated.

    `device` is "cpu", "gpu", or "jax" for JAX's default device.
    """
    device = device_named(device)
    return partial(jit, device=device) if function is None else Jitted(function, device)


class Jitted:
    def __init__(
        self, function: Callable[..., Any], device: str, warn: bool = True, eager: bool = False
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function = function
        self._eager = eager
        self._device = device
        self._calls: dict[Hashable, list[CompiledCall]] = {}
        self._traces_before_warning = _MANY_TRACES if warn else -1

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return self._function.__qualname__

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        leaves: list[Any] = []
        structure = _flatten((arguments, named) if named else arguments, leaves)
        # Inside another trace this function is simply a part of it. And gradients can flow back
        # through an argument's history only if the function runs eagerly.
        if (
            self._eager
            or mode.trace is not None
            or any(isinstance(leaf, Tensor) for leaf in leaves)
        ):
            return self._call_directly(arguments, named)
        return self._compiled_for(structure, leaves, bool(named)).run(leaves)

    def _call_directly(self, arguments: Any, named: Any) -> Any:
        """With tensors for arguments, and with the history that they would have in a trace."""
        leaves: list[Any] = []
        with (
            switched("history", True if mode.trace is None else mode.history),
            switched("run_eagerly", self._eager or mode.run_eagerly),
        ):
            structure = _flatten((arguments, named), leaves)
            arguments, named = _unflatten(structure, map(_as_tensor, leaves))
            return self._function(*arguments, **named)

    def prepare(self, *arguments: Any) -> CompiledCall:
        """Compile for these arguments, and run nothing.

        For as long as the call `is_valid`, its `runner` maps a list of such arrays to the results'
        arrays, at a fraction of the cost of calling the function.
        """
        leaves: list[Any] = []
        return self._compiled_for(_flatten(arguments, leaves), leaves, False)

    def _compiled_for(self, structure: Any, leaves: list[Argument], named: bool) -> CompiledCall:
        key = structure, mode.recording, mode.training, *[(a.shape, a.dtype) for a in leaves]
        for call in self._calls.get(key, ()):
            if call.is_valid():
                return call
        with _garbage_collection_paused():
            return self._trace(key, structure, leaves, named)

    def _trace(
        self, key: Hashable, structure: Any, arrays: list[Argument], named: bool
    ) -> CompiledCall:
        self._traces_before_warning -= 1
        if self._traces_before_warning == 0:
            warnings.warn(
                f"{self._function.__name__} has been traced {_MANY_TRACES} times, which is slow. "
                "Something that it reads keeps changing: a shape, an integer argument or a global. "
                "Pass changing numbers as floats or tensors, or keep them in an nl.Variable.",
                stacklevel=3,
            )

        def record() -> tuple[Trace, Any, list[Any]]:
            trace = Trace()
            with switched("trace", trace):
                placeholders = [Tensor(trace.add_input(each.shape, each.dtype)) for each in arrays]
                arguments, keywords = _unflatten_arguments(structure, iter(placeholders), named)
                result = self._function(*arguments, **keywords)
            return trace, result, [self._function, arguments, keywords]

        random_state = global_random_state()
        trace, result, roots = record()
        guard = Guard(roots)
        if guard.unchecked:
            raise TracingError(
                f"The code reads a {type(guard.unchecked[0]).__name__}, whose changes compiled "
                "code cannot notice. Take what it needs out of that first, as numbers or arrays."
            )
        if guard.may_vary() or global_random_state() != random_state:
            # The first trace may differ for good reason, since it builds the layers.
            progress = guard.progress()
            if record()[0].constants() != record()[0].constants() or guard.progress() != progress:
                raise TracingError(_VARYING)
            guard = Guard(roots)
        if guard.may_read_files():
            with files_read() as files:  # not in the first trace, which may load first weights
                record()
            guard = Guard(roots, files)
        with switched("trace", trace):
            call = CompiledCall(backend_for(self._device), trace, arrays, result, guard)
        earlier = self._calls.pop(key, [])
        self._calls[key] = [call, *earlier[:3]]  # a changed value may well change back
        if len(self._calls) > _TRACES_KEPT:
            self._calls.pop(next(iter(self._calls)), None)
        return call


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Compiling makes many small objects, and each collection would walk the user's whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CompiledCall:
    """One trace as compiled code, with what it takes to tell that it still applies."""

    def __init__(
        self, backend: Backend, trace: Trace, arrays: list[Argument], result: Any, guard: Guard
    ) -> None:
        outputs: list[Tensor] = []
        self.structure = _flatten(result, outputs, results=True)
        self.differentiable = [output.requires_grad for output in outputs]
        self.gradients_before = [(v, g is not None) for v, g in trace.gradients_found.items()]
        self.gradients_after = []
        for variable, gradient in trace.gradients_left().items():
            self.gradients_after.append((variable, gradient is not None))
            if gradient is not None:
                variable.gradient_store().assign(gradient)
        self.runner = backend.load(trace.finish(outputs), trace.sources, arrays)
        self.variables = list(trace.inputs)
        self.trainable = list(map(_is_trainable, self.variables))
        self.guard = guard
        self.lock = threading.Lock()

    def is_valid(self) -> bool:
        for variable, had_gradient in self.gradients_before:
            if variable.has_gradient != had_gradient:
                return False
        return list(map(_is_trainable, self.variables)) == self.trainable and self.guard.holds()

    def run(self, arrays: list[Argument]) -> Any:
        with self.lock:
            results = self.runner(arrays)
        for variable, has_gradient in self.gradients_after:
            variable.has_gradient = has_gradient
        if self.structure is _LEAF:
            return _result(results[0], self.differentiable[0])
        return _unflatten(self.structure, map(_result, results, self.differentiable))


def _result(array: Array, differentiable: bool) -> Tensor:
    result = Tensor(array, copy=False)
    if differentiable:
        result.requires_grad = True
    if differentiable or mode.recording:
        result.origin = _NO_HISTORY
    return result


def _refuse_gradient(*_: Tensor) -> Tensor:
    raise TracingError(
        "A gradient reached the result of a function under @nl.jit, which keeps no history. Move "
        "backward() or nl.grad into that function, or remove @nl.jit from it. If the result is "
        "meant as a constant, write .detach()."
    )


_NO_HISTORY = Origin([_refuse_gradient], [DeadEnd(np.zeros((), FLOAT32), "")], {})


class _Static:
    """An argument that is no input. Numbers and text compare by value, others by identity."""

    def __init__(self, value: object) -> None:
        self.value = value
        by_value = isinstance(value, int | str | bytes | range | np.integer | np.dtype | MethodType)
        self.key = (type(value), value) if by_value else id(value)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self.key == other.key


class _WithCompanions(tuple[Companion, ...]):
    """Stands for a tensor in a tree structure, whose companions of these kinds follow as leaves."""


def _crossing(tensor: Tensor) -> list[Companion]:
    return [kind for kind in tensor.companions if kind.crosses_jit]


def _flatten(value: Any, leaves: list[Any], results: bool = False) -> Hashable:
    """Append a tree's tensors to `leaves`, and return its structure, which can be a cache key.

    Unlike `core/pytree.py`, this opens lists too and keeps static values. It runs in every call.
    """
    if type(value) is np.ndarray and not results:
        leaf = _as_leaf(value)
        if leaf is not value and leaf.dtype is FLOAT32 and value.dtype.kind in "iu":
            return _flatten(as_tensor(value), leaves)  # which marks the integers as rounded
        leaves.append(leaf)
    elif isinstance(value, Tensor) and value.companions and (kinds := _crossing(value)):
        tensors = value, *(value.companions[kind] for kind in kinds)
        leaves += [each.read() if results else _as_leaf(each) for each in tensors]
        return _WithCompanions(kinds)
    elif results and isinstance(value, Tensor):
        leaves.append(value.read())
    elif not results and _is_input(value):
        if not isinstance(value, Tensor | float):  # a list, say, which may hold tensors
            return _flatten(as_tensor(value), leaves)
        leaves.append(_as_leaf(value))
    elif type(value) is DeviceArray:
        leaves.append(value)
    elif isinstance(value, tuple | list):
        return type(value), None, tuple([_flatten(item, leaves, results) for item in value])
    elif type(value) is dict:
        return dict, tuple(value), tuple([_flatten(v, leaves, results) for v in value.values()])
    else:
        return _Static(value)
    return _LEAF


def _is_input(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not isinstance(value, Variable)
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], int | float | list | np.generic)
    return isinstance(value, float) or hasattr(value, "__array__")


def _as_leaf(value: Any) -> Array | Tensor:
    """The contiguous array of an input, or its tensor if that has a history or is traced."""
    if isinstance(value, Tensor):
        if mode.trace is not None or mode.history or (value.requires_grad and mode.recording):
            return value
        value = value.data if isinstance(value.data, np.ndarray) else value.numpy()
    array = value if type(value) is np.ndarray and value.dtype is FLOAT32 else as_array(value)
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def _as_tensor(leaf: Array | Tensor) -> Tensor:
    return leaf if isinstance(leaf, Tensor) else Tensor(leaf)


def _unflatten(structure: Any, tensors: Iterator[Tensor]) -> Any:
    """The inverse of `_flatten`: the tree with this structure and these leaves."""
    if structure is _LEAF:
        return next(tensors)
    if type(structure) is _WithCompanions:
        tensor = next(tensors)
        for companion in structure:
            companion.attach(tensor, next(tensors))
        return tensor
    if isinstance(structure, _Static):
        return structure.value
    kind, keys, children = structure
    items = [_unflatten(each, tensors) for each in children]
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def _unflatten_arguments(structure: Any, tensors: Iterator[Tensor], named: bool) -> tuple[Any, Any]:
    filled = _unflatten(structure, tensors)
    return filled if named else (filled, {})
