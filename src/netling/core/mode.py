"""What the current thread is doing: recording gradients, tracing, training."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


class Mode(threading.local):
    recording: bool = True  # whether operations remember their inputs for `backward`
    training: bool | None = None  # None leaves it to `recording`
    step_follows: bool = False  # whether an optimizer is sure to learn from the current call
    adapting: Any = None  # the `Normalization` whose inputs are being collected
    trace: Any = None  # the `tracing.Trace` that operations are recorded in, while compiling
    generator: Any = None  # the `random.Generator` of the model being run
    numpy_generator: Any = None  # replaces `nl.seed`'s inside `random.seeded`
    weight_budget: int | None = None  # stops a model file from claiming more than it holds
    dry_run: list[Any] | None = None  # if a list, optimizers enter themselves and move nothing


mode = Mode()


@contextmanager
def switched(name: str, value: Any) -> Iterator[None]:
    """Change one field of the mode inside a `with` block."""
    before = getattr(mode, name)
    setattr(mode, name, value)
    try:
        yield
    finally:
        setattr(mode, name, before)


def no_grad() -> AbstractContextManager[None]:
    """Compute without recording gradients. Layers then run as they do for a prediction."""
    return switched("recording", False)


def is_training() -> bool:
    """Whether layers such as dropout should act as in training.

    They do while gradients are recorded, unless a caller passed `training=` to a layer.
    """
    return mode.recording if mode.training is None else mode.training
