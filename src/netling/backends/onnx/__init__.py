"""From graphs to ONNX files. Importing this package loads `onnx`, so it is imported on use."""

from netling.errors import InputError, needs_extra

try:
    import onnx  # noqa: F401
except ImportError as error:
    raise InputError(needs_extra(f"Exporting needs the package onnx ({error})", "onnx")) from None

from netling.backends.onnx.builder import Builder, Value
from netling.backends.onnx.export import add_function, write

__all__ = ["Builder", "Value", "add_function", "write"]
