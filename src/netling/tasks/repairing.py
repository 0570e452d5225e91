"""`--repair`: trying other options on the training rows alone, so that the score stays honest."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from netling.diagnosis import Findings, Repair, RepairTrial
from netling.diagnosis.probes import usual_rate
from netling.errors import Diverged, number
from netling.run import Run
from netling.tasks.predictor import Result
from netling.tasks.reproduction import as_arguments, reproduction
from netling.tasks.settings import NETWORK_OPTIONS
from netling.tasks.wording import headline
from netling.text import flag
from netling.training.trainer import time_limit

Options = dict[str, Any]


def repaired(
    retrain: Callable[..., Result],
    source: str | None,
    options: Options,
    run: Run,
    findings: Findings,
    result: Result | None,
    seconds: float,
) -> tuple[Result | None, Repair]:
    """The result with the best fix, or else `result`, which is None if the run diverged.

    The trials share `seconds`. The best one is then trained once more, on all training rows.
    """
    started, repair = time.perf_counter(), Repair(findings, result and result.model)
    changes = _candidates(findings, options, run)
    if not changes:
        return result, repair
    with time_limit(number("The repair's seconds", seconds)):
        before = repair.before = RepairTrial("none", failure=None if result else "diverged")
        if result is not None:
            before.carry_out(partial(_rehearsed, retrain, {}))
        for change in changes * (before.failure != "out of time"):
            trial = RepairTrial(_in_words(change), reproduction(source, options | change))
            repair.trials.append(trial)
            if time.perf_counter() > started + seconds:
                trial.failure = "out of time"
                break
            trial.compare_with(before, trial.carry_out(partial(_rehearsed, retrain, change)) or 1)
    repair.seconds = time.perf_counter() - started
    while (best := repair.best) is not None:
        try:
            better = retrain(**changes[repair.trials.index(best)])
        except Diverged:
            best.failure, best.helped = "diverged", False
            continue
        repair.model, repair.remaining = better.model, better.findings
        note = f"Repaired ({best.change}). The fix was chosen without the held-out rows."
        if result is not None and result.scores is not None:
            note += f" Before it: {headline(result.scores, result.model.target)}."
        better.notes.append(note)
        return better, repair
    return result, repair


def _rehearsed(retrain: Callable[..., Result], change: Options) -> tuple[int, dict[str, float]]:
    """The number of validation rows, and the scores on them."""
    result = retrain(**change, rehearsal=True, verbose=0)
    assert result.scores is not None
    assert result.held_out is not None
    truth, outputs = result.held_out[:2]
    if result.model.target.classes is None:
        return len(truth), {"loss": result.scores.score**2, "RMSE": result.scores.score}
    chances = outputs[np.arange(len(truth)), truth][truth >= 0].clip(1e-7)
    return len(truth), {"loss": float(-np.log(chances).mean()), "accuracy": result.scores.score}


def _candidates(findings: Findings, options: Options, run: Run) -> list[Options]:
    """Changes to the options for the first two findings. None drops an option."""
    assert run.record is not None
    optimizer = run.record.model.optimizer
    given = {k for k, v in options.items() if v is not None}
    is_users = bool(given.intersection(NETWORK_OPTIONS))
    longer = {"epochs": max(5 * run.epochs, 30)}
    usual = {"learning_rate": usual_rate(optimizer)} if optimizer and is_users else {}
    rates = [optimizer.learning_rate / factor for factor in (10, 100) if is_users and optimizer]
    slower = [{"learning_rate": float(f"{rate:.2g}")} for rate in rates]
    hidden = np.atleast_1d(options.get("hidden") or []).tolist()
    wider = {"hidden": [max(width, 64) for width in [*hidden, 64, 64][: max(len(hidden), 2)]]}
    fixes: dict[str, list[Options]] = {
        "missing_activation": [{"activation": "relu"}],
        "vanishing_gradients": [{"activation": "relu"}, {"activation": "relu"} | usual],
        "diverged": [*slower, usual],
        "unstable": [*slower, usual],
        "dead_units": [{"activation": "leaky_relu"} | usual],
        "undertrained": [longer, usual, longer | usual],
        "underfitting": [wider, wider | {"dropout": None}],
        "overfitting": [
            {"dropout": 0.4},
            {"epochs": max(int(np.argmin([*run.history.get("val_loss", []), np.inf])), 1)},
        ],
    }
    changes = [change for each in findings[:2] for change in fixes.get(each.code, [])]
    changes += [dict.fromkeys([*NETWORK_OPTIONS, "epochs"])] * bool(findings)
    changes = [{k: v for k, v in each.items() if v != options.get(k)} for each in changes]
    return [each for place, each in enumerate(changes) if each and each not in changes[:place]]


def _in_words(change: Options) -> str:
    dropped = [flag(name) for name, value in change.items() if value is None]
    words = [" ".join(as_arguments(change)), f"without {', '.join(dropped)}" * bool(dropped)]
    return ", ".join(filter(None, words))
