"""The jobs that every library is timed on, and their data."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class Job:
    """A network trained in float32, reshuffled every epoch.

    `widths` are those of its dense layers' inputs and outputs. Before them may come convolutions,
    each (filters, size, padding) and followed by the activation and 2 x 2 max pooling, or a
    recurrent layer (kind, units). `shape` is then that of an input row.
    """

    widths: tuple[int, ...]
    rows: int
    epochs: int
    batch_size: int
    activation: str = "relu"
    data: str = "generated"
    optimizer: str = "adam"
    dropout: float = 0.0  # after each hidden dense layer
    batch_norm: bool = False  # before each hidden dense layer's activation
    shape: tuple[int, ...] = ()
    convolutions: tuple[tuple[int, int, int], ...] = ()
    recurrent: str | None = None  # "lstm" or "gru", with widths[0] units

    @property
    def classifies(self):
        return self.widths[-1] > 1

    @property
    def suits_sklearn(self):
        is_plain = not (self.shape or self.dropout or self.batch_norm)
        return is_plain and self.optimizer == "adam" and self.activation != "gelu"

    @property
    def input_shape(self):
        return self.shape or self.widths[:1]

    @property
    def operations(self):
        """Floating-point operations in the products, with zeros and padding counted too."""
        layers, (*lengths, channels) = [], self.input_shape
        for filters, size, padding in self.convolutions:
            lengths = [length + 2 * padding - size + 1 for length in lengths]
            layers.append(np.prod(lengths) * size**2 * channels * filters)
            lengths, channels = [length // 2 for length in lengths], filters
        if self.recurrent:
            gates = lengths[0] * {"lstm": 4, "gru": 3}[self.recurrent] * self.widths[0]
            layers += [gates * channels, gates * self.widths[0]]
        layers += [inputs * outputs for inputs, outputs in pairwise(self.widths)]
        # Forward, weight gradient and input gradient; the first layer needs no input gradient.
        return 2 * (3 * sum(layers) - layers[0]) * self.rows * self.epochs

    def __str__(self):
        parts = ["x".join(map(str, self.shape))] * bool(self.shape)
        parts += [f"conv {filters} ({size}x{size})" for filters, size, _ in self.convolutions]
        parts += [self.recurrent, "-".join(map(str, self.widths)), self.activation, self.optimizer]
        parts += [self.dropout and "dropout", self.batch_norm and "batch norm"]
        sizes = f"{self.rows:,} rows x {self.epochs} epochs, batch {self.batch_size}"
        return f"{', '.join(filter(None, parts))}; {sizes}"


_DIGITS = {"data": "mnist", "shape": (28, 28, 1)}
JOBS = {
    "tiny": Job((12, 32, 16, 1), rows=2048, epochs=100, batch_size=32),
    "mnist": Job((784, 128, 64, 10), rows=60_000, epochs=5, batch_size=64, data="mnist"),
    "dense": Job((784, 128, 64, 10), rows=60_000, epochs=5, batch_size=64),
    "odd": Job((37, 75, 41, 7), rows=5003, epochs=30, batch_size=50, activation="tanh"),
    "wide": Job((300, 1000, 1000, 10), rows=8192, epochs=2, batch_size=256),
    "lenet": Job(
        (256, 120, 84, 10), 60_000, 1, 64, convolutions=((6, 5, 0), (16, 5, 0)), **_DIGITS
    ),
    "cnn": Job((3136, 10), 8192, 1, 64, convolutions=((32, 3, 1), (64, 3, 1)), **_DIGITS),
    "lstm": Job((64, 1), rows=4096, epochs=5, batch_size=32, shape=(32, 8), recurrent="lstm"),
    "gru": Job((64, 1), rows=4096, epochs=5, batch_size=32, shape=(32, 8), recurrent="gru"),
    "long": Job((45, 3), rows=1000, epochs=1, batch_size=20, shape=(500, 5), recurrent="lstm"),
}


def drawn_job(seed):
    """A perceptron that nothing was tuned to, with about a quarter of a second's work."""
    random = np.random.default_rng(seed)

    def between(low, high):
        return round(low * (high / low) ** random.random())

    hidden = [between(8, 1000) for _ in range(random.integers(1, 4))]
    widths = (between(4, 600), *hidden, int(random.choice([1, between(2, 30)])))
    batch_size = between(1, 4096)
    weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    steps = max(int(4e9 / (weights * (batch_size + 12) + 4e5)), 4)
    batches = min(steps, max(20_000 // batch_size, 4))
    return Job(
        widths,
        rows=batches * batch_size,
        epochs=steps // batches,
        batch_size=batch_size,
        activation=str(random.choice(["relu", "tanh", "gelu"])),
        optimizer=str(random.choice(["adam", "adamw", "sgd", "rmsprop", "adagrad", "radam"])),
        dropout=float(random.choice([0, 0, 0.2])),
        batch_norm=batch_size > 1 and random.random() < 0.3,
    )


def job_named(name):
    """One of `JOBS`, or for a number, the job drawn with that seed."""
    return drawn_job(int(name)) if name.isdecimal() else JOBS[name]


def make_data(job, mnist):
    """Return the job's inputs and targets. `mnist` is a name or folder for `datasets.load`."""
    if job.data == "mnist":
        from netling import datasets

        x, y = (each[: job.rows] for each in datasets.load(mnist)[:2])
        return x.reshape(job.rows, *job.input_shape) / np.float32(255), y.astype(np.int32)
    random = np.random.default_rng(0)
    x = random.standard_normal((job.rows, *job.input_shape), dtype=np.float32)
    last = x.reshape(job.rows, -1, x.shape[-1])[:, -1]
    mixing = random.standard_normal((x.shape[-1], job.widths[-1]), dtype=np.float32)
    signal = last @ mixing / np.float32(x.shape[-1] ** 0.5)
    return x, signal.argmax(axis=1).astype(np.int32) if job.classifies else np.sin(signal)
