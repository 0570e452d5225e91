"""Reading a table as one or more time series."""
