"""A table as the arrays that a plain network trains on. The page's Python uses this too."""

from dataclasses import fields, replace
from typing import Any

from netling.core.dtypes import Array
from netling.tables.encoding import Encoder
from netling.tables.features import rows_of
from netling.tables.reading import ReadOptions
from netling.tasks.settings import Settings
from netling.tasks.table_predictor import TablePredictor
from netling.tasks.tables import Problem
from netling.training.model import Model


class TableData:
    """Reads, splits and encodes a table as `netling train` does, and takes `nl.train`'s options.

    `training` and `test` are pairs `(x, y)`. Scales are learnt from the training rows alone.
    """

    def __init__(self, data: Any, **options: Any) -> None:
        reading = {each.name: options.pop(each.name, None) for each in fields(ReadOptions)}
        self.problem = problem = Problem(data, Settings(**options), ReadOptions(**reading))
        self.kept, self.held, _ = problem.hold_out()
        classes = problem.target.classes
        self.encoder = Encoder.fit(
            rows_of(problem.features, self.kept),
            problem.truth[self.kept],
            None if classes is None else len(classes),
        )
        self.training, self.test = self._encoded(self.kept), self._encoded(self.held)

    def _encoded(self, rows: Array) -> tuple[Array, Array]:
        x = self.encoder.encode(rows_of(self.problem.features, rows))
        return x, self.encoder.encode_targets(self.problem.truth[rows])

    def predictor(self, network: Model) -> TablePredictor:
        """The trained network as a model that takes raw tables and answers in their terms."""
        target = replace(self.problem.target)
        target.learn_usual(self.problem.truth[self.kept])
        predictor = TablePredictor(network, target, self.problem.layout, self.encoder)
        predictor.remember_training_data(*self.problem.features)
        return predictor
