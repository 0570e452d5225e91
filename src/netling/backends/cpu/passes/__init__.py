"""Passes over the graph, before any kernel is chosen: `simplify`, `fusion` and `density`."""
