"""Running graphs through JAX, on a GPU or wherever JAX runs."""
