"""Hand-written JAX with Optax: each epoch is one jitted `scan` over donated state.

With convolutions each step is jitted instead, since XLA runs them far slower inside a loop.
"""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jobs import LEARNING_RATE


def first_weights(job, random):
    """NumPy draws them: JAX would compile a program for each."""

    def layer(*shape):
        limit = (6 / sum(shape[-2:]) / np.prod(shape[:-2])) ** 0.5
        kernel = random.uniform(-limit, limit, shape).astype(np.float32)
        return kernel, np.zeros(shape[-1], np.float32)

    weights, channels = {"convolutions": [], "recurrent": []}, job.input_shape[-1]
    for filters, size, _ in job.convolutions:
        weights["convolutions"].append(layer(size, size, channels, filters))
        channels = filters
    if job.recurrent:
        width = {"lstm": 4, "gru": 3}[job.recurrent] * job.widths[0]
        weights["recurrent"] = [layer(channels, width), layer(job.widths[0], width)]
    weights["dense"] = [layer(*shape) for shape in pairwise(job.widths)]
    normalized = job.widths[1:-1] * job.batch_norm
    weights["norms"] = [(np.ones(n, np.float32), np.zeros(n, np.float32)) for n in normalized]
    return weights


def last_output(kind, weights, x):
    (kernel, bias), (recurrent, recurrent_bias) = weights

    def lstm(state, sums):
        write, keep, news, show = jnp.split(sums + state[0] @ recurrent, 4, -1)
        memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(news)
        return (jax.nn.sigmoid(show) * jnp.tanh(memory), memory), None

    def gru(state, sums):
        new, old = jnp.split(sums, 3, -1), jnp.split(state[0] @ recurrent + recurrent_bias, 3, -1)
        proposal = jnp.tanh(new[2] + jax.nn.sigmoid(new[1] + old[1]) * old[2])
        return (proposal + jax.nn.sigmoid(new[0] + old[0]) * (state[0] - proposal),), None

    start = (jnp.zeros((len(x), len(recurrent))),) * (2 if kind == "lstm" else 1)
    step = lstm if kind == "lstm" else gru
    return jax.lax.scan(step, start, x.swapaxes(0, 1) @ kernel + bias)[0][0]


def network(job, weights, x, key):
    """Batch norm keeps no moving averages here, which spares JAX a little work."""
    exact_gelu = partial(jax.nn.gelu, approximate=False)
    activation = exact_gelu if job.activation == "gelu" else getattr(jax.nn, job.activation)
    for (kernel, bias), (*_, padding) in zip(
        weights["convolutions"], job.convolutions, strict=True
    ):
        layouts, window = ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)
        x = jax.lax.conv_general_dilated(
            x, kernel, (1, 1), [(padding, padding)] * 2, None, None, layouts
        )
        x = activation(
            jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID") + bias
        )
    x = (
        last_output(job.recurrent, weights["recurrent"], x)
        if job.recurrent
        else x.reshape(len(x), -1)
    )
    for number, (kernel, bias) in enumerate(weights["dense"][:-1]):
        x = x @ kernel + bias
        if job.batch_norm:
            scale, shift = weights["norms"][number]
            x = (x - x.mean(0)) * jax.lax.rsqrt(x.var(0) + 1e-5) * scale + shift
        x = activation(x)
        if job.dropout:
            kept = jax.random.bernoulli(jax.random.fold_in(key, number), 1 - job.dropout, x.shape)
            x = jnp.where(kept, x / (1 - job.dropout), 0)
    return x @ weights["dense"][-1][0] + weights["dense"][-1][1]


def prepare(job, x, y):
    optimizer = getattr(optax, job.optimizer)(LEARNING_RATE)
    x, y = jax.device_put(x), jax.device_put(y)
    whole = job.rows - job.rows % job.batch_size

    def loss_of(weights, inputs, targets, key):
        outputs = network(job, weights, inputs, key)
        if job.classifies:
            return optax.softmax_cross_entropy_with_integer_labels(outputs, targets).mean()
        return ((outputs - targets) ** 2).mean()

    def step(x, y, state, rows):
        weights, moments, count = state
        key = jax.random.key(count, impl="rbg") if job.dropout else None
        loss, gradients = jax.value_and_grad(loss_of)(weights, x[rows], y[rows], key)
        updates, moments = optimizer.update(gradients, moments, weights)
        return (optax.apply_updates(weights, updates), moments, count + 1), loss * len(rows)

    @partial(jax.jit, donate_argnums=0)
    def scanned_epoch(state, x, y, order):
        batches = order[:whole].reshape(-1, job.batch_size)
        state, losses = jax.lax.scan(partial(step, x, y), state, batches)
        total = losses.sum()
        if whole < job.rows:
            state, loss = step(x, y, state, order[whole:])
            total += loss
        return state, total

    def stepped_epoch(state, x, y, order):
        losses = []
        for first in range(0, job.rows, job.batch_size):
            state, loss = one_step(x, y, state, order[first : first + job.batch_size])
            losses.append(loss)
        return state, np.sum(losses)

    def fit():
        random = np.random.default_rng(0)
        weights = first_weights(job, random)
        state = jax.device_put(weights), start(weights), np.int32(0)
        for _ in range(job.epochs):
            state, total = epoch(state, x, y, random.permutation(job.rows).astype(np.int32))
        return float(total) / job.rows

    start, one_step = jax.jit(optimizer.init), jax.jit(step, donate_argnums=2)
    epoch = stepped_epoch if job.convolutions else scanned_epoch
    return fit
