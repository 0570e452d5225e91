"""Trying other options on the training rows alone, so that the test score stays honest."""

from __future__ import annotations

import time
from functools import partial
from typing import Any, Protocol

import numpy as np

from netling.diagnosis import Findings, Repair, RepairTrial
from netling.diagnosis.probes import usual_rate
from netling.errors import Diverged, number
from netling.messages import Interface
from netling.options import NETWORK_OPTIONS
from netling.run import Run
from netling.tasks import pipeline
from netling.tasks.heads.base import metric_name
from netling.tasks.result import Result
from netling.tasks.summary import headline
from netling.training.callbacks import TimeLimit

Options = dict[str, Any]


class Repeatable(Protocol):
    """A call of `train` that can be made again."""

    options: Options
    interface: Interface

    @property
    def source(self) -> str | None: ...

    def load(self) -> pipeline.Problem: ...

    def train(self, **changes: Any) -> Result: ...


def repaired(
    job: Repeatable, run: Run, findings: Findings, result: Result | None, seconds: float
) -> tuple[Result | None, Repair]:
    """The result with the best fix if one helps, and all trials. A run that diverged has no result.

    The trials share `seconds`. The best one is then trained once more, on all training rows.
    """
    started, repair = time.perf_counter(), Repair(findings, result and result.model)
    changes = _candidates(findings, job.options, run)
    if not changes:
        return None, repair
    limit, problem = TimeLimit(number("The repair's seconds", seconds)), job.load()

    def scored(change: Options) -> tuple[int, dict[str, float]]:
        trial = pipeline.dry_run(problem.with_options(limit, **change, verbose=0))
        held, scores = trial.held_out, trial.scores
        assert held is not None
        assert scores is not None
        loss = trial.head.mean_loss(held.truth, held.outputs)
        return len(held.truth), {"loss": loss, metric_name(scores.metric): scores.score}

    before = repair.before = RepairTrial("none", failure=None if result else "diverged")
    if result is not None:
        before.carry_out(partial(scored, {}))
    for change in changes * (before.failure != "out of time"):
        code = job.interface.train_call(job.source, job.options | change)
        trial = RepairTrial(_in_words(change, job.interface), code)
        repair.trials.append(trial)
        if time.perf_counter() > started + seconds:
            trial.failure = "out of time"
            break
        trial.compare_with(before, trial.carry_out(partial(scored, change)) or 1)
    repair.seconds = time.perf_counter() - started
    while (best := repair.best) is not None:
        try:
            better = job.train(**changes[repair.trials.index(best)])
        except Diverged:
            best.failure, best.helped = "diverged", False
            continue
        repair.model, repair.remaining = better.model, better.findings
        note = f"Repaired ({best.change}). The fix was chosen without the held-out rows."
        if result is not None and result.scores is not None:
            note += f" Before it: {headline(result.scores, result.head)}."
        better.notes.append(note)
        return better, repair
    return None, repair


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


def _in_words(change: Options, interface: Interface) -> str:
    words = [interface.option(name, value) for name, value in change.items() if value is not None]
    if dropped := [interface.option(name) for name, value in change.items() if value is None]:
        words.append(f"without {', '.join(dropped)}")
    return ", ".join(words)
