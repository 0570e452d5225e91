"""A table as the arrays that a plain network trains on. The page's Python uses this too."""

from dataclasses import fields
from typing import Any

from netling.data.tables.reading import ReadOptions
from netling.tasks.settings import Settings
from netling.tasks.tables import Encoding, Problem


class TableData(Encoding):
    """Reads, splits and encodes a table as `netling train` does, and takes `nl.train`'s options.

    `training` and `test` are pairs `(x, y)`. Scales are learnt from the training rows alone.
    """

    def __init__(self, data: Any, **options: Any) -> None:
        reading = {each.name: options.pop(each.name, None) for each in fields(ReadOptions)}
        problem = Problem(data, Settings(**options), ReadOptions(**reading))
        self.kept, self.held, _ = problem.hold_out()
        super().__init__(problem, self.kept)
        self.training, self.test = self.encoded(self.kept), self.encoded(self.held)
