"""Compiled calls that cost less than a step of the quickest Gymnasium environment."""

from collections.abc import Callable
from typing import Any

from netling.backends.interface import Runner
from netling.backends.jit import CompiledCall, Jitted, _outline
from netling.core.dtypes import Array


class Program(Jitted):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, "cpu", warn=False)
        self._call: CompiledCall | None = None

    def prepare(self, *arrays: Array) -> Runner:
        """A function from a list of arrays like these to the list of results, with no checks."""
        if self._call is None or not self._call.is_valid():
            self._call = self._trace(None, _outline(arrays, []), list(arrays), False)
        return self._call.runner
