"""`nl.sweep`: check what was asked for, split the rows once, and run the trials."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from os import PathLike
from typing import Any

from netling.data.arrays import column_names
from netling.errors import InputError, one_of, whole_number
from netling.progress import ProgressBar
from netling.sweeps.cluster import ClusterExecutor
from netling.sweeps.data import hold_out, read_pair, read_validation
from netling.sweeps.executors import LocalExecutor
from netling.sweeps.leaderboard import Leaderboard
from netling.sweeps.result import Sweep, SweepInterrupted
from netling.sweeps.search import Search
from netling.sweeps.space import Space
from netling.sweeps.trial_log import TrialLog
from netling.sweeps.trials import TrialRunner
from netling.training.model import Model

_FIT_OPTIONS = "callbacks", "class_weight", "shuffle"


def sweep(
    build: Callable[..., Model],
    x: Any,
    y: Any = None,
    grid: Mapping[str, Any] | None = None,
    *,
    epochs: int = 50,
    batch_size: int = 32,
    validation_split: float = 0.2,
    validation_data: Any = None,
    repeats: int = 1,
    trials: int | None = None,
    monitor: str | None = None,
    mode: str = "auto",
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    verbose: int = 1,
    **fit_options: Any,
) -> Sweep:
    """A grid search: train `build(**hyperparameters)` for each combination, and compare them.

    `x` and `y` are as for `fit`: arrays, or dictionaries or tuples of them, and `y` may be None.
    `grid` lists values for arguments of `build`, and for "epochs" and "batch_size". Each
    combination is trained with `repeats` seeds. With `trials`, Optuna picks that many combinations,
    and a `Between` may stand for a list. The lowest "val_loss" wins, unless `monitor` names a
    compiled metric.

    A sweep resumes from the folder `out`. It runs in `workers` processes, by default one for each
    core unless it is brief, or on the Dask cluster at the address `scheduler`; the results are the
    same. `callbacks`, `class_weight` and `shuffle` are passed on to `fit`.
    """
    space, repeats = Space(grid), whole_number("repeats", repeats)
    count, arguments = space.count(trials, repeats), space.arguments_of(build)
    if monitor is None and "loss" in space.axes:
        raise InputError(
            "Different losses cannot be compared by their values. Compile a metric, and name it: "
            'monitor="val_mae", for example.'
        )
    known = *_FIT_OPTIONS, *sweep.__kwdefaults__  # type: ignore[misc]
    for name in fit_options.keys() - _FIT_OPTIONS:
        raise InputError(f"Write {one_of('option', name, known)} instead of {name}.")
    seed, columns = whole_number("seed", seed, 0), column_names(x)
    workers = None if workers is None else whole_number("workers", workers)
    training = read_pair(x, y)
    if validation_data is None:
        order = seed if fit_options.get("shuffle", True) else None
        training, validation = hold_out(training, validation_split, order)
    else:
        validation = read_validation(validation_data, training, columns)
    sizes = whole_number("epochs", epochs), whole_number("batch_size", batch_size)
    runner = TrialRunner(build, arguments, training, validation, columns, *sizes, seed, fit_options)
    search = Search(space, count, seed) if count < space.size else None
    log = None if out is None else TrialLog(out, runner)

    with closing(ProgressBar("trial", count * repeats, verbose)) as progress:
        leaderboard = Leaderboard(str(monitor or "val_loss"), mode, repeats, log, progress)
        rounds = search.rounds(leaderboard.cost) if search else [list(space.combinations())]
        try:
            with (
                LocalExecutor(runner, space, leaderboard.receive, workers)
                if scheduler is None
                else ClusterExecutor(runner, leaderboard.receive, scheduler)
            ) as executor:
                for combinations in rounds:
                    executor.run(runner.jobs(leaderboard.add_rows(combinations)))
            result = Sweep(runner, list(space.axes), leaderboard)
            # Now, before the user changes what `build` reads. An error must not cost the table,
            # and comes again when `best` is asked for.
            with suppress(Exception):
                _ = result.best
        except KeyboardInterrupt:
            raise SweepInterrupted(Sweep(runner, list(space.axes), leaderboard)) from None
    return result
