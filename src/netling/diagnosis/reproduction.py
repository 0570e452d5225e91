"""A run as the code that repeats it."""

from typing import Any

from netling.diagnosis.blueprint import Blueprint
from netling.diagnosis.source import (
    Own,
    compile_statement,
    described,
    fit_statement,
    objective_of,
    written,
)
from netling.nn.initializers import INITIALIZERS
from netling.training.callbacks import Callback, EarlyStopping
from netling.training.record import RunRecord
from netling.training.summary import summarize


def code_of_run(record: RunRecord) -> str:
    """What is the user's own goes by its name."""
    blueprint = Blueprint(record, keeps_weights=False)
    model = blueprint.model
    if blueprint.is_chain:
        for slot in blueprint.slots:
            for name, value in vars(slot.holder[slot.key]).items():
                if name.endswith("_initializer") and value not in INITIALIZERS.values():
                    slot.parts[0]["settings"][name] = _named(value)  # type: ignore[call-overload, index]
        lines = blueprint.code()
    else:
        lines = [f"# {line}" for line in summarize(model).splitlines()]
        lines.append(f"model = {type(model).__name__}(...)")
    loss, metrics = objective_of(model, "model")
    loss, *metrics = (
        _named(each.value) if isinstance(each, Own) else each for each in (loss, *metrics)
    )
    if model.optimizer is not None:
        optimizer = described(model.optimizer) or _named(model.optimizer)
        lines.append(compile_statement(optimizer, loss, metrics, record.device))
    callbacks = list(map(_callback, record.callbacks))
    return "\n".join([*lines, fit_statement(record.options, callbacks, bool(record.validation))])


def _named(value: Any) -> Own:
    value = getattr(value, "function", value)
    name = getattr(value, "__name__", f"{type(value).__name__}(...)")
    return Own(value, "..." if name == "<lambda>" else name)


def _callback(callback: Callback) -> Own:
    if type(callback) is not EarlyStopping:
        return _named(callback)
    usual, names = EarlyStopping(), ("monitor", "min_delta", "patience", "restore_best_weights")
    settings = {name: getattr(callback, name) for name in names}
    given = [f"{k}={written(v)}" for k, v in settings.items() if v != getattr(usual, k)]
    return Own(callback, f"nl.EarlyStopping({', '.join(given)})")
