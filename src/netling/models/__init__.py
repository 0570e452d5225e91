"""The networks that netling builds by itself, and how each is trained."""
