"""Telling what went wrong in a run, and testing what fixes it."""

from netling.diagnosis.findings import Finding, Findings
from netling.diagnosis.layers import LayerStatistics, layer_statistics
from netling.diagnosis.repairing import repair
from netling.diagnosis.rules import diagnose
from netling.diagnosis.trials import Repair, RepairTrial

__all__ = [
    "Finding",
    "Findings",
    "LayerStatistics",
    "Repair",
    "RepairTrial",
    "diagnose",
    "layer_statistics",
    "repair",
]
