"""Random programs over awkward shapes, to run both eagerly and compiled."""

import numpy as np

import netling as nl
from netling.backends.cpu import linking
from netling.backends.cpu import program as compiler
from netling.backends.cpu.passes import sharding
from netling.core.convolution import convolve
from netling.core.indexing import put
from netling.core.loop import loop
from netling.core.mode import mode

LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 48, 65, 100]
MOST_ELEMENTS = 20_000


class Program:
    """The same seed gives the same operations. Values stay moderate, so rounding stays small."""

    def __init__(self, seed, batched=False, stacked=False):
        """If `batched`, it starts with a layer on a batch of sequences, as a network does.

        If also `stacked`, each sequence has its own weights, as the members of an ensemble do.
        """
        self.seed, self.batched = seed, batched
        random = np.random.default_rng(seed)
        lengths = random.choice(LENGTHS, 3).tolist()
        shapes = [random.choice(lengths, random.choice([0, 1, 2, 2, 2, 2, 3])) for _ in range(6)]
        shapes = [shape if shape.prod() < MOST_ELEMENTS else shape[1:] for shape in shapes]
        if batched:
            rows, steps, width = random.choice([2, 3, 4, 6, 7, 9, 12, 17], 3)
            shapes[0], shapes[3] = (rows + 2, steps, width), (width, lengths[0])
            if stacked:
                shapes[3] = (rows + 2, *shapes[3])
        arrays = [random.standard_normal(shape).astype(np.float32) for shape in shapes]
        self.lengths, self.inputs, self.first_weights = lengths, arrays[:3], arrays[3:]

    def fresh_weights(self):
        return [nl.Variable(array) for array in self.first_weights]

    def __call__(self, weights, *inputs):
        random = np.random.default_rng(self.seed + 1)
        values = [*map(nl.tensor, inputs), *(weight.read() for weight in weights)]
        if self.batched:
            layer = nl.tanh(values[0] @ values[3] / values[3].shape[-2] ** 0.5)
            values.append(_choose(random, [layer, layer.transpose(1, 0, 2)]))
        for _ in range(random.integers(4, 14)):
            pick = [values[-1 - min(int(random.exponential(3)), len(values) - 1)] for _ in range(2)]
            result = OPERATIONS[random.integers(len(OPERATIONS))](random, *pick, self.lengths)
            if 0 < result.size <= MOST_ELEMENTS:
                values.append(result)
        loss = sum(nl.tanh(value).mean() for value in values[-3:]) + (weights[0] ** 2).mean()
        loss.backward()
        gradients = []
        for weight in weights:  # a compiled scan gives zeros where a loop in Python may give none
            gradient = nl.zeros_like(weight) if weight.grad is None else weight.grad
            gradients.append(gradient * weight.size**0.5)
            weight.assign(0.9 * weight - gradient)
            weight.grad = None
        looped = weights[random.integers(3)]
        loop(
            int(random.integers(3)),
            lambda iteration: looped.assign(_stir(looped, iteration)),
            rare=self.seed % 2 == 1,
        )
        return [value.detach() for value in [loss, *values[-3:], *gradients]]


def _stir(x, iteration):
    """Reads other positions than it writes, which an update in place must survive."""
    if x.ndim == 2:
        return nl.tanh(x @ (x.T @ x) / x.size + iteration)
    return x[::-1] * 0.5 + iteration if x.ndim else x + iteration


def _fitted(a, b):
    """`b`, cut down or averaged until it broadcasts against `a`."""
    while b.ndim > a.ndim:
        b = b.mean(0)
    clashes = [axis for axis in range(-b.ndim, 0) if b.shape[axis] != a.shape[axis] != 1]
    return b.mean(clashes, keepdims=True)


def _axes(random, x):
    return [axis for axis in range(x.ndim) if random.random() < 0.5]


def _choose(random, options):
    return options[random.integers(len(options))]


def unary(random, a, b, lengths):
    functions = [nl.tanh, nl.sigmoid, nl.gelu, nl.elu, nl.relu, nl.sin, nl.cos, nl.softplus, abs]
    functions += [lambda x: nl.log(x * x + 1), lambda x: nl.sqrt(x * x + 1), lambda x: -x / 3]
    return _choose(random, functions)(a)


def binary(random, a, b, lengths):
    functions = [lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * nl.tanh(b)]
    functions += [lambda a, b: a / (b * b + 1), lambda a, b: nl.where(a > b + 0.123, a, b + 0.123)]
    return _choose(random, functions)(a, _fitted(a, b))


def reduction(random, a, b, lengths):
    return _choose(random, [nl.mean, nl.mean, nl.var])(a, _axes(random, a), random.random() < 0.5)


def normalization(random, a, b, lengths):
    axes = _axes(random, a)
    centred = a - a.mean(axes, keepdims=True)
    scale = 1 / nl.sqrt((centred * centred).mean(axes, keepdims=True) + 0.1)
    return centred * scale * nl.tanh(_fitted(a, b))


def extreme(random, a, b, lengths):
    # Rounding decides between near ties, and with that where the gradient goes.
    return _choose(random, [nl.max, nl.min])(a.detach(), _axes(random, a), random.random() < 0.5)


def softmax(random, a, b, lengths):
    axes = [axis for axis in range(a.ndim) if a.shape[axis] > 1]
    return _choose(random, [nl.softmax, nl.log_softmax])(a, _choose(random, axes)) if axes else a


def matmul(random, a, b, lengths):
    if not a.ndim:
        return a
    if b.ndim < 2 or a.shape[-1] not in b.shape[-2:] or b.shape[:-2] not in ((), a.shape[:-2]):
        b = nl.tensor(random.standard_normal((a.shape[-1], _choose(random, lengths))), "float32")
    if b.shape[-2] != a.shape[-1]:
        b = b.transpose(*range(b.ndim - 2), -1, -2)
    return nl.tanh(a @ b / a.shape[-1] ** 0.5)


def transpose(random, a, b, lengths):
    return nl.transpose(a, random.permutation(a.ndim))


def reshape(random, a, b, lengths):
    shapes = [(-1,), (1, -1), (-1, 1), a.shape[::-1], (-1, *a.shape[-1:]), (*a.shape[:1], -1)]
    return a.reshape(_choose(random, shapes))


def cut(random, a, b, lengths):
    parts = [slice(None), slice(1, None), slice(None, None, -1), slice(None, -1, 2), 0, -1]
    return a[tuple(_choose(random, parts) for _ in a.shape)]


def take(random, a, b, lengths):
    if not a.ndim:
        return a
    axis = random.integers(a.ndim)
    shape = random.choice(lengths, random.integers(3)) // 2 + 1
    return a[(slice(None),) * axis + (random.integers(-a.shape[axis], a.shape[axis], shape),)]


def join(random, a, b, lengths):
    pieces = [a, nl.broadcast_to(_fitted(a, b), a.shape) if 1 not in a.shape else a * 2, -a]
    if a.ndim and random.random() < 0.7:
        return nl.concatenate(pieces, random.integers(a.ndim))
    return nl.stack(pieces[:2], random.integers(a.ndim + 1))


def noise(random, a, b, lengths):
    return a * nl.random.bernoulli(a.shape, 0.7) + nl.random.uniform(a.shape[-1:])


def convolution(random, a, b, lengths):
    """On channels first at times, so that layouts vary."""
    if a.ndim < 2:
        return a
    if a.ndim == 2:
        a = nl.tanh(a[..., None] * random.standard_normal(_choose(random, lengths)).astype("f"))
    x = _choose(random, [a, a, a[None], a[..., None]]) if a.ndim == 3 else a
    if x.ndim > 4 or x.size > MOST_ELEMENTS:
        return b
    rank = x.ndim - 2
    size, strides, gaps, before = (
        tuple(random.integers(1, n, rank).tolist()) for n in (4, 3, 3, 4)
    )
    if random.random() < 0.3:  # the usual kind, for which there is Winograd's method
        size, strides, gaps = (_choose(random, [2, 3, 3, 4, 5]),) * rank, (1,) * rank, (1,) * rank
    padding = tuple((n - 1, k * gap) for n, k, gap in zip(before, size, gaps, strict=True))
    shape = (*size, x.shape[-1], _choose(random, lengths))
    kernel = nl.tanh(b.mean() + random.standard_normal(shape).astype(np.float32))
    result = convolve(x, kernel / (kernel.size / shape[-1]) ** 0.5, strides, gaps, padding)
    pooling = nl.AveragePooling1D if rank == 1 else nl.AveragePooling2D
    pool = pooling(int(random.integers(1, 4)), 2, "same")
    return pool(nl.tanh(result)) if random.random() < 0.6 else result


def recurrence(random, a, b, lengths):
    if a.ndim < 2:
        return a
    fixed, first = _fitted(a[0], b), _choose(random, [a[0], nl.zeros_like(a[0])])
    seed, reverse = random.integers(2**32), random.random() < 0.5

    def step(state, rows):
        inner = np.random.default_rng(seed)
        made = _choose(inner, [matmul, binary, join, cut, softmax])(inner, state[0], b, lengths)
        terms = (each if each.size else first for each in (fixed, made))
        scale, shift = (each if each.shape == first.shape else each.mean() for each in terms)
        following = nl.tanh(rows[0] + 0.3 * (scale * state[0] + shift))
        return [following], [_choose(inner, [following, made, state[0]])]

    state, outputs = nl.scan(step, [first], [a[:9]], reverse)
    return _choose(random, [state[0], outputs[0]])


def replace(random, a, b, lengths):
    return put(a, int(random.integers(-1, 3)), a[-1] * 2) if a.ndim else a


OPERATIONS = [unary, unary, binary, binary, binary, reduction, reduction, extreme, softmax]
OPERATIONS += [matmul, matmul, matmul, transpose, transpose, reshape, cut, take, join, noise]
OPERATIONS += [convolution, convolution, recurrence, recurrence, replace, normalization]


def always_shard(patch, count):
    """Cut whatever could be a batch, however little that gains."""
    patch.setattr(compiler, "_programs", type(compiler._programs)())
    patch.setattr(sharding, "_count", lambda found: count * (found.rows() >= count))
    patch.setattr(sharding, "_count_members", lambda found: found.rows() * (found.rows() > 1))


def expect_brief_use(patch):
    """Take generic kernels wherever there are such, and keep them."""
    patch.setattr(compiler, "_programs", type(compiler._programs)())
    patch.setattr(mode, "expected_steps", 0)
    patch.setattr(linking, "_GENERIC_SECONDS", np.inf)


def run(program, wrap):
    """Two calls of the program, as all results and then the weights."""
    nl.seed(program.seed)
    weights, function = program.fresh_weights(), wrap(program)
    results = [function(weights, *program.inputs) for _ in range(2)]
    return [tensor.numpy() for tensor in [*results[0], *results[1], *weights]]


def assert_compiled_equals_eager(seed, device="cpu", batched=False, stacked=False):
    program, jit = Program(seed, batched, stacked), nl.jit(device=device)
    for compiled, eager in zip(run(program, jit), run(program, lambda f: f), strict=True):
        scale = max(1, np.abs(eager).max())
        np.testing.assert_allclose(compiled, eager, rtol=1e-3, atol=2e-4 * scale, strict=True)
