"""Telling the user's code, which a guard follows name by name, from that of libraries."""

import gc
import sys
from functools import lru_cache
from inspect import unwrap
from types import FunctionType

# These give a class nothing that reads its attributes behind the user's back.
_PLAIN_BASES = {"netling", "abc", "typing", "types", "argparse", "enum"}


def is_library(module: str) -> bool:
    """Whether a module is installed code, whose globals do not change under the user."""
    package = module.partition(".")[0]
    if package == "netling" or package in sys.stdlib_module_names:
        return True
    return module != "__main__" and "-packages" in (
        getattr(sys.modules.get(module), "__file__", None) or ""
    )


def is_followed(module: str) -> bool:
    """Whether a module is the user's code. One that imports netling is, even if it is installed."""
    if not is_library(module):
        return True
    if module.partition(".")[0] == "netling" or module not in sys.modules:
        return False
    return id(sys.modules["netling"]) in map(id, list(vars(sys.modules[module]).values()))


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def is_installed(kind: type) -> bool:
    """Whether a class is a library's. Those of Cython itself name no real module."""
    module = kind.__module__
    return not isinstance(module, str) or module.startswith("_cython") or not is_followed(module)


def is_plain_base(kind: type) -> bool:
    return kind is object or package_of(kind) in _PLAIN_BASES or not is_installed(kind)


def known_to_libraries(kind: type) -> set[str]:
    """The attributes that the libraries' part of a class may read."""
    bases = [base for base in kind.__mro__ if is_installed(base)]
    return set().union(*map(_names_known_to, bases))


def hides_its_state(value: object) -> bool:
    """Whether it is a library's array or table, or an object of an extension module."""
    kind = type(value)
    libraries = {package_of(base) for base in kind.__mro__ if is_installed(base)}
    if not libraries - sys.stdlib_module_names - {"netling"}:
        return False
    return hasattr(kind, "__array__") or not (callable(value) or gc.is_tracked(value))


@lru_cache(256)
def _names_known_to(kind: type) -> frozenset[str]:
    """The attributes that a class defines, or that its own methods mention."""
    methods = [unwrap(each) for each in vars(kind).values() if isinstance(each, FunctionType)]
    return frozenset(vars(kind)).union(*(each.__code__.co_names for each in methods))
