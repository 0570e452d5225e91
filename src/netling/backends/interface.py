"""What `jit` and `fit` need from a backend, and which backend serves which device."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

from netling.backends.arguments import INSTALL_FOR_GPU, Argument, Runner
from netling.core.dtypes import Array
from netling.core.graph import Graph
from netling.core.tracing import InputSource
from netling.errors import InputError, choose


class Backend(Protocol):
    def load(
        self, graph: Graph, sources: Sequence[InputSource], arguments: Sequence[Any]
    ) -> Runner:
        """Compile a graph into a function from arguments like these to its outputs.

        That function updates the variables among `sources`, and returns when it is done with the
        arguments. It serves one caller at a time.
        """

    def place(self, array: Array) -> Argument:
        """Prepare an argument for many calls. The array must not change while it is in use."""

    def capacity(self) -> float:
        """How many bytes of data may be placed at once."""


class CpuBackend:
    """Native code reads NumPy's arrays where they lie, so data needs no placing."""

    def load(
        self, graph: Graph, sources: Sequence[InputSource], arguments: Sequence[Array]
    ) -> Runner:
        from netling.backends.cpu.program import Executable  # LLVM loads on first use

        return Executable(graph, sources, arguments).run

    def place(self, array: Array) -> Array:
        return array

    def capacity(self) -> float:
        return math.inf


def device_named(name: object) -> str:
    """The usual spelling of a device's name. Raises unless this machine can run on it."""
    device = choose("device", name, {each: each for each in ("cpu", "gpu", "jax")})
    backend_for(device)
    return device


def backend_for(device: str) -> Backend:
    if device == "cpu":
        return CpuBackend()
    try:
        import jax  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"The device {device!r} needs JAX, which could not be imported ({error}). Install it "
            f"with {INSTALL_FOR_GPU}, or choose the device 'cpu'."
        ) from None
    from netling.backends.jax.backend import JaxBackend

    return JaxBackend(needs_gpu=device == "gpu")
