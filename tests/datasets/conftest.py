from running import netling  # noqa: F401
