"""Training on a table: decide, hold out, fit, score, explain."""

from dataclasses import replace
from typing import Any

import numpy as np

from netling.core.dtypes import Array
from netling.data.tables.columns import find_column
from netling.data.tables.reading import ReadOptions, read_table
from netling.errors import InputError, Interrupted
from netling.tables import holdout
from netling.tables.encoding import Encoder, Features
from netling.tables.features import FeatureMap, rows_of
from netling.tasks import influence, roles
from netling.tasks.predictor import HeldOut, Result
from netling.tasks.scoring import score
from netling.tasks.settings import Settings
from netling.tasks.table_predictor import (
    Layout,
    TablePredictor,
    built_in,
    fit_table,
    note_missing_targets,
)
from netling.training.model import Model

_FEWEST_ROWS = 5
_SMALL = 10_000  # rows; up to here each one counts, and training twice is cheap
_ENOUGH_TO_SCORE = 2000
_COLUMNS_SHOWN = 4  # beside the worst mistakes


class Problem:
    """A table's rows that have a target, as features, and all that was decided about it."""

    def __init__(self, data: Any, settings: Settings, options: ReadOptions) -> None:
        source = built_in(data)
        table = read_table(source, options)
        names = roles.find_columns(table, settings.target) or ["species"] * (source is not data)
        if not names:
            shown = ", ".join(table.names[:30]) + (", ..." if len(table.names) > 30 else "")
            raise InputError(f"Which column is to be predicted? Pass --target with one of: {shown}")
        self.target, targets = roles.target_columns(table, names, settings)
        truth, present = roles.read_truth(table, self.target, targets)
        self.notes = [*table.notes, *note_missing_targets(present)]
        if not present.all():
            table, truth = table.take(present.nonzero()[0]), truth[present]
        if len(table) < _FEWEST_ROWS:
            raise InputError(f"Only {len(table)} rows have a target; at least {_FEWEST_ROWS} must.")
        self.time, self.group = (
            None if name is None else find_column(table, str(name))
            for name in (settings.time, settings.group)
        )
        self.columns = roles.input_columns(table, settings, [*names, *filter(None, [self.group])])
        labelled = [each for each in self.columns if each.role == "category"]
        self.notes += roles.note_merged_labels(
            table, labelled + targets * bool(self.target.classes)
        )
        self.layout = Layout(table.names, FeatureMap.of(table, self.columns), targets)
        self.features, self.truth, self.settings = self.layout.inputs.apply(table), truth, settings
        self.table = table
        self.times = None if self.time is None else roles.times_of(table, self.time)
        if self.group is not None:
            self.groups: Array | None = roles.groups_of(table, self.group)
        else:
            self.groups, note = find_copies(self.features, truth)
            self.notes += filter(None, [note])

    def hold_out(self) -> holdout.Holdout:
        rows, share = len(self.truth), self.settings.test_share
        if share is None:
            share = min(max(_ENOUGH_TO_SCORE / rows, 0.05), 0.2)
        return self.split(np.arange(rows), share)

    def split(self, rows: Array, share: float) -> holdout.Holdout:
        """Hold a share of these rows out: by time, by group or at random."""
        if self.time is not None and self.times is not None:
            kept, held, how = holdout.by_time(self.time, self.times[rows], share)
        else:
            labels = None if self.target.classes is None else self.truth[rows]
            groups = None if self.groups is None else self.groups[rows]
            kept, held, how = holdout.at_random(
                len(rows), share, labels, groups, self.settings.seed
            )
            how = how if self.group is None else f"whole groups by {self.group}"
        return holdout.Holdout(rows[kept], rows[held], how)

    def keep(self, rows: Array) -> None:
        """Forget all other rows, and score on a fifth of these."""
        self.features, self.truth = rows_of(self.features, rows), self.truth[rows]
        self.times, self.groups = (
            None if each is None else each[rows] for each in (self.times, self.groups)
        )
        self.table, self.settings = self.table.take(rows), replace(self.settings, test_share=0.2)

    def fit(self, rows: Array | None = None) -> TablePredictor:
        """A model of the given rows, or of all."""
        features, truth, groups = self.features, self.truth, self.groups
        if rows is not None:
            features, truth = rows_of(features, rows), truth[rows]
            groups = None if groups is None else groups[rows]
        model = fit_table(features, truth, groups, self.target, self.layout, self.settings)
        model.remember_training_data(*self.features)
        return model


class Encoding:
    """A problem's rows as a plain network takes them, with scales from the `taught` rows alone."""

    def __init__(self, problem: Problem, taught: Array) -> None:
        self.problem, self.target, truth = problem, replace(problem.target), problem.truth[taught]
        self.target.learn_usual(truth)
        classes = None if self.target.classes is None else len(self.target.classes)
        self.encoder = Encoder.fit(rows_of(problem.features, taught), truth, classes)

    def encoded(self, rows: Array) -> tuple[Array, Array]:
        x = self.encoder.encode(rows_of(self.problem.features, rows))
        return x, self.encoder.encode_targets(self.problem.truth[rows])

    def predictor(self, network: Model) -> TablePredictor:
        """The trained network as a model that takes raw tables and answers in their terms."""
        predictor = TablePredictor(network, self.target, self.problem.layout, self.encoder)
        predictor.remember_training_data(*self.problem.features)
        return predictor


def find_copies(features: Features, truth: Array) -> tuple[Array | None, str | None]:
    targets = truth.reshape(len(truth), -1)
    return holdout.duplicate_groups([*features.numbers.T, *features.categories.T, *targets.T])


def train_table(data: Any, settings: Settings, options: ReadOptions) -> Result:
    problem = Problem(data, settings, options)
    if settings.rehearsal:
        everything = np.arange(len(problem.truth))
        problem.keep(everything if settings.test_share == 0 else problem.hold_out().training)
    rows, inputs, notes = len(problem.truth), problem.layout.inputs, problem.notes
    if problem.settings.test_share == 0:
        model = problem.fit()
        return Result(model, None, notes, model.network.history, rows, problem.columns)
    kept, held, how = problem.hold_out()
    model = problem.fit(kept)
    test, truth = rows_of(problem.features, held), problem.truth[held]
    outputs = model.from_features(test)
    scores = score(model.target, truth, outputs)
    result = Result(model, scores, notes, model.network.history, len(kept), problem.columns)
    result.held_out = HeldOut(truth, outputs)
    if settings.rehearsal:
        return result
    result.importance = influence.importance(model.from_features, inputs, model.target, test, truth)
    shown = problem.table.take(held)
    result.held_out = result.held_out._replace(
        names=[shown.where(row) for row in range(len(shown))],
        cells={name: shown[name].to_list() for name in list(result.importance)[:_COLUMNS_SHOWN]},
    )
    notes.append(f"{len(held):,} of {rows:,} rows were held out for the score: {how}.")
    if undated := rows - len(kept) - len(held):
        notes.append(f"{undated:,} rows have no {problem.time} and played no part in the score.")
    # The latest rows matter most for what comes next, so a split by time always trains again.
    if not settings.network_options and (rows <= _SMALL or problem.time is not None):
        try:
            result.model, result.training_rows = problem.fit(), rows
        except KeyboardInterrupt:
            raise Interrupted(model) from None  # the finished model is the better one
        notes.append("The saved model was then trained again in the same way, on all rows.")
    result.giveaways = influence.giveaways(
        inputs, model.target, problem.features, problem.truth, kept, held
    )
    return result
