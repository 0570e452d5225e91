"""Telling what went wrong in a run, and testing what fixes it."""

from netling.diagnosis.diagnosing import diagnose
from netling.diagnosis.facts import LayerStatistics, RunFacts
from netling.diagnosis.findings import Finding, Findings
from netling.diagnosis.trials import Repair

__all__ = ["Finding", "Findings", "LayerStatistics", "Repair", "RunFacts", "diagnose"]
