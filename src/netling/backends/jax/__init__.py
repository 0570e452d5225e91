"""Running graphs through JAX, on a GPU or wherever JAX runs.

`lowering` turns a graph into a JAX function, with the help of `counters`. `backend` compiles that
and keeps the variables on the device.
"""
