"""What all of Keras's objects share: automatic names, `get_config`, and lookup by name.

Only classes and functions that were defined here, registered or passed in can be looked up, so a
configuration can never run other code.
"""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Self, TypeVar

import numpy as np

from netling.core.tensor import Tensor
from netling.errors import choose
from netling.keras.support import refuse, unsupported
from netling.nn.layer import Layer
from netling.provenance import is_built_in

Named = TypeVar("Named", bound=Callable[..., Any])
Config = dict[str, Any]

VERSION = "3.16.0"  # of the Keras whose interface this is
BUILT_IN: dict[str, dict[str, Any]] = {}  # by Keras's module, such as "layers", and then by name
REGISTERED: dict[str, Any] = {}  # the user's own classes and functions
_scope: ContextVar[Mapping[str, Any] | None] = ContextVar("custom_objects", default=None)
_shared: ContextVar[dict[int, Any] | None] = ContextVar("shared_objects", default=None)
_name_counts: Counter[str] = Counter()


def snake_case(name: str) -> str:
    """As Keras does it: `Conv2DTranspose` becomes `conv2d_transpose`, and `ReLU` `re_lu`."""
    name = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W", "", name))
    return re.sub("([a-z])([A-Z])", r"\1_\2", name).lower()


def automatic_name(kind: str, counts: Counter[str] = _name_counts) -> str:
    """`dense`, then `dense_1`, and so on."""
    name = snake_case(kind)
    count = counts[name]
    counts[name] += 1
    return f"{name}_{count}" if count else name


def restart_names() -> None:
    _name_counts.clear()


def _module_of(value: Any) -> str:
    return str(value.__module__).split(".")[2]


def built_in(function: Named) -> Named:
    """Make a function of the face known by its name, as its classes are."""
    # The first keeps a name. Diagnosis derives namesakes of the layers, to observe them.
    BUILT_IN.setdefault(_module_of(function), {}).setdefault(function.__name__, function)
    return function


@cache
def parameters_of(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of a method's parameters, without `self`, `*args` and `**kwargs`."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return tuple(p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))


class Configurable:
    """An object that `from_config(get_config())` makes again."""

    _constructor: "partial[Self]"  # with the arguments that the object was made from

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if is_built_in(cls) and cls.__name__[0] != "_":
            built_in(cls)

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        made = super().__new__(cls)
        if not is_built_in(cls):
            vars(made)["_constructor"] = partial(cls, *arguments, **named)
        return made

    def get_config(self) -> Config:
        """The constructor's arguments, in a form that JSON can hold."""
        kind = type(self)
        if not is_built_in(kind) and is_built_in(kind.get_config):  # the user has written none
            given = dict(zip(parameters_of(kind.__init__), self._constructor.args, strict=False))
            return dict(serialize(given | self._constructor.keywords))
        return {name: _in_config(self._setting(name)) for name in self._setting_names()}

    def _setting_names(self) -> list[str]:
        """The parameters of the nearest built-in constructor."""
        base: Any = next(each for each in type(self).__mro__ if is_built_in(each))
        return [] if base.__init__ is object.__init__ else list(parameters_of(base.__init__))

    def _setting(self, name: str) -> Any:
        return getattr(self, name)

    @classmethod
    def from_config(cls, config: Config) -> Self:
        settings = {name: deserialize(value) for name, value in config.items()}
        if is_built_in(cls) and not inspect.getfullargspec(cls.__init__).varkw:
            others = settings.keys() - {*parameters_of(cls.__init__)}
            refuse(cls.__name__, {name: settings.pop(name) for name in others})
        return cls(**settings)


def _in_config(value: Any) -> Any:
    is_named = inspect.isfunction(value) and is_built_in(value)
    return value.__name__ if is_named else serialize(value)


class _Described(dict[str, Any]):
    """A configuration that knows its class or function, until it is written to a file."""

    def __init__(self, source: Any, module: str | None, class_name: str, config: Any) -> None:
        is_known = is_built_in(source) and class_name != "function"
        name = None if is_known else registered_name(source)
        super().__init__(module=module, class_name=class_name, config=config, registered_name=name)
        self.source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def serialize(value: Any) -> Any:
    """An object as Keras writes it into a configuration."""
    if isinstance(value, _Described):
        return value
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(serialize, value))
    if isinstance(value, dict):
        return {key: serialize(each) for key, each in value.items()}
    if inspect.isfunction(value):
        if registered_name(value) == "<lambda>" and _shared.get() is not None:
            return {"class_name": "__lambda__", "config": {"value": None}}  # Keras saves its code
        home = f"keras.{_module_of(value)}" if is_built_in(value) else "builtins"
        return _Described(value, home, "function", registered_name(value))
    if not hasattr(value, "get_config"):
        return value
    kind = type(value)
    module = f"keras.{_module_of(kind)}" if is_built_in(kind) else None
    if module and kind.__module__.endswith("schedules"):
        module += ".schedules"
    elif module and saved_class_name(value) == "Functional":
        module = "keras.src.models.functional"
    described = _Described(kind, module, saved_class_name(value), serialize(value.get_config()))
    if hasattr(value, "get_build_config") and (built := value.get_build_config()):
        described["build_config"] = serialize(built)
    if isinstance(value, Layer) and (shared := _shared.get()) is not None:
        described["shared_object_id"] = shared.setdefault(id(value), len(shared) + 1)
    return described


def saved_class_name(value: Any) -> str:
    """Keras has a class of its own for `Model(inputs, outputs)`."""
    is_functional = is_built_in(type(value)) and getattr(value, "_graph", None) is not None
    return "Functional" if is_functional else type(value).__name__


@contextmanager
def sharing() -> Iterator[None]:
    """While a whole model is saved or loaded, a layer that occurs twice stays one layer."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """The object that `serialize` described, here or in Keras."""
    if custom_objects:
        with custom_object_scope(custom_objects):
            return deserialize(config)
    if isinstance(config, list | tuple):
        return (list if isinstance(config, list) else tuple)(map(deserialize, config))
    if not isinstance(config, dict):
        return config
    if not {"class_name", "config"} <= config.keys():
        return {key: deserialize(each) for key, each in config.items()}
    name, settings = config["class_name"], config["config"]
    source = getattr(config, "source", None)
    match name:
        case "__tuple__":
            return tuple(deserialize(settings["value"] if isinstance(settings, dict) else settings))
        case "__numpy__" | "__tensor__":
            if np.dtype(settings["dtype"]).kind not in "fiub":
                raise unsupported(f"arrays of type {settings['dtype']!r:.40} in a configuration")
            return np.array(settings["value"], settings["dtype"])
        case "DTypePolicy" | "FloatDTypePolicy":
            return settings["name"]
        case "__lambda__":
            raise unsupported(
                "loading a lambda, which would run code from the file",
                "Build the model in your program and call its load_weights. Or save it with a "
                "named function, and pass that in custom_objects.",
            )
        case "function":
            return source or _look_up([settings], config.get("module"))
    kind = source or _look_up([config.get("registered_name"), name], config.get("module"))
    shared, key = _shared.get(), config.get("shared_object_id")
    if shared is None or key is None:
        return kind.from_config(dict(settings))
    if key not in shared:
        shared[key] = kind.from_config(dict(settings))
    return shared[key]


def _look_up(names: list[Any], module: str | None) -> Any:
    parts = str(module).split(".")
    tables = [custom_objects(), *(BUILT_IN[part] for part in parts if part in BUILT_IN)]
    if parts[0] in ("keras", "tf_keras", "None"):
        tables += BUILT_IN.values()
    for table in tables:
        for name in names:
            if name in table:
                return table[name]
    raise unsupported(
        repr(names[-1]), f"If it is your own, pass custom_objects={{{names[-1]!r}: ...}}."
    )


def find(module: str, identifier: Any, **aliases: Any) -> Any:
    """What `keras.MODULE.get` returns for a name, a configuration, a class or the object itself."""
    if isinstance(identifier, dict):
        return deserialize({"module": f"keras.{module}"} | identifier)
    if isinstance(identifier, str):
        known = BUILT_IN[module] | aliases
        what = module.removesuffix("es" if module == "losses" else "s")
        exact = custom_objects().get(identifier) or known.get(identifier)
        identifier = exact or choose(what, identifier, known)
    return identifier() if isinstance(identifier, type) else identifier


def custom_objects() -> dict[str, Any]:
    """The user's classes and functions that may be looked up now."""
    return {**REGISTERED, **(_scope.get() or {})}


@contextmanager
def custom_object_scope(objects: Mapping[str, Any] | None) -> Iterator[None]:
    """Inside the block, these classes and functions can be looked up by their keys."""
    token = _scope.set({**(_scope.get() or {}), **(objects or {})})
    try:
        yield
    finally:
        _scope.reset(token)


def registered_name(value: Any) -> str:
    return next((name for name, each in REGISTERED.items() if each is value), value.__name__)


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[Named], Named]:
    """A decorator that lets a saved model name a class or function of the user's."""

    def register(value: Named) -> Named:
        REGISTERED[f"{package}>{name or value.__name__}"] = value
        return value

    return register
