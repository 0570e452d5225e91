"""Keras on JAX. One model is reset between fits, since a new one would compile again."""

import os

from jobs import LEARNING_RATE

from contenders.layers import layers_for

os.environ["KERAS_BACKEND"] = "jax"


def prepare(job, x, y):
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential(layers_for(job, keras.layers, job.activation))
    name = "adam" if job.optimizer == "radam" else job.optimizer  # Keras has none, so it does less
    optimizer = keras.optimizers.get(
        {"class_name": name, "config": {"learning_rate": LEARNING_RATE}}
    )
    classes = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, classes if job.classifies else "mse")
    model.optimizer.build(model.trainable_variables)
    variables = model.weights + model.optimizer.variables
    start = [variable.numpy() for variable in variables]

    def fit():
        for variable, value in zip(variables, start, strict=True):
            variable.assign(value)
        run = model.fit(x, y, batch_size=job.batch_size, epochs=job.epochs, verbose=0)
        return run.history["loss"][-1]

    return fit
