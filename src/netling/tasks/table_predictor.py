"""The predictor that takes tables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from msgspec import Struct

from netling.core.dtypes import FLOAT32, FLOAT64, Array
from netling.data.tables.columns import Column
from netling.data.tables.reading import find_columns, read_like_training
from netling.data.tables.table import RawTable
from netling.errors import InputError
from netling.messages import Message
from netling.models.tabular_blend import EnsembleBlend, member_outputs
from netling.options import PredictOptions, ReadOptions, check_share
from netling.preprocessing.table import TablePreprocessor
from netling.serialization.records import from_json, require_valid, to_json
from netling.tasks.explanations import Contributions, shapley_values
from netling.tasks.heads.regression import Regression
from netling.tasks.intervals import Evidence, Intervals
from netling.tasks.labelled_rows import labelled_rows
from netling.tasks.predictor import Predictions, Predictor
from netling.tasks.profile import ColumnProfile
from netling.tasks.sources import bundled_table
from netling.training.model import Model

if TYPE_CHECKING:
    from netling.backends.onnx import Builder

_BATCH = 64  # rows; with one size for all tables, only one program is compiled
Inputs = dict[str, Array]  # the columns as their encoders read them


class TrainingSummary(Struct):
    """What is kept of the training rows. A model from the playground or an old file has none."""

    profiles: dict[str, ColumnProfile] = {}
    references: list[list[float]] = []  # rows of the matrix, from which `explain` starts
    intervals: list[Intervals] = []  # for each target of a regression
    weight: str | None = None  # the column of weights


class TablePredictor(Predictor):
    """Takes a file or a frame. Columns are matched by name and read as they were in training."""

    kind, preprocessor_type = "table", TablePreprocessor
    extras = "keep", "interval", "explain"
    preprocessor: TablePreprocessor
    summary = TrainingSummary()

    @classmethod
    def from_model(cls, network: Model) -> Self:
        predictor, place = super().from_model(network), "training rows"
        summary = from_json(TrainingSummary, network.metadata.get("summary", {}), place)
        encoders, width = predictor.preprocessor.encoders, predictor.preprocessor.width
        names = [each.column.name for each in encoders if each.role != "text"]
        require_valid(all(len(row) == width for row in summary.references), place)
        require_valid(len(summary.intervals) in (0, predictor.head.width), place)
        require_valid(all(each.suits(names) for each in summary.intervals), place)
        predictor.summary = summary
        return predictor

    def remember(self, summary: TrainingSummary) -> None:
        self.summary, self.network.metadata["summary"] = summary, to_json(summary)

    def _takes(self, row_shape: Any) -> bool:
        preprocessor = self.preprocessor
        targets = [column.name for column in preprocessor.targets]
        is_whole = preprocessor.is_valid and targets in ([], self.head.names)
        return is_whole and row_shape == (preprocessor.width,)

    def predict_interval(
        self, data: Any, level: float = 0.9, **options: Any
    ) -> tuple[Array, Array]:
        """Lower and upper bounds, between which about this share of the true values lie."""
        level = check_share("level", level)
        lower, upper = self._bounds(self._inputs(data, ReadOptions(**options)), level)
        return self.head.predictions(lower), self.head.predictions(upper)

    def explain(self, data: Any, **options: Any) -> Contributions:
        """For each column, how much it adds to each row's prediction: its Shapley values.

        With the result's `baseline`, they sum to the prediction. For two classes that is the
        probability of the positive one, and for more, of the predicted one.
        """
        return self._contributions(self._inputs(data, ReadOptions(**options)))

    def outputs(self, data: Any, options: ReadOptions | None = None) -> Array:
        return self.outputs_for(self._inputs(data, options))

    def tabulate(self, data: Any, options: PredictOptions) -> tuple[dict[str, Any], list[str]]:
        table = self._read(data, options, [], as_written=bool(options.keep))
        kept = {name: table.text(name) for name in find_columns(table, options.keep)}
        inputs = self.preprocessor.read(table)
        columns = self.head.columns(self.outputs_for(inputs))
        if options.interval is not None:
            lower, upper = self._bounds(inputs, options.interval)
            columns |= self.head.for_each_target("lower", lower)
            columns |= self.head.for_each_target("upper", upper)
        if options.explain:
            found = self._contributions(inputs)
            titled = {f"contribution_{name}": values for name, values in found.items()}
            for title, values in ({"baseline": found.baseline} | titled).items():
                columns |= self.head.for_each_target(title, values.reshape(len(table), -1))
        for name in kept.keys() & columns.keys():
            problem = "`keep` names {name!r}, which is also an output. Rename that column."
            raise InputError(Message(problem, name=name))
        return kept | columns, [*table.notes, *self._note_odd_values(table, inputs)]

    def outputs_for_encoded(self, x: Array) -> Array:
        outputs: Array = self.head.decode(
            self.network.predict(x, batch_size=_BATCH).astype(FLOAT64)
        )
        return outputs

    def _read(
        self,
        data: Any,
        options: ReadOptions | None,
        targets: list[Column],
        as_written: bool = False,
    ) -> RawTable:
        used = [each.column for each in self.preprocessor.encoders] + targets
        return read_like_training(
            bundled_table(data) or data,
            options,
            self.preprocessor.names,
            used,
            self.reading,
            self.head.names,
            as_written,
        )

    def _inputs(self, data: Any, options: ReadOptions | None) -> Inputs:
        """For Python, which warns of what the command notes."""
        if inputs := self._usual_records(data, options):
            return inputs
        table = self._read(data, options, [])
        inputs = self.preprocessor.read(table)
        self._warn(self._note_odd_values(table, inputs))
        return inputs

    def _usual_records(self, data: Any, options: ReadOptions | None) -> Inputs | None:
        """The shortest way, for a few records that need no option and call for no note."""
        trained, profiles = self.reading, self.summary.profiles
        given = vars(options).values() if options else ()
        if any(each is not None and each is not False for each in given):
            return None
        if trained.missing is not None or trained.decimal == ",":
            return None
        inputs = self.preprocessor.read_records(data) or {}
        fills_down = isinstance(trained.fill_down, list | tuple) and trained.fill_down
        if fills_down and any(len(values) > 1 for values in inputs.values()):
            return None
        is_usual = all(profiles[name].is_usual(inputs[name]) for name in inputs.keys() & profiles)
        return inputs if is_usual else None

    def _note_odd_values(self, table: RawTable, inputs: Inputs) -> list[str]:
        notes = []
        for encoder in self.preprocessor.encoders:
            values = inputs[name := encoder.column.name]
            if name in self.summary.profiles:
                notes += self.summary.profiles[name].notes(encoder.column, values, table)
            if encoder.role == "category" and values.min() < 0:
                notes += encoder.note_unseen(table)
        return notes

    def _contributions(self, inputs: Inputs) -> Contributions:
        """Zeros stand for the median of a number, and for a missing category."""
        references = np.array(self.summary.references or [[0] * self.preprocessor.width], FLOAT32)
        return shapley_values(self, self.preprocessor.transform(inputs), references)

    def evidence(self, inputs: Inputs, x: Array, outputs: Array) -> list[Evidence]:
        """For each target of a regression. `x` is the matrix of the `inputs`."""
        head, ensemble = self.head, next(iter(getattr(self.network, "layers", [])), None)
        assert isinstance(head, Regression)
        disagreement = np.zeros(outputs.shape)
        if isinstance(ensemble, EnsembleBlend):
            members = head.decode(member_outputs(ensemble, x, self.network.device).astype(FLOAT64))
            disagreement = head.stabilized(members).std(1)
        pairs = zip(head.stabilized(outputs).T, disagreement.T, strict=True)
        return [Evidence(inputs, *pair) for pair in pairs]

    def interval_scores(self, inputs: Inputs, truth: Array) -> Array:
        """Of rows that it never learnt: each target's errors, divided by their expected sizes."""
        if not isinstance(self.head, Regression):
            return np.zeros((len(truth), 0))
        x, stabilized = self.preprocessor.transform(inputs), self.head.stabilized(truth)
        evidence = self.evidence(inputs, x, self.outputs_for_encoded(x))
        each = zip(self.summary.intervals, evidence, stabilized.T, strict=True)
        return np.column_stack([intervals.scores_of(known, y) for intervals, known, y in each])

    def _bounds(self, inputs: Inputs, level: float) -> tuple[Array, Array]:
        if not isinstance(self.head, Regression):
            raise InputError("Intervals are for regression. Classes have probabilities instead.")
        if not self.summary.intervals:
            raise InputError("This model was saved without intervals. Train it again to get them.")
        x = self.preprocessor.transform(inputs)
        outputs = self.outputs_for_encoded(x)
        each = zip(self.summary.intervals, self.evidence(inputs, x, outputs), strict=True)
        reach = np.column_stack([intervals.half_widths(known, level) for intervals, known in each])
        centres = self.head.stabilized(outputs)
        return self.head.from_stabilized(centres - reach), self.head.from_stabilized(
            centres + reach
        )

    def _run_with_truth(self, data: Any, options: ReadOptions) -> Predictions:
        targets = self.preprocessor.targets
        if not targets:
            raise InputError("This model does not know its target's column. Use predict() instead.")
        table = self._read(data, options, targets)
        weight = self.summary.weight
        is_weighted = weight is not None and weight in table
        rows = labelled_rows(table, self.head, targets, weight if is_weighted else None)
        table, truth, weights, _, notes = rows
        if weight and not is_weighted:
            notes.append(f"There is no column {weight!r} of weights, so all rows count alike.")
        self.head.check(truth)
        if unknown := np.count_nonzero(~self.head.is_known(truth)):
            notes.append(
                f"{unknown:,} rows have a class that training never saw; they count as wrong."
            )
        inputs = self.preprocessor.read(table)
        notes += self._note_if_trained_on(inputs) or self._note_odd_values(table, inputs)
        return Predictions(self.outputs_for(inputs), notes, truth, weights)

    def _add_to_onnx(self, builder: Builder) -> None:
        from netling.backends.onnx.builder import ROWS
        from netling.training.exporting import add_model

        outputs, columns = ("prediction", "probabilities"), {}
        builder.metadata["inputs"] = {}
        for encoder in self.preprocessor.encoders:
            name = encoder.column.name
            if name in outputs:  # an input cannot have the name of an output
                while name in (*outputs, *self.preprocessor.names):
                    name += "_"
            cells = builder.input(name, encoder.onnx_type, [ROWS])
            columns[encoder.column.name] = encoder.read_onnx(cells)
            builder.metadata["inputs"][name] = encoder.role
        network_outputs, _ = add_model(self.network, self.preprocessor.transform(columns))
        self.head.add_onnx_outputs(self.head.decode(network_outputs.astype(FLOAT64)))
