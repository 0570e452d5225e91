"""`netling playground`."""
