"""The Python that repeats a run. Users' text enters it only as string literals."""

import inspect
from collections.abc import Sequence
from typing import NamedTuple

import netling as nl
from netling.diagnosis.source import written
from netling.playground import network
from netling.playground.settings import PageSettings
from netling.playground.sources import DataSource, LayerCall

_EPOCHS_IF_UNTRAINED = 100


class Stage(NamedTuple):
    """Epochs in a row between which nothing was changed."""

    learning_rate: float
    batch_size: int
    epochs: int


def _is_exported(part: LayerCall) -> bool:
    return part.func.__name__ in nl.__all__


def quote(part: LayerCall) -> str:
    """The call that makes a part."""
    arguments = [*map(written, part.args)]
    arguments += [f"{name}={written(value)}" for name, value in part.keywords.items()]
    prefix = "nl." if _is_exported(part) else ""
    return f"{prefix}{part.func.__name__}({', '.join(arguments)})"


def _penalized_class(l1: float) -> str:
    lines = inspect.getsource(network.Penalized).replace("l1 = 0.0", f"l1 = {l1}").splitlines()
    header = "    def compute_loss(self, predictions, *targets):"  # annotations would need imports
    return "\n".join(header if "def compute_loss" in line else line for line in lines)


def write(settings: PageSettings, source: DataSource, stages: Sequence[Stage], result: str) -> str:
    """`result` is what the page showed, in words."""
    stages = stages or [Stage(settings.learning_rate, settings.batch_size, _EPOCHS_IF_UNTRAINED)]
    layers, (imports, data, saving) = network.layers(settings, source), source.python()
    imports = [*imports, "import netling as nl"] + [
        f"from {part.func.__module__} import {part.func.__name__}"
        for part in layers
        if not _is_exported(part)
    ]
    lines = [*sorted(imports, key=lambda line: line.startswith("from")), "", data, ""]
    if settings.l1:
        lines += ["", _penalized_class(settings.l1), "", ""]
    lines += [
        f"nl.seed({settings.seed})",
        f"model = {'Penalized' if settings.l1 else 'nl.Sequential'}([",
        *(f"    {quote(part)}," for part in layers),
        "])",
        "model.compile(",
        f"    optimizer={quote(network.optimizer(settings, stages[0].learning_rate))},",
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
        f'# To keep the model: {saving.format(saved)}.save("playground.netling")',
    ]
    return "\n".join(lines) + "\n"
