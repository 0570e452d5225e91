"""Tensors, primitives, automatic differentiation and tracing, on NumPy alone."""

from netling.core import operators as _operators  # noqa: F401  (gives `Tensor` its operators)
