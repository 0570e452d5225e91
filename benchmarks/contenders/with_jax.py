"""Hand-written JAX with Optax: each epoch is one jitted `scan` over donated state.

With convolutions on a CPU each step is jitted instead: XLA runs them far slower inside a loop.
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

    def norm(width):
        return np.ones(width, np.float32), np.zeros(width, np.float32)

    weights, channels = {"convolutions": [], "recurrent": []}, job.input_shape[-1]
    for number, (filters, size, _) in enumerate(job.convolutions):
        shapes = [(size, size, channels, filters)]
        if job.is_separable(number):
            shapes = [(size, size, 1, channels), (1, 1, channels, filters)]
        weights["convolutions"].append([(*layer(*each), norm(each[-1])) for each in shapes])
        channels = filters
    width = job.widths[0]
    if job.vocabulary:
        shapes = (job.vocabulary, width), (job.shape[0], width)
        weights["tokens"] = [random.uniform(-0.05, 0.05, n).astype(np.float32) for n in shapes]
        shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
        weights["blocks"] = [
            [*(layer(*each) for each in shapes), norm(width), norm(width)]
            for _ in range(job.blocks)
        ]
        weights["last_norm"] = norm(width)
    if job.recurrent:
        width = {"lstm": 4, "gru": 3}[job.recurrent] * job.widths[0]
        weights["recurrent"] = [layer(channels, width), layer(job.widths[0], width)]
    weights["dense"] = [layer(*shape) for shape in pairwise(job.widths)]
    normalized = job.widths[1:-1] * job.batch_norm
    weights["norms"] = [norm(width) for width in normalized]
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


def standardized(x, axes, scale, shift):
    variance = x.var(axes, keepdims=True)
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(variance + 1e-5) * scale + shift


def convolved(x, kernel, padding):
    """A depthwise one is a sum of slices, since XLA is slow at grouped convolutions."""
    size = len(kernel)
    padding = [(padding, padding) if size > 1 else (0, 0)] * 2
    if kernel.shape[2] == x.shape[3]:
        layouts = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, None, None, layouts)
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    taps = np.ndindex(size, size)
    return sum(x[:, i : i + height, j : j + width] * kernel[i, j, 0] for i, j in taps)


def transformer(job, weights, x):
    def dense(x, layer):
        return x @ layer[0] + layer[1]

    x = x + weights["tokens"][1]
    for inputs, output, hidden, last, first_norm, second_norm in weights["blocks"]:
        parts = dense(standardized(x, -1, *first_norm), inputs)
        parts = jnp.split(parts.reshape(*x.shape[:2], 3 * job.heads, -1), 3, 2)
        x += dense(jax.nn.dot_product_attention(*parts, is_causal=True).reshape(x.shape), output)
        x += dense(jax.nn.gelu(dense(standardized(x, -1, *second_norm), hidden), False), last)
    return standardized(x, -1, *weights["last_norm"])


def network(job, weights, x, key):
    """Batch norm keeps no moving averages here, which spares JAX a little work."""
    exact_gelu = partial(jax.nn.gelu, approximate=False)
    activation = exact_gelu if job.activation == "gelu" else getattr(jax.nn, job.activation)
    for layers, (*_, padding) in zip(weights["convolutions"], job.convolutions, strict=True):
        for number, (kernel, bias, norm) in enumerate(layers, 1):
            x = convolved(x, kernel, padding)
            if job.batch_norm:
                x, bias = standardized(x + bias, (0, 1, 2), *norm), 0
            if number == len(layers):
                window = 1, 2, 2, 1
                x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
            x = activation(x + bias)
    if job.vocabulary:
        x = weights["tokens"][0][x]
        x = transformer(job, weights, x) if job.blocks else x.mean(1)
    elif job.recurrent:
        x = last_output(job.recurrent, weights["recurrent"], x)
    else:
        x = x.reshape(len(x), -1)
    for number, (kernel, bias) in enumerate(weights["dense"][:-1]):
        x = x @ kernel + bias
        if job.batch_norm:
            x = standardized(x, 0, *weights["norms"][number])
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
    is_stepped = job.convolutions and jax.default_backend() == "cpu"
    epoch = stepped_epoch if is_stepped else scanned_epoch
    return fit
