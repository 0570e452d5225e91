"""A head holds all that depends on the kind of target. Each kind is one class in one file."""
