"""What `jit` and `fit` need from a backend, and which backend serves which device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from netling.core.dtypes import Array, DType, Shape
from netling.core.graph import Graph, Node
from netling.core.variable import Variable
from netling.errors import InputError, choose

INSTALL_FOR_GPU = 'pip install ".[gpu]" in the clone'


@dataclass(frozen=True, eq=False)
class Resident:
    """An array that is on a device already. A function compiled for that device takes it as is."""

    value: Any
    shape: Shape
    dtype: DType


Argument: TypeAlias = Array | Resident
Source: TypeAlias = Variable | Array | Node | None  # of a graph's input; None for an argument
Runner: TypeAlias = Callable[[Sequence[Any]], list[Array]]


class Backend(Protocol):
    def load(self, graph: Graph, sources: Sequence[Source], arguments: Sequence[Any]) -> Runner:
        """Compile a graph into a function from arguments like these to its outputs.

        That function updates the variables among `sources`, and returns when it is done with the
        arguments. It serves one caller at a time.
        """

    def place(self, array: Array) -> Argument:
        """Prepare an argument for many calls. The array must not change while it is in use."""

    def capacity(self) -> float:
        """How many bytes of data may be placed at once."""


def device_named(name: object) -> str:
    """The usual spelling of a device's name. Raises unless this machine can run on it."""
    device = choose("device", name, {each: each for each in ("cpu", "gpu", "jax")})
    backend_for(device)
    return device


def backend_for(device: str) -> Backend:
    if device == "cpu":
        from netling.backends.cpu.backend import CpuBackend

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
