"""Telling what went wrong in a run, and testing what fixes it."""

from netling.diagnosis.findings import Finding, Findings
from netling.diagnosis.layers import LayerStatistics, layer_statistics
from netling.diagnosis.rules import diagnose

__all__ = ["Finding", "Findings", "LayerStatistics", "diagnose", "layer_statistics"]
