"""Telling what went wrong in a run, and testing what fixes it."""

from netling.diagnosis.diagnosing import diagnose
from netling.diagnosis.findings import Finding, Findings
from netling.diagnosis.layers import LayerStatistics, layer_statistics
from netling.diagnosis.probes import References
from netling.diagnosis.trials import Repair, RepairTrial

__all__ = [
    "Finding",
    "Findings",
    "LayerStatistics",
    "References",
    "Repair",
    "RepairTrial",
    "diagnose",
    "layer_statistics",
]
