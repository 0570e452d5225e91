"""`netling sweep`."""
