"""Batches of arrays, splitting, and readers for tables and time series."""
