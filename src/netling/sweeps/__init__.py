"""Hyperparameter search: one model for each combination, compared on one validation set."""

from netling.sweeps.entry import sweep
from netling.sweeps.result import Sweep, SweepInterrupted
from netling.sweeps.space import Between
from netling.sweeps.table import Table

__all__ = ["Between", "Sweep", "SweepInterrupted", "Table", "sweep"]
