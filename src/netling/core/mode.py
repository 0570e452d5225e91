"""What the current thread is doing: recording gradients, tracing, training."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Mode(threading.local):
    recording: bool = True  # whether operations remember their inputs for `backward`
    history: bool | None = None  # whether they do so for `nl.grad` anyway; None is in traces only
    blocks: tuple[object, ...] = ()  # one for each `no_grad` block that is open
    training: bool | None = None  # None leaves it to `recording`
    step_follows: bool = False  # whether an optimizer is sure to learn from the current call
    run_eagerly: bool = False  # whether the model being run has asked that nothing be compiled
    adapting: Any = None  # the `Normalization` whose inputs are being collected
    trace: Any = None  # the `tracing.Trace` that operations are recorded in, while compiling
    generator: Any = None  # the `random.Generator` of the model being run
    numpy_generator: Any = None  # replaces `nl.seed`'s inside `random.seeded`
    weight_budget: int | None = None  # stops a model file from claiming more than it holds
    expected_steps: int | None = None  # of training, if the model is dropped after so many
    dry_run: list[Any] | None = None  # if a list, optimizers enter themselves and move nothing


mode = Mode()


class switched:  # noqa: N801
    """Change one field of the mode inside a `with` block. A generator would take twice as long."""

    __slots__ = ("_before", "_name", "_value")

    def __init__(self, name: str, value: Any) -> None:
        self._name, self._value = name, value

    def __enter__(self) -> None:
        self._before = getattr(mode, self._name)
        setattr(mode, self._name, self._value)

    def __exit__(self, *_: object) -> None:
        setattr(mode, self._name, self._before)


@contextmanager
def no_grad() -> Iterator[None]:
    """Compute without recording gradients. Layers then run as they do for a prediction."""
    before = mode.recording, mode.blocks
    mode.recording, mode.blocks = False, (*mode.blocks, object())
    try:
        yield
    finally:
        mode.recording, mode.blocks = before


def keeps_history() -> bool:
    """Whether results remember their inputs.

    In a model's step they do even under `no_grad`, until the block ends, so that a loss that calls
    `nl.grad` can be evaluated.
    """
    return mode.recording or (mode.trace is not None if mode.history is None else mode.history)


def is_training() -> bool:
    """Whether layers such as dropout should act as in training.

    They do while gradients are recorded, unless a caller passed `training=` to a layer.
    """
    return mode.recording if mode.training is None else mode.training
