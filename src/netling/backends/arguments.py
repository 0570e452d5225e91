"""What is passed to a backend, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from netling.core.dtypes import Array, DType, Shape

INSTALL_FOR_GPU = 'pip install ".[gpu]" in the clone'


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """An array that is on a device already. A function compiled for that device takes it as is."""

    value: Any
    shape: Shape
    dtype: DType


Argument: TypeAlias = Array | DeviceArray
Runner: TypeAlias = Callable[[Sequence[Any]], list[Array]]  # a compiled graph
