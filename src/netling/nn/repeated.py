"""Compiling those parts of an eager training step that NumPy is slow at, once they keep recurring.

A recurrent layer or an optimizer's step is hundreds of small operations, and a convolution many
passes over large arrays. Only netling's own code is compiled this way, so a user's Python always
runs. Compiled code is kept under all that it depends on, so it is never out of date.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from types import FunctionType
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from netling.backends.differentiable import TracedFunction, placeholder_for
from netling.backends.guards import Watched
from netling.core.dtypes import FLOAT64
from netling.core.mode import is_training, mode, switched
from netling.core.pytree import Tree, leaves, with_leaves
from netling.core.tensor import Tensor
from netling.core.tracing import Trace
from netling.core.variable import Variable
from netling.nn.layer import Layer
from netling.provenance import is_built_in

Method = TypeVar("Method", bound=Callable[..., Any])

EAGER_CALLS = 16  # of one kind, after which compiling is likely to pay
_MOST_KINDS = 16  # for one owner; each compiled one keeps memory for its intermediate results
_PLAIN = frozenset({bool, int, float, str, type(None)})
_NEVER_TRACED = "_initializer", "_regularizer", "_constraint", "schedule"  # ends of names


class NotCompilable(Exception):
    """The call involves the user's code, or something that compiled code would lose."""


class Calls:
    """How often each kind of call came to a layer or an optimizer, and the code for some."""

    def __init__(self) -> None:
        self.counts: dict[Hashable, int] = {}
        self.compiled: dict[Hashable, Any] = {}

    def count(self, kind: Hashable, times: int = 1) -> None:
        if kind not in self.counts and len(self.counts) == _MOST_KINDS:
            self.counts, self.compiled = {}, {}
        self.counts[kind] = self.counts.get(kind, 0) + times

    def code_for(self, kind: Hashable, make: Callable[[], Any]) -> Any:
        """What `make` gave or now gives, or None while this kind is rare."""
        code = self.compiled.get(kind)
        if code is None and self.counts.get(kind, 0) >= EAGER_CALLS:
            code = self.compiled[kind] = make()
        return code


_calls: WeakKeyDictionary[Watched, Calls] = WeakKeyDictionary()  # so a copy starts without any


def calls_to(owner: Watched) -> Calls:
    return _calls.get(owner) or _calls.setdefault(owner, Calls())


def may_compile() -> bool:
    return mode.trace is None and not mode.run_eagerly


def settings_of(owner: Watched, variables: list[Variable]) -> Hashable:
    """A value that differs whenever the owner would compute something else.

    The variables within it are added to the list.
    """
    if not is_built_in(type(owner)):
        raise NotCompilable
    settings: list[Hashable] = [type(owner)]
    for name, value in vars(owner).items():
        if type(value) in _PLAIN:
            settings += name, value
        elif not (name[0] == "_" or name in owner._unwatched or name.endswith(_NEVER_TRACED)):
            settings += name, kind_of(value, variables)
    return tuple(settings)


def kind_of(value: Any, variables: list[Variable] | None = None) -> Hashable:
    """All that a trace depends on of an argument, or with `variables` of an attribute."""
    if type(value) in _PLAIN:
        return cast(Hashable, value)
    if isinstance(value, Tensor):
        if value.companions or value.data.dtype == FLOAT64:
            raise NotCompilable
        if variables is not None and isinstance(value, Variable):
            variables.append(value)
            return id(value), value.data.shape, value.requires_grad
        return value.data.shape, value.data.dtype
    if type(value) is tuple:
        return tuple([kind_of(each, variables) for each in value])
    if variables is not None and isinstance(value, Layer):
        if value._regularizers or value._constraints:  # which each call of it applies
            raise NotCompilable
        return settings_of(value, variables)
    if type(value) is FunctionType and is_built_in(value) and "<" not in value.__qualname__:
        return value  # a closure might hold the user's function
    raise NotCompilable


def compiled_when_repeated(method: Method) -> Method:
    """For a layer's method that only computes, from tensors and the layer's public attributes."""

    @wraps(method)
    def call(layer: Layer, *arguments: Any, **named: Any) -> Any:
        if not (mode.recording and may_compile()):
            return method(layer, *arguments, **named)
        given = arguments, named
        tensors = [each.read() for each in leaves(given) if isinstance(each, Tensor)]
        weights: list[Variable] = []
        try:
            inputs = kind_of((arguments, tuple(named.items())))
            kind = method, inputs, settings_of(layer, weights), is_training(), mode.generator
        except NotCompilable:
            kind = None
        if kind is None or not any(each.requires_grad for each in tensors + weights):
            return method(layer, *arguments, **named)
        calls = calls_to(layer)
        if compiled := calls.code_for(kind, lambda: _CompiledMethod(method, layer, given)):
            return compiled(tensors)
        result = method(layer, *arguments, **named)
        if not any(each.companions for each in leaves(result)):  # such as logits, or a mask
            calls.count(kind)
        return result

    return cast(Method, call)


class _CompiledMethod:
    """The variables that it reads are further inputs, and those that it assigns further outputs."""

    def __init__(self, method: Callable[..., Any], layer: Layer, given: Tree) -> None:
        trace = Trace()
        traced = [placeholder_for(trace, x) if isinstance(x, Tensor) else x for x in leaves(given)]
        arguments, named = with_leaves(given, traced)
        with switched("trace", trace):
            self._structure = method(layer, *arguments, **named)
        inputs = [each for each in traced if isinstance(each, Tensor)]
        self._read, self._assigned = list(trace.inputs), []
        for variable, node in trace.inputs.items():
            if (value := trace.values[variable]).data is not node:  # the state of random numbers
                self._assigned.append(variable)
                value = Tensor(node)
            inputs.append(value)
        outputs = [trace.values[each] for each in self._assigned] + leaves(self._structure)
        self._function = TracedFunction(trace, inputs, outputs)

    def __call__(self, tensors: Sequence[Tensor]) -> Tree:
        results = iter(self._function(*tensors, *[each.read() for each in self._read]))
        for variable in self._assigned:
            variable.assign(next(results))
        return with_leaves(self._structure, results)
