"""How each output of a model does on rows that it was not trained on."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import Array
from netling.diagnosis.context import FEWEST_TO_SPLIT, DiagnosisContext
from netling.diagnosis.evaluation import OutputLoss, outputs_of
from netling.errors import Diverged

NO_BETTER = 0.96  # of a constant guess's loss


class ValidationLosses(NamedTuple):
    """From the run's own validation, or from a probe that repeated the run with rows held out."""

    training_curve: Array
    curve: Array
    training_loss: float
    loss: float
    baseline: float
    signal: float  # see `OutputLoss.signal`
    note: str = ""


class OutputFit:
    """The losses of one output among several, or else those of the whole model."""

    def __init__(self, context: DiagnosisContext, output: OutputLoss | None) -> None:
        self.context, self.output = context, output
        self.of_output = output.of_output if output else ""
        self.loss, self.baseline = context.loss, context.baseline
        self._log, self._scale = "loss", output.weight if output else 1.0
        if output and output.name and context.training:
            self.loss = output(context.outputs, context.training)
            self.baseline = output.baseline(context.training)
            self._log, self._scale = f"{output.name}_loss", 1.0

    @cached_property
    def validation(self) -> ValidationLosses | None:
        context, output, rows = self.context, self.output, self.context.validation
        curve = context.curve_of(f"val_{self._log}")
        if not len(curve):
            return self._repeated()
        loss, baseline, signal = float(curve[context.kept]), self.baseline, 0.0
        if output and rows and context.model and context.record:
            outputs = outputs_of(context.model, rows.x)
            baseline = self._scale * output.baseline(rows) or baseline
            signal = output.signal(outputs, rows)
            if context.record.callbacks and context.kept_epoch is None:  # one may have gone back
                loss = min(loss, self._scale * output(outputs, rows))
        training_curve = context.curve_of(self._log)
        return ValidationLosses(training_curve, curve, self.loss, loss, baseline, signal)

    def _repeated(self) -> ValidationLosses | None:
        """Only a training loss that looks too good to be true is worth the probe."""
        context, output, sets = self.context, self.output, self.context.sets
        if not (output and sets and context.kept_epoch is None and self._log in context.history):
            return None
        if not FEWEST_TO_SPLIT <= context.rows <= 2 * sets[0].size:
            return None
        if context.parameters < context.rows / 5 or not context.retraining:
            return None
        reference = context.reference_for(output)
        if not reference or context.steps > 5 * context.affordable_steps(context.batch_size):
            return None
        baseline, left = output.baseline(sets[1]), self.loss / self.baseline
        reachable = reference.held / (baseline or self.baseline)
        if not (reachable > NO_BETTER or (reachable > left + 0.15 and reachable > 2 * left)):
            return None
        with suppress(Diverged):
            history, model = context.repeated
            signal = output.signal(outputs_of(model, sets[1].x), sets[1])
            training, held = np.array(history[self._log]), np.array(history[f"val_{self._log}"])
            note = "The run had no validation rows, so it was repeated with a fifth held out. "
            baseline *= self._scale
            return ValidationLosses(training, held, training[-1], held[-1], baseline, signal, note)
        return None


def output_fits(context: DiagnosisContext) -> list[OutputFit]:
    """Outputs whose targets never vary are left out."""
    if not len(context.curve):
        return []
    if context.evaluator is None:
        return [OutputFit(context, None)]
    fits = [OutputFit(context, each) for each in context.evaluator.outputs]
    return [each for each in fits if each.baseline > 0]
