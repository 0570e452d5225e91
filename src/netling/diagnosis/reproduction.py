"""A run as the code that repeats it."""

from typing import Any

from netling.diagnosis.model_spec import ModelSpec
from netling.diagnosis.source import (
    Verbatim,
    compile_statement,
    described,
    fit_statement,
    written,
)
from netling.nn.initializers import INITIALIZERS
from netling.training.callbacks import Callback, EarlyStopping
from netling.training.record import RunRecord
from netling.training.summary import summarize


def code_of_run(record: RunRecord) -> str:
    """The user's own layers, losses and callbacks appear by their names."""
    spec = ModelSpec(record, keeps_weights=False)
    model = spec.model
    if spec.is_chain:
        for slot in spec.slots:
            for name, value in vars(slot.holder[slot.key]).items():
                if name.endswith("_initializer") and value not in INITIALIZERS.values():
                    slot.settings[name] = _named(value)
        lines = spec.code()
    else:
        lines = [f"# {line}" for line in summarize(model).splitlines()]
        lines.append(f"model = {type(model).__name__}(...)")
    if model.optimizer is not None:
        optimizer = described(model.optimizer) or _named(model.optimizer)
        device = record.end.settings.device
        lines.append(
            compile_statement(optimizer, model.objective, device, lambda own, _: _named(own).code)
        )
    callbacks = list(map(_callback, record.callbacks))
    return "\n".join([*lines, fit_statement(record, record.options, callbacks)])


def _named(value: Any) -> Verbatim:
    value = getattr(value, "function", value)
    name = getattr(value, "__name__", f"{type(value).__name__}(...)")
    return Verbatim(value, "..." if name == "<lambda>" else name)


def _callback(callback: Callback) -> Verbatim:
    if type(callback) is not EarlyStopping:
        return _named(callback)
    usual, names = EarlyStopping(), ("monitor", "min_delta", "patience", "restore_best_weights")
    settings = {name: getattr(callback, name) for name in names}
    given = [f"{k}={written(v)}" for k, v in settings.items() if v != getattr(usual, k)]
    return Verbatim(callback, f"nl.EarlyStopping({', '.join(given)})")
