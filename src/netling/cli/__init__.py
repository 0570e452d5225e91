"""The `netling` command: parse, call the library, print."""

from netling.cli import commands, playground, rl, sweep  # noqa: F401  (each adds its commands)
from netling.cli.app import main

__all__ = ["main"]
