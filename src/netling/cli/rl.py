"""`netling rl`."""
