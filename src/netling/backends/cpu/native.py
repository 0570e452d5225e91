"""From functions in LLVM IR to addresses that can be called."""

import os
import threading
import weakref
from collections.abc import Hashable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

import netling.core
from netling.backends.cpu import cache as disk
from netling.backends.cpu.codegen.dispatch import Definition
from netling.backends.cpu.llvm import machine, machine_code
from netling.backends.cpu.target import CpuTarget
from netling.hashing import fingerprint


class NativeFunction:
    """A compiled function. Its code stays loaded for as long as this object lives."""

    def __init__(self, engine: Any, name: str) -> None:
        self.engine = engine
        self.address: int = engine.get_function_address(name)


_loaded: weakref.WeakValueDictionary[Hashable, NativeFunction] = weakref.WeakValueDictionary()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation that is half done
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def load(
    definitions: Mapping[Definition, bool], target: CpuTarget
) -> dict[Definition, NativeFunction]:
    """Compiled code for each definition: from this process, from disk, or else newly made.

    Definitions that map to True are cold, and are compiled quickly instead of well, unless
    they are loaded already.
    """
    with _lock:
        functions, missing = {}, {}
        for definition, cold in definitions.items():
            function = _loaded.get((definition, False, target))
            if function := function or _loaded.get((definition, cold, target)):
                functions[definition] = function
            else:
                missing[definition] = cold
        if missing:
            names = {each: _name(each, cold, target) for each, cold in missing.items()}
            engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine(target))
            for code in _object_files(missing, names, target):
                engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            for definition, cold in missing.items():
                function = NativeFunction(engine, names[definition])
                functions[definition] = _loaded[definition, cold, target] = function
        return functions


def _name(definition: Definition, cold: bool, target: CpuTarget) -> str:
    """Of the function, and of its entry in the disk cache."""
    return "f" + fingerprint(_version(target), repr((definition, bool(cold))))[:40]


def _object_files(
    definitions: Mapping[Definition, bool], names: Mapping[Definition, str], target: CpuTarget
) -> list[bytes]:
    """Those on disk that hold any of the functions, and new ones for the rest."""
    objects: list[bytes] = []
    new = {}
    for definition, name in names.items():
        if not any(disk.defines(code, name) for code in objects):
            if code := disk.read(name):
                objects.append(code)
            else:
                new[definition] = definitions[definition]
    for code in machine_code(new, names, target) if new else []:
        disk.write([names[each] for each in new if disk.defines(code, names[each])], code)
        objects.append(code)
    return objects


@cache
def _version(target: CpuTarget) -> str:
    """Changes whenever the same definition could compile to other code."""
    folders = Path(__file__).parent, Path(netling.core.__file__).parent
    files = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return fingerprint(llvmlite.__version__, *target, *map(Path.read_bytes, files))
