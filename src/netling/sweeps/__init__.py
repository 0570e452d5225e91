"""Training one model for each of many settings, and comparing them on the same rows."""

from netling.sweeps.entry import sweep
from netling.sweeps.result import Sweep, SweepInterrupted
from netling.sweeps.space import Between
from netling.sweeps.table import Table

__all__ = ["Between", "Sweep", "SweepInterrupted", "Table", "sweep"]
