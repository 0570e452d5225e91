"""netling through `fit`. As with Keras, one model is reset between fits."""

from jobs import LEARNING_RATE

import netling as nl
from contenders.layers import layers_for


def prepare(job, x, y, activation=None, loss=None, optimizer=None, device="cpu"):
    nl.seed(0)
    model = nl.Sequential(layers_for(job, nl, activation or job.activation))
    loss = loss or ("cross_entropy" if job.classifies else "mse")
    model.compile(optimizer(LEARNING_RATE) if optimizer else job.optimizer, loss)
    model.optimizer.learning_rate = LEARNING_RATE
    model.device = device
    start = model.get_weights()

    def fit():
        model.set_weights(start)
        for weight in model.weights:
            model.optimizer.forget(weight)
        run = model.fit(x, y, epochs=job.epochs, batch_size=job.batch_size, verbose=0)
        return run.history["loss"][-1]

    return fit
