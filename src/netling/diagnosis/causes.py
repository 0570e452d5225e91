"""Faults of the data's scale and of the network, which are there before training starts.

Each rule takes `struggles`, which says whether the run went badly. Mild cases count only then.
"""

from collections.abc import Callable

import numpy as np

from netling.core.dtypes import FLOAT64, Array
from netling.diagnosis.case import Case
from netling.diagnosis.findings import Finding
from netling.diagnosis.judging import logits, outputs_of
from netling.diagnosis.layers import Seen
from netling.diagnosis.twins import twin
from netling.errors import InputError
from netling.nn.layers import Rescaling
from netling.text import figure

Struggles = Callable[[], bool]

_HUGE, _LARGE, _TINY = 30.0, 8.0, 0.03  # typical sizes of inputs and targets
_MOSTLY = 0.6  # with few inputs, half of a healthy layer's units may be dead


def _sizes(values: Array) -> Array:
    """The root mean square of each column or channel."""
    return np.asarray(
        np.sqrt(np.square(values, dtype=FLOAT64).reshape(-1, values.shape[-1]).mean(0))
    )


def unscaled_inputs(case: Case, struggles: Struggles) -> Finding | None:
    """Judged by what reaches the first weights, so any scaling inside the model counts."""
    learnt = (call for call in case.first.calls if any(each.learns for each in call.layer.weights))
    entry = next(learnt, None)
    # A frozen layer, an embedding or a batch normalization is content with the scale that it gets.
    if entry is None or not any(each.call is entry for each in case.first.mixing):
        return None
    values = entry.inputs.reshape(-1, entry.inputs.shape[-1])
    sizes, spreads = _sizes(values), values.std(0, FLOAT64)
    is_large = sizes.max() > _HUGE or (sizes.max() > _LARGE and struggles() and _starts_badly(case))
    if not (is_large or (0 < spreads.max() < _TINY and struggles())):
        return None
    worst = int((sizes if is_large else spreads).argmax())
    names = case.model.columns if case.model else None
    name = repr(names[worst]) if names and len(names) == len(sizes) else str(worst)
    return Finding(
        "unscaled_inputs",
        f"Input {'column' if entry.inputs.ndim == 2 else 'channel'} {name} runs from "
        f"{figure(values[:, worst].min())} to {figure(values[:, worst].max())}, with a mean of "
        f"{figure(values[:, worst].mean(dtype=FLOAT64))}. A network's first weights suit values of "
        "about -1 to 1.",
        "Put nl.Normalization() before the first layer, or nl.Rescaling(1 / 255) for pixels.",
    )


def _starts_badly(case: Case) -> bool:
    """Whether the inputs' size shows at the start, rather than some other fault later."""
    first = case.first.mixing[0]
    assert first.call is not None
    sizes = _sizes(first.call.inputs)
    is_uneven = sizes.max() > 10 * np.median(first.call.inputs.std(0))
    return bool(is_uneven or first.saturated > 0.3 or case.first.loss > 10 * case.baseline)


def unscaled_targets(case: Case, struggles: Struggles) -> Finding | None:
    """Judged by what the last weights have to give, so any scaling after them counts."""
    if not (case.judge and case.judge.measures and case.training and case.first.calls):
        return None
    targets = needed = case.judge.truth(case.training)
    last = case.first.calls[-1]
    if isinstance(last.layer, Rescaling) and np.all(last.layer.scale):
        needed = (targets - last.layer.offset) / last.layer.scale
    elif not _ends_in_its_last_layer(case):
        return None
    needed = needed.reshape(len(needed), -1)
    size, spread = _sizes(needed).max(), needed.std(0).max()
    is_large = size > 3 * _HUGE or (size > 2 * _LARGE and struggles())
    if not (is_large or (0 < spread < _TINY and struggles())):
        return None
    return Finding(
        "unscaled_targets",
        f"The targets run from {figure(targets.min())} to {figure(targets.max())}, with a mean of "
        f"{figure(targets.mean())} and a standard deviation of {figure(targets.std())}. A new "
        "network gives values of about -1 to 1.",
        "Subtract the targets' mean and divide by their standard deviation, or end the model with "
        "nl.Rescaling(y.std(), y.mean()).",
    )


def _ends_in_its_last_layer(case: Case) -> bool:
    """False if `forward` goes on to scale or shift what its last layer gives."""
    if not (case.model and case.training and case.last.calls):
        return False
    rows = case.training.x[:16]
    answers = np.abs(outputs_of(case.model, rows).numpy()).mean()
    given = np.abs(case.last.calls[-1].outputs).mean()
    return bool(given / 5 <= answers <= given * 5)


def missing_activation(case: Case, struggles: Struggles) -> Finding | None:
    """A straight function gives, between two inputs, the mean of its outputs at them."""
    layers = case.first.mixing
    hidden = layers[:-1]
    if not (hidden and case.record and case.training and case.outputs is not None):
        return None
    if any(each.activation for each in hidden):
        return None
    if np.array_equal(case.training.x, case.training.y):  # a linear autoencoder is meant to be so
        return None
    x = case.training.x.astype(FLOAT64)
    ends = x.mean(0) + 3 * x.std(0) * np.random.default_rng(0).normal(size=(2, 16, *x.shape[1:]))
    model = twin(case.record, at_start=True)
    try:
        left, right, middle = (logits(outputs_of(model, each)) for each in (*ends, ends.mean(0)))
    except InputError:  # its inputs are codes, as for an Embedding, with nothing between them
        return None
    if not np.abs(middle - (left + right) / 2).max() < 1e-3 * np.abs(left - right).max():
        return None
    return Finding(
        "missing_activation",
        f"Nothing bends between the {len(layers)} layers ({_names(layers)}), so together they "
        "compute a straight-line function, as 1 layer would.",
        'Give each hidden layer an activation, as in nl.Dense(64, activation="relu").',
    )


def _names(layers: list[Seen]) -> str:
    names = [each.name for each in layers]
    return ", ".join(names) if len(names) < 4 else f"{names[0]} to {names[-1]}"


def exploding_gradients(case: Case, struggles: Struggles) -> Finding | None:
    layers = case.first.mixing
    factor = float(np.exp(np.mean(np.log([each.gain for each in layers] or [1]))))
    if not factor > 2:
        return None
    excess = case.first.loss / case.baseline if case.judge else 1.0
    saturated = max(each.saturated for each in layers[:-1] or layers)
    steepest = max(layers, key=lambda each: np.nan_to_num(each.gradient, nan=np.inf))
    is_wild = not excess < 10 or not steepest.gradient < 3e3 * max(case.baseline, 1)
    if not (is_wild or ((excess > 3 or saturated > 0.4) and excess > 1 and struggles())):
        return None
    return Finding(
        "exploding_gradients",
        f"The first weights are so large that a layer multiplies its signal by {figure(factor)}. "
        f"Before training, the loss was {figure(case.first.loss)} and the gradient of "
        f"{steepest.name} had a size of {figure(steepest.gradient)}.",
        'Start from smaller weights: the default, or kernel_initializer="he_normal". Clipping with '
        "the optimizer's global_clipnorm=1.0 tames the rest.",
    )


def vanishing_gradients(case: Case, struggles: Struggles) -> Finding | None:
    def share(layers: list[Seen]) -> float:
        return layers[0].gradient / (layers[-1].gradient or np.inf)

    layers = case.first.mixing
    if len(layers) < 3 or any(each.dead > 0.9 for each in layers) or not layers[-1].gradient:
        return None
    before, after = share(layers), share(case.last.mixing)
    is_stuck = case.loss > 0.8 * case.baseline
    if not (before < (0.02 if is_stuck else 0.003) and (max(before, after) < 1e-4 or struggles())):
        return None
    if not layers[-1].weights[0].any():  # nothing passes a last layer of zeros, at first
        return None
    flat = sum(each.activation in ("sigmoid", "tanh") for each in layers[:-1])
    return Finding(
        "vanishing_gradients",
        f"The gradient fades on its way back through {len(layers)} layers: at the start it had a "
        f"size of {figure(layers[-1].gradient)} at {layers[-1].name} and "
        f"{figure(layers[0].gradient)} at {layers[0].name}, so the first layers hardly learn.",
        'Use activation="relu" ' + "in place of sigmoid or tanh, " * bool(flat) + "with "
        'kernel_initializer="he_normal", or fewer layers, or nl.BatchNormalization() between them.',
    )


def dead_units(case: Case, struggles: Struggles, at_start: bool = True) -> Finding | None:
    """With `at_start`, only if they were dead before training, which then did not kill them."""
    layers = case.last.mixing
    suspects = [
        (now.dead, now, then)
        for now, then in zip(layers, case.first.mixing, strict=False)
        if now.units is not None and (then.dead > _MOSTLY or not at_start)
    ]
    if not suspects or len(layers) < 2:
        return None
    share, layer, before = max(suspects, key=lambda suspect: suspect[0])
    assert layer.units is not None
    count = layer.units.shape[-1]
    if count < 4 and not (share == 1 and before.dead == 1):
        return None  # a handful of units is too few, dead or alive
    if not (share > 0.9 or (share > _MOSTLY and struggles())):
        return None
    advice = "Lower the learning rate"
    if before.dead > _MOSTLY:
        advice = "Start with biases of zero and the default weights"
    return Finding(
        "dead_units",
        f"{round(share * count)} of the {count} ReLU units of {layer.name} give 0 for every row, "
        f"so they pass no gradient and cannot learn. At the start, {round(before.dead * count)} "
        "did.",
        f'{advice}, or use activation="leaky_relu", which keeps a slope below zero.',
    )


CAUSES = (
    unscaled_inputs,
    unscaled_targets,
    exploding_gradients,
    missing_activation,
    vanishing_gradients,
    dead_units,
)
