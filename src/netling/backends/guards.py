"""Noticing when a trace has gone stale.

A trace bakes in every Python value that the traced code read: a global, a layer's setting, which
layers there are. A guard remembers all that the code can reach, and tells if any of it changed.
"""

from __future__ import annotations

import dis
import pickle
import random
import sys
from collections.abc import Callable, Iterable
from functools import partial
from operator import is_
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from netling.core.changes import changes
from netling.core.tensor import Tensor

_PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None), range})
_GLOBAL_LOADS = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"
_LARGEST_CONTAINER = 1024  # items; of longer ones, only so many are looked into
_LARGEST_ARRAY = 2**16  # elements; of larger ones, only so many are compared


class Watched:
    """A base class whose instances report each change of an attribute, except the `_unwatched`."""

    _unwatched: frozenset[str] = frozenset()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name not in self._unwatched:
            changes.note()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        changes.note()


class _Watch:
    """Values, and the functions that read them again."""

    def __init__(self) -> None:
        self.readers: list[Callable[[], Iterable[object]]] = []
        self.values: list[object] = []

    def read(self) -> list[object]:
        values: list[object] = []
        for reader in self.readers:
            values += reader()
        return values

    def holds(self) -> bool:
        new, old = self.read(), self.values
        return len(new) == len(old) and (all(map(is_, new, old)) or all(map(_same, new, old)))


class Guard:
    """Remembers the Python values that can be reached from `roots`, such as a traced function."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._stamp = changes.stamp
        # Changes to `Watched` objects move the stamp. Other values must be read in every call.
        self._versioned, self._unversioned = _Watch(), _Watch()
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._names: set[str] = set()  # every global and attribute that the code mentions
        self._seen: dict[int, object] = {}
        self._pending = list(roots)
        self.reaches_generator = False
        namespaces: list[tuple[Any, set[str]]] = []
        while self._pending:
            while self._pending:
                value = self._pending.pop()
                if type(value) not in _PLAIN and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    if (namespace := self._visit(value)) is not None:
                        namespaces.append((namespace, set()))
            for namespace, watched in namespaces:  # code found meanwhile may mention more names
                if names := [name for name in self._names - watched if name in namespace]:
                    watched.update(names)
                    self._watch(partial(map, namespace.get, names))
        for watch in self._versioned, self._unversioned:
            watch.values = watch.read()

    def _watch(self, reader: Callable[[], Iterable[object]], versioned: bool = False) -> None:
        (self._versioned if versioned else self._unversioned).readers.append(reader)
        self._pending += reader()

    def _visit(self, value: Any) -> Any:
        """Watch a value's parts. Returns its attributes if only the mentioned ones matter."""
        if isinstance(value, Tensor):
            return None  # immutable, or a variable and so an input of the trace
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.reaches_generator = True
        elif isinstance(value, np.ndarray):
            self._arrays.append((value, _sample(value)))
        elif isinstance(value, tuple | frozenset):
            self._pending += value
        elif isinstance(value, list | set):
            self._watch(
                value.__iter__ if len(value) <= _LARGEST_CONTAINER else lambda: [len(value)]
            )
        elif isinstance(value, dict):
            self._watch(value.values)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._pending += [value.__self__, getattr(value, "__func__", None)]
        elif isinstance(value, partial):
            self._pending += [value.func, value.args, value.keywords]
        elif isinstance(value, property | staticmethod | classmethod):
            self._pending.append(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, type):
            if not is_library(value.__module__):
                self._pending += [*value.__bases__, *filter(callable, vars(value).values())]
                return vars(value)
        elif isinstance(value, ModuleType):
            return None if is_library(value.__name__) else vars(value)
        elif isinstance(value, Watched):
            attributes = vars(value)
            names = [name for name in attributes if name not in value._unwatched]
            self._watch(partial(map, attributes.get, names), versioned=True)
            inherited = set(dir(type(value))) - value._unwatched  # such as a replaced `forward`
            self._watch(lambda: [len(inherited.intersection(attributes))], versioned=True)
            self._pending.append(type(value))
            return None if is_library(type(value).__module__) else _Absent(attributes)
        else:
            self._pending += [type(value), getattr(value, "__wrapped__", None)]
            return _Attributes(value)
        return None

    def _visit_function(self, function: FunctionType) -> None:
        cells = function.__closure__ or ()
        if cells:
            self._watch(lambda: map(content_of, cells))
        self._pending += [function.__defaults__, function.__kwdefaults__]
        if not is_library(function.__globals__.get("__name__", "")):
            self._names |= mentioned(function.__code__)
            present = list(_globals_of(function.__code__) & function.__globals__.keys())
            self._watch(partial(map, function.__globals__.get, present))

    def holds(self) -> bool:
        """Whether everything is as it was when the guard was made."""
        if (stamp := changes.stamp) != self._stamp:
            if not self._versioned.holds():
                return False
            self._stamp = stamp
        for array, sample in self._arrays:
            if _sample(array) != sample:
                return False
        return self._unversioned.holds()


def global_random_state() -> object:
    """A value that changes whenever `np.random` or `random` is drawn from."""
    return pickle.dumps(np.random.get_state(legacy=False)), random.getstate()


class _Attributes:
    """An object's own attributes as a mapping, whether they are in a dictionary or in slots."""

    def __init__(self, owner: object) -> None:
        self.names = {*getattr(owner, "__dict__", ()), *getattr(type(owner), "__slots__", ())}
        self.get = partial(lambda name: getattr(owner, name, None))

    def __contains__(self, name: str) -> bool:
        return name in self.names


class _Absent:
    """The attributes that an object lacks so far, and that would hide its class's if set."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self.attributes, self.get = attributes, attributes.get

    def __contains__(self, name: str) -> bool:
        return name not in self.attributes


def _same(new: object, old: object) -> bool:
    is_number = type(new) in _PLAIN or isinstance(new, np.generic)
    return new is old or (type(new) is type(old) and is_number and new == old)


def content_of(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _sample(array: np.ndarray) -> bytes:
    if array.size <= _LARGEST_ARRAY:
        return array.tobytes()
    return bytes(array.flat[:: array.size // _LARGEST_ARRAY | 1].tobytes())


def mentioned(code: CodeType) -> set[str]:
    """The names in some code. Strings count too, for the sake of `getattr`."""
    names = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    return names.union(*(mentioned(each) for each in code.co_consts if isinstance(each, CodeType)))


def _globals_of(code: CodeType) -> set[str]:
    """The globals that some code reads. `optimizer.step` does not read a loop's counter `step`."""
    loads = (each for each in dis.get_instructions(code) if each.opname in _GLOBAL_LOADS)
    inner = (_globals_of(each) for each in code.co_consts if isinstance(each, CodeType))
    names = {each.argval for each in loads}.union(*inner)
    return mentioned(code) if "globals" in names else names


def is_library(module: str) -> bool:
    """Whether a module is installed code, whose globals do not change under the user."""
    package = module.partition(".")[0]
    if package == "netling" or package in sys.stdlib_module_names:
        return True
    return module != "__main__" and "-packages" in (
        getattr(sys.modules.get(module), "__file__", None) or ""
    )
