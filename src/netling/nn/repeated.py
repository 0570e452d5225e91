"""Compiling those parts of an eager training step that NumPy is slow at, once they keep recurring.

A recurrent layer or an optimizer's step is hundreds of small operations, and a convolution many
passes over large arrays. Only netling's own code is compiled this way, so a user's Python always
runs. Compiled code is kept under all that it depends on, so it is never out of date.
"""

from collections.abc import Callable, Collection, Hashable, Sequence, Set
from functools import wraps
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast
from weakref import finalize

from netling.backends.differentiable import TracedFunction, placeholder_for
from netling.backends.guards import Watched
from netling.core.dtypes import FLOAT64
from netling.core.graph import Node
from netling.core.mode import mode, switched
from netling.core.pytree import Tree, leaves, with_leaves
from netling.core.tensor import Companion, Tensor
from netling.core.tracing import Trace
from netling.core.variable import Variable, variable_behind
from netling.nn.layer import Layer
from netling.nn.logits import LOGITS
from netling.nn.moving_averages import DeferringTrace, Tracker
from netling.nn.probabilities import PROBABILITIES
from netling.provenance import is_built_in

Method = TypeVar("Method", bound=Callable[..., Any])
Code = TypeVar("Code")

EAGER_CALLS = 16  # of one kind, after which compiling is likely to pay
_MOST_KINDS = 16  # for one owner; each compiled one keeps memory for its intermediate results
_PLAIN = frozenset({bool, int, float, str, type(None)})
_NEVER_TRACED = "_initializer", "_regularizer", "_constraint", "schedule"  # ends of names
_FOR_LOSSES = frozenset({PROBABILITIES, *LOGITS.values()})  # companions that compiled code keeps


class NotCompilable(Exception):
    """The call involves the user's code, or something that compiled code would lose."""


class Parts(NamedTuple):
    variables: list[Variable]
    layers: list[Layer]


class Calls:
    """How often each kind of call came to a layer, loss or optimizer, and the code for some."""

    def __init__(self) -> None:
        self.counts: dict[Hashable, int] = {}
        self.compiled: dict[Hashable, Any] = {}

    def count(self, kind: Hashable, times: int = 1) -> None:
        if kind not in self.counts and len(self.counts) == _MOST_KINDS:
            self.counts, self.compiled = {}, {}
        self.counts[kind] = self.counts.get(kind, 0) + times

    def code_for(self, kind: Hashable, make: Callable[[], Code]) -> Code | None:
        """What `make` gave for this kind or now gives, or None while the kind is rare."""
        code: Code | None = self.compiled.get(kind)
        if code is None and self.counts.get(kind, 0) >= EAGER_CALLS:
            code = self.compiled[kind] = make()
        return code


# By `id`, since variables compare by their elements. A copy of an owner starts without any.
_calls: dict[int, Calls] = {}


def calls_to(owner: object) -> Calls:
    if (calls := _calls.get(id(owner))) is None:
        calls = _calls.setdefault(id(owner), Calls())
        finalize(owner, _calls.pop, id(owner), None).atexit = False
    return calls


def may_compile() -> bool:
    return mode.trace is None and not mode.run_eagerly


def settings_of(owner: Watched, parts: Parts, names: Collection[str] | None = None) -> Hashable:
    """A value that differs whenever the owner would compute something else.

    The variables and layers within it are added to `parts`.
    """
    if not is_built_in(type(owner)):
        raise NotCompilable
    settings: list[Hashable] = [type(owner)]
    attributes = vars(owner) if names is None else {name: getattr(owner, name) for name in names}
    for name, value in attributes.items():
        if type(value) in _PLAIN:
            settings += name, value
        elif not (name[0] == "_" or name in owner._unwatched or name.endswith(_NEVER_TRACED)):
            settings += name, _kind_of_attribute(value, parts)
    return tuple(settings)


def _kind_of_attribute(value: Any, parts: Parts) -> Hashable:
    if isinstance(value, Variable):
        parts.variables.append(value)
        return id(value), kind_of_argument(value), value.requires_grad
    if isinstance(value, Layer):
        if not value._only_computes or value._regularizers or value._constraints:
            raise NotCompilable
        parts.layers.append(value)
        return settings_of(value, parts)
    if type(value) is tuple or type(value) is list:
        return tuple([_kind_of_attribute(each, parts) for each in value])
    if type(value) is FunctionType and is_built_in(value) and "<" not in value.__qualname__:
        return value  # a closure might hold the user's function
    if isinstance(value, Tensor):  # a trace would take in its values
        raise NotCompilable
    return kind_of_argument(value)


def kind_of_argument(argument: Any, companions: Set[Companion] = frozenset()) -> Hashable:
    """All that a trace depends on. A tensor may have no companions but these."""
    if isinstance(argument, Tensor):
        if argument.companions.keys() <= companions and argument.data.dtype != FLOAT64:
            return argument.data.shape, argument.data.dtype, *argument.companions
    elif type(argument) is tuple:
        return tuple([kind_of_argument(each, companions) for each in argument])
    elif type(argument) in _PLAIN:
        return cast(Hashable, argument)
    raise NotCompilable


def compiled_when_repeated(method: Method) -> Method:
    """For a layer's method that only computes, from tensors and the layer's public attributes."""

    @wraps(method)
    def call(layer: Layer, *arguments: Any, **named: Any) -> Any:
        if not (mode.recording and may_compile()):
            return method(layer, *arguments, **named)
        return _call(method, layer, (arguments, named), layer._forward_reads, layer, frozenset())

    return cast(Method, call)


def compiled_after_its_input(method: Method) -> Method:
    """For a loss's method. Its calls are counted for a weight that its first tensor depends on.

    Models share a loss, so a count of its own would make one run's last digits depend on another.
    """

    @wraps(method)
    def call(loss: Watched, first: Tensor, *others: Any) -> Any:
        if mode.recording and may_compile() and (weight := variable_behind(first)) is not None:
            return _call(method, loss, ((first, *others), {}), None, weight, _FOR_LOSSES)
        return method(loss, first, *others)

    return cast(Method, call)


def _call(
    method: Callable[..., Any],
    owner: Watched,
    given: tuple[tuple[Any, ...], dict[str, Any]],
    attributes: Collection[str] | None,
    counted_for: object,
    companions: Set[Companion],
) -> Any:
    (arguments, named), parts = given, Parts([], [])
    tensors = _tensors_in(given)
    try:
        inputs = kind_of_argument((*arguments, *named.items()), companions)
        kind = method, inputs, settings_of(owner, parts, attributes), mode.training, mode.generator
    except NotCompilable:
        kind = None
    if kind is None or not any(each.requires_grad for each in parts.variables + tensors):
        return method(owner, *arguments, **named)
    calls = calls_to(counted_for)
    if compiled := calls.code_for(kind, lambda: _CompiledMethod(method, owner, given, parts)):
        return compiled(tensors, parts)
    result = method(owner, *arguments, **named)
    if all(each.companions.keys() <= _FOR_LOSSES for each in leaves(result)):  # so no mask
        calls.count(kind)
    return result


def _tensors_in(tree: Tree) -> list[Tensor]:
    """Each is followed by its companions."""
    tensors = [each for each in leaves(tree) if isinstance(each, Tensor)]
    return [each.read() for x in tensors for each in (x, *x.companions.values())]


def _placeholder_with_companions(trace: Trace, like: Tensor) -> Tensor:
    placeholder = placeholder_for(trace, like)
    for kind, companion in like.companions.items():
        kind.attach(placeholder, placeholder_for(trace, companion))
    return placeholder


class _CompiledMethod:
    """The variables that it reads are further inputs.

    Those that it assigns are further outputs, as are the statistics for moving averages.
    """

    def __init__(
        self, method: Callable[..., Any], owner: Watched, given: Tree, parts: Parts
    ) -> None:
        trace = DeferringTrace()
        traced = [
            _placeholder_with_companions(trace, x) if isinstance(x, Tensor) else x
            for x in leaves(given)
        ]
        arguments, named = with_leaves(given, traced)
        with switched("trace", trace):
            self._structure = method(owner, *arguments, **named)
        self._row_shapes = [each.output_row_shape for each in parts.layers]
        inputs = _tensors_in(tuple(traced))
        self._read, self._assigned = list(trace.inputs), []
        for variable, node in trace.inputs.items():
            if (value := trace.values[variable]).data is not node:  # the state of random numbers
                self._assigned.append(variable)
                value = Tensor(node)
            inputs.append(value)
        self._averagings = [averaging for averaging, _ in trace.deferred]
        outputs = [trace.values[each] for each in self._assigned]
        outputs += [each for _, statistics in trace.deferred for each in statistics]
        self._companions = [
            {kind: value for kind, value in each.companions.items() if kind in _FOR_LOSSES}
            for each in leaves(self._structure)
        ]
        for result, companions in zip(leaves(self._structure), self._companions, strict=True):
            outputs += [result, *filter(_is_traced, companions.values())]
        self._function = TracedFunction(trace, inputs, outputs)

    def __call__(self, tensors: Sequence[Tensor], parts: Parts) -> Tree:
        for layer, shape in zip(parts.layers, self._row_shapes, strict=True):
            vars(layer)["output_row_shape"] = shape
        values = {variable: variable.read() for variable in self._read}
        trackers = [Tracker(each, values) for each in self._averagings]
        results = iter(self._function(*tensors, *values.values()))
        for variable in self._assigned:
            variable.assign(next(results))
        for tracker, averaging in zip(trackers, self._averagings, strict=True):
            tracker.finish([next(results) for _ in averaging.averages])
        returned = []
        for companions in self._companions:
            returned.append(next(results))
            for kind, value in companions.items():
                kind.attach(returned[-1], next(results) if _is_traced(value) else value)
        return with_leaves(self._structure, returned)


def _is_traced(tensor: Tensor) -> bool:
    return isinstance(tensor.data, Node)
