"""Whether what was learnt carries over to rows that the model never saw."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import Array
from netling.diagnosis import probes
from netling.diagnosis.case import FEWEST_TO_SPLIT, Case, smoothed
from netling.diagnosis.findings import NO_SIGNAL_ADVICE, Finding
from netling.diagnosis.judging import outputs_of
from netling.errors import Diverged
from netling.text import counted, figure

_NO_BETTER = 0.96  # of a constant guess's loss
_FEW_ROWS = 200


class _Validation(NamedTuple):
    """The run's own validation, or that of an experiment which repeated it with rows held out."""

    training_curve: Array
    curve: Array
    training_loss: float
    loss: float
    baseline: float
    signal: float
    source: str = ""


def _validation(case: Case) -> _Validation | None:
    if not len(case.held_curve):
        return _repeated(case)
    loss, signal = float(case.held_curve[case.kept]), 0.0
    if case.judge and case.model and case.validation:
        outputs = outputs_of(case.model, case.validation.x)
        signal = case.judge.signal(outputs, case.validation)
        if case.record and case.record.callbacks and case.run.kept_epoch is None:
            loss = min(loss, case.judge(outputs, case.validation))  # one may have gone back
    return _Validation(case.curve, case.held_curve, case.loss, loss, case.held_baseline, signal)


def _repeated(case: Case) -> _Validation | None:
    """Only a training loss that looks too good to be true is worth the experiment."""
    if not (case.judge and case.sets and case.record and case.run.kept_epoch is None):
        return None
    if not FEWEST_TO_SPLIT <= case.rows <= 2 * len(case.sets[0].x):
        return None
    if case.parameters < case.rows / 5 or not case.retraining:
        return None
    if not case.reference or case.steps > 5 * case.affordable_steps(case.batch_size):
        return None
    baseline, left = case.judge.baseline(case.sets[1]), case.loss / case.baseline
    reachable = case.reference.held / (baseline or case.baseline)
    if not (reachable > _NO_BETTER or (reachable > left + 0.15 and reachable > 2 * left)):
        return None
    again = probes.Retraining(case.record, case.judge, *case.sets)
    with suppress(Diverged):
        history = again.curves(case.run.epochs, case.batch_size)
        signal = case.judge.signal(outputs_of(again.model, again.held.x), again.held)
        curves = np.array(history["loss"]), np.array(history["val_loss"])
        source = "The run had no validation rows, so it was repeated with a fifth held out. "
        return _Validation(*curves, curves[0][-1], curves[1][-1], baseline, signal, source)
    return None


def generalization(case: Case) -> list[Finding]:
    held = _validation(case) if len(case.curve) else None
    overfits = held and _overfitting(case, held)
    guesses = _no_better(case, held)
    # A few rows cannot show a pattern even if there is one, so then their number is the cause.
    is_data_short = case.rows <= _FEW_ROWS and _is_oversized(case)
    found = [overfits, guesses] if is_data_short else [guesses, overfits]
    return [each for each in found if each]


def _is_oversized(case: Case) -> bool:
    return case.parameters > 40 * case.rows


def _no_better(case: Case, held: _Validation | None) -> Finding | None:
    if case.judge is None or not len(case.curve):
        return None
    if held is None:
        kind, loss, baseline, source = "training", case.loss, case.baseline, ""
    else:
        has_seen_a_pattern = held.signal > 3 or smoothed(held.curve).min() < 0.88 * held.baseline
        if has_seen_a_pattern and held.training_loss < _NO_BETTER * case.baseline:
            return None
        if case.judge.classifies and held.signal > 6:  # often right, but too sure when wrong
            return None
        kind, loss, baseline, source = "validation", held.loss, held.baseline, held.source
    if loss < _NO_BETTER * baseline:
        return None
    if held is None and case.model and case.training and case.outputs is not None:
        is_real = case.judge.signal(case.outputs, case.training) > 6
        if is_real and loss < 0.99 * baseline:
            return None
    guess = "each class's share" if case.judge.classifies else "the same value"
    return Finding(
        "no_better_than_baseline",
        f"{source}The {kind} loss is {figure(loss)}. Ignoring the inputs and always answering with "
        f"{guess} gives {figure(baseline)}.",
        NO_SIGNAL_ADVICE,
    )


def _overfitting(case: Case, held: _Validation) -> Finding | None:
    curve = smoothed(held.curve)
    best = int(curve.argmin())
    end = min(held.loss, float(curve[min(case.kept, len(curve) - 1)]))
    rise, gap = end - curve[best], end - held.training_loss * held.baseline / case.baseline
    kept_falling = held.training_curve[-1] < 0.95 * held.training_curve[best]
    # Most runs overfit a little. That is worth a finding if the model is far too large.
    least = (0.13 if _is_oversized(case) else 0.22) * held.baseline
    has_turned = kept_falling and rise > max(least, 0.25 * curve[best]) and gap > rise
    least = (0.14 if _is_oversized(case) else 0.4) * held.baseline
    is_apart = gap > max(least, 0.85 * end) and case.run.kept_epoch is None
    if not (has_turned or is_apart) or min(held.training_loss, curve[best]) < 0:
        return None
    evidence = (
        f"{held.source}The loss is {figure(held.training_loss)} on the training rows but "
        f"{figure(held.loss)} on the validation rows"
    )
    if has_turned:
        lowest = int(held.curve.argmin())
        evidence += f", up from {figure(held.curve[lowest])} in epoch {lowest + 1}"
    if parameters := case.parameters:
        evidence += (
            f". The model has {counted(parameters, 'weight')} for {counted(case.rows, 'row')}"
        )
    stop = "Stop at the best epoch with callbacks=[nl.EarlyStopping()]. " * bool(has_turned)
    return Finding(
        "overfitting",
        evidence + ".",
        stop + "More rows help most; so can dropout, weight decay or a smaller network.",
    )
