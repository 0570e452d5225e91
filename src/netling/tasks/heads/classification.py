"""Classification: predicting one class out of several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from netling.core.dtypes import INT32, Array
from netling.data.tables.columns import Column
from netling.data.tables.table import RawTable
from netling.errors import InputError
from netling.messages import Message
from netling.preprocessing import portable
from netling.preprocessing.columns import label_codes
from netling.preprocessing.portable import Values
from netling.tasks.config import CLASSIFICATION
from netling.tasks.heads.base import Head, Scores, mean_over
from netling.text import printable

if TYPE_CHECKING:
    from netling.backends.onnx import Value

MOST_CLASSES = 1000
Label = str | bool | float | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Classification(Head, tag=CLASSIFICATION, kw_only=True):
    """The truth is a position in `classes`, or -1 for a class that training never saw."""

    task, loss, metric, error_name = CLASSIFICATION, "cross_entropy", "accuracy", "error rate"

    classes: list[Label]
    has_one_output: bool = False  # of a network that gives only the second of two classes

    @classmethod
    def of(cls, name: str, classes: list[Any], described_as: str | None = None) -> Self:
        subject = described_as or name
        if len(classes) < 2:
            raise InputError(
                f"{subject} has one class only, {classes[0]!r}, so there is nothing to learn."
            )
        if len(classes) > MOST_CLASSES:
            raise InputError(
                f"{subject} has {len(classes):,} different values, such as {classes[0]!r}, but the "
                f"limit is {MOST_CLASSES:,} classes. "
                + Message("Check the target; for numbers, use `task=regression`.")
            )
        return cls(names=[name], classes=classes, activation="softmax")

    def read_table(self, table: RawTable, columns: Sequence[Column]) -> tuple[Array, Array]:
        keys = {columns[0].key(str(each)): code for code, each in enumerate(self.classes)}
        return label_codes(columns[0], table, keys), columns[0].labels(table)[0] >= 0

    def read_array(self, y: Array) -> Array:
        labels, places = np.unique(y.argmax(1) if y.shape[1] > 1 else y[:, 0], return_inverse=True)
        position = {label: number for number, label in enumerate(self.classes)}
        return np.array([position.get(label, -1) for label in labels.tolist()], INT32)[places]

    def fit(self, truth: Array) -> Self:
        shares = np.bincount(truth, minlength=self.width) / len(truth)
        return replace(self, baseline=shares.tolist())

    def decode(self, network_outputs: Values) -> Values:
        probabilities = super().decode(network_outputs)
        if self.has_one_output:
            return portable.side_by_side(1 - probabilities, probabilities)
        return probabilities

    def predictions(self, outputs: Array) -> Array:
        return np.asarray(np.array(self.classes)[outputs.argmax(1)])

    def columns(self, outputs: Array) -> dict[str, Array]:
        shares = {f"probability_{name}": outputs[:, n] for n, name in enumerate(self.classes)}
        return {"prediction": self.predictions(outputs), **shares}

    def add_onnx_outputs(self, outputs: Value) -> None:
        from netling.backends.onnx.builder import INT64, ROWS

        builder = outputs.builder
        builder.metadata["classes"] = self.classes
        best = builder.add("ArgMax", [outputs], INT64, axis=1, keepdims=0)
        labels = builder.constant(np.array(self.classes))
        builder.output("prediction", labels.apply("Gather", best), [ROWS])
        builder.output("probabilities", outputs, [ROWS, self.width])

    def strata(self, truth: Array) -> Array:
        return truth

    def is_known(self, truth: Array) -> Array:
        return truth >= 0

    def error(self, truth: Array, outputs: Array) -> float:
        return float(np.mean(outputs.argmax(1) != truth))

    def mean_loss(self, truth: Array, outputs: Array) -> float:
        of_truth = outputs[np.arange(len(truth)), truth][truth >= 0]
        return float(-np.log(of_truth.clip(1e-7)).mean())

    def score(self, truth: Array, outputs: Array) -> Scores:
        count, chosen, known = self.width, outputs.argmax(1), truth >= 0
        pairs = truth[known].astype(np.int64) * count + chosen[known]
        confusion = np.bincount(pairs, minlength=count**2).reshape(count, count)
        right, actual = confusion.diagonal(), confusion.sum(1)
        guessed = np.bincount(chosen, minlength=count)
        details = {
            str(name): {
                "rows": int(actual[n]),
                "precision": float(right[n] / max(guessed[n], 1)),
                "recall": float(right[n] / max(actual[n], 1)),
                "f1": float(2 * right[n] / max(actual[n] + guessed[n], 1)),
                "auc": area_under_curve(truth == n, outputs[:, n]),
            }
            for n, name in enumerate(self.classes)
        }
        # Of two classes the second is the positive one. More are averaged, if they occur at all.
        counted = [1] if count == 2 else np.flatnonzero(actual + guessed).tolist()
        averaged = {name: details[name] for name in (str(self.classes[n]) for n in counted)}
        accuracy = float(right.sum() / len(truth))
        others = {name: mean_over(averaged, name) for name in ("precision", "recall", "f1", "auc")}
        metrics = {"accuracy": accuracy, **others}
        scores = Scores(
            len(truth), "accuracy", accuracy, None, metrics, details, confusion.tolist()
        )
        if self.baseline is not None:
            commonest = int(np.argmax(self.baseline))
            scores.baseline = float(np.mean(truth == commonest))
            scores.baseline_name = f"always {printable(self.classes[commonest])}"
        return scores

    def beats_baseline(self, scores: Scores) -> bool:
        """With a rare class, a useful model may not win on accuracy, but it ranks the rows well."""
        baseline = scores.baseline or 0
        accuracy_noise = math.sqrt(baseline * (1 - baseline) / scores.rows)
        sizes = [each["rows"] for each in scores.details.values() if each["rows"]]
        auc_noise = math.sqrt(sum(1 / size for size in sizes) / 12) / max(len(sizes) - 1, 1)
        ranks_well = (scores.metrics["auc"] or 0) > 0.5 + min(2.5 * auc_noise, 0.25)
        return ranks_well or scores.score > baseline + min(2.5 * accuracy_noise, 0.2)

    def is_nearly_perfect(self, training_truth: Array, truth: Array, guesses: Array) -> bool:
        of_baseline = np.count_nonzero(truth != np.bincount(training_truth).argmax())
        return bool(of_baseline >= 5 and np.count_nonzero(truth != guesses) <= 0.03 * of_baseline)

    def describe(self) -> str:
        shown = ", ".join(map(str, self.classes[:6])) + (", ..." if self.width > 6 else "")
        return f"classification into {self.width} classes ({shown})"

    def format_score(self, value: float) -> str:
        return f"{value:.1%}"

    def explain_score(self, value: float, subject: str) -> str:
        return f"{subject} is right on {value:.1%}"

    @property
    def metrics_scope(self) -> str:
        return f"for {printable(self.classes[1])}" if self.width == 2 else "mean over classes"

    def suits(self, outputs: int) -> bool:
        return len(self.names) == 1 < self.width and super().suits(
            outputs * (1 + self.has_one_output)
        )


def area_under_curve(is_member: Array, probabilities: Array) -> float | None:
    """How often a member of a class ranks above a row outside it. Ties count half."""
    members, others = probabilities[is_member], np.sort(probabilities[~is_member])
    if not len(members) or not len(others):
        return None
    below = np.searchsorted(others, members, "left") + np.searchsorted(others, members, "right")
    return float(below.mean() / 2 / len(others))
