"""The model for some settings, both made and written down as Python, from the same parts.

Users' text enters that Python only as string literals.
"""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import netling as nl
from netling.core.random import Generator, seeded
from netling.diagnosis.source import written
from netling.models.mlp import hidden_layers
from netling.playground.choices import OPTIMIZERS
from netling.playground.settings import PageSettings
from netling.playground.sources import LayerCall, Points, quote
from netling.playground.table_source import TableSource

DataSource = Points | TableSource
_EPOCHS_IF_UNTRAINED = 100


class Penalized(nl.Sequential):
    """A chain of layers with an L1 penalty, which pulls each weight towards zero."""

    l1 = 0.0

    def compute_loss(self, predictions: nl.Tensor, *targets: Any) -> nl.Tensor:
        kernels = [layer.kernel for layer in self.layers if isinstance(layer, nl.Dense)]
        penalty = self.l1 * nl.stack([abs(kernel).sum() for kernel in kernels]).sum()
        # Only its gradient counts, so that the reported loss is the error alone.
        return super().compute_loss(predictions, *targets) + (penalty - penalty.detach())


def layers(settings: PageSettings, source: DataSource) -> list[LayerCall]:
    hidden = hidden_layers(settings.hidden, settings.activation, settings.dropout)
    return [*source.first_layers, *hidden, source.last_layer]


def optimizer(settings: PageSettings, learning_rate: float) -> LayerCall:
    decay = {"weight_decay": settings.l2} if settings.l2 else {}
    return partial(OPTIMIZERS[settings.optimizer], learning_rate=learning_rate, **decay)


def build(settings: PageSettings, source: DataSource) -> nl.Sequential:
    """The model that follows `nl.seed(settings.seed)`, whatever other tabs do meanwhile."""
    with seeded(settings.seed):
        Generator()  # `nl.seed` spends the first draw on one of these
        kind = Penalized if settings.l1 else nl.Sequential
        model = kind([make() for make in layers(settings, source)])
    dense = [layer for layer in model.layers if isinstance(layer, nl.Dense)]
    for number, layer in enumerate(dense, 1):  # as the page counts them, for the diagnosis
        layer.name = "the output" if layer is dense[-1] else f"layer {number}"
    if isinstance(model, Penalized):
        model.l1 = settings.l1
    model.compile(optimizer(settings, settings.learning_rate)(), source.loss, [source.metric])
    return model


def plain(model: nl.Sequential) -> nl.Sequential:
    """The same layers and state without the penalty, since a model file holds no code."""
    assert model.input is not None
    assert model.optimizer is not None
    clone = nl.Sequential([model.input, *model.layers])
    clone.compile(model.optimizer, model.objective.loss, model.objective.given_metrics)
    clone.random = model.random
    return clone


class Stage(NamedTuple):
    """Epochs in a row between which nothing was changed."""

    learning_rate: float
    batch_size: int
    epochs: int


def _penalized_class(l1: float) -> str:
    lines = inspect.getsource(Penalized).replace("l1 = 0.0", f"l1 = {l1}").splitlines()
    header = "    def compute_loss(self, predictions, *targets):"  # annotations would need imports
    return "\n".join(header if "def compute_loss" in line else line for line in lines)


def script(settings: PageSettings, source: DataSource, stages: Sequence[Stage], result: str) -> str:
    """The Python that repeats a run. `result` is what the page showed, in words."""
    stages = stages or [Stage(settings.learning_rate, settings.batch_size, _EPOCHS_IF_UNTRAINED)]
    lines = [*source.imports, "", source.python(), ""]
    if settings.l1:
        lines += ["", _penalized_class(settings.l1), "", ""]
    lines += [
        f"nl.seed({settings.seed})",
        f"model = {'Penalized' if settings.l1 else 'nl.Sequential'}([",
        *(f"    {quote(part)}," for part in layers(settings, source)),
        "])",
        "model.compile(",
        f"    optimizer={quote(optimizer(settings, stages[0].learning_rate))},",
        f"    loss={written(source.loss)},",
        f"    metrics={written([source.metric])},",
        ")",
    ]
    for before, stage in zip([stages[0], *stages], stages, strict=False):
        if stage.learning_rate != before.learning_rate:
            lines.append(f"model.optimizer.learning_rate = {stage.learning_rate}")
        lines.append(
            f"run = model.fit(*training, epochs={stage.epochs}, batch_size={stage.batch_size}, "
            "validation_data=test)"
        )
    saved = "nl.Sequential([model.input, *model.layers])" if settings.l1 else "model"
    lines += [
        f"print(model.evaluate(*test))  # {result}",
        f'# To keep the model: {source.saving.format(saved)}.save("playground.netling")',
    ]
    return "\n".join(lines) + "\n"
