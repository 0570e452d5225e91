"""Whether what was learnt carries over to rows that the model never saw, output by output."""

import numpy as np

from netling.core.dtypes import Array
from netling.diagnosis.context import NO_BETTER, DiagnosisContext, ValidationLosses
from netling.diagnosis.evaluation import OutputLoss
from netling.diagnosis.findings import NO_SIGNAL_ADVICE, Finding, Rule
from netling.diagnosis.fixes import Change, ModelFixes, OptionFixes
from netling.messages import Message
from netling.text import counted, figure

_FEW_ROWS = 200
_EARLY_STOPPING = {"stops_early": True}


def has_too_few_rows(context: DiagnosisContext) -> bool:
    return context.rows <= _FEW_ROWS and _is_oversized(context)


def _is_oversized(context: DiagnosisContext) -> bool:
    return context.parameters > 40 * context.rows


def _smoothed(curve: Array) -> Array:
    """A running median, over a tenth of the curve's length up to 9 epochs."""
    reach = min(len(curve) // 20, 4)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(curve, reach, "edge"), 2 * reach + 1)
    return np.asarray(np.sort(windows)[:, reach])


def _has_learnt(output: OutputLoss, held: ValidationLosses) -> bool:
    """Whether a pattern carries over to new rows, even if the last loss does not show that."""
    if output.loss.is_classification and held.signal > 6:
        return True  # it is often right, but too sure when it is wrong
    has_seen_a_pattern = held.signal > 3 or _smoothed(held.curve).min() < 0.88 * held.baseline
    return has_seen_a_pattern and held.training_loss < NO_BETTER * output.training_baseline


class NoBetterThanBaseline(Rule):
    code = "no_better_than_baseline"
    title = "The model is no better than guessing"

    def check(self, context: DiagnosisContext) -> Finding | None:
        for output, held in context.validations.items():
            if output is None or context.evaluator is None:
                continue
            if held is None:
                rows, note = "training", ""
                loss, baseline = output.training_loss, output.training_baseline
                signal = output.signal(output.predictions, context.evaluator.training)
                has_learnt = loss < 0.99 * baseline and signal > 6
            else:
                rows, loss, baseline, note = "validation", held.loss, held.baseline, held.note
                has_learnt = _has_learnt(output, held)
            if has_learnt or loss < NO_BETTER * baseline:
                continue
            guess = "each class's share" if output.loss.is_classification else "the same value"
            return Finding(
                self.code,
                f"{note}The {rows} loss{output.of_output} is {figure(loss)}. Ignoring the inputs "
                f"and always answering with {guess} gives {figure(baseline)}.",
                NO_SIGNAL_ADVICE,
            )
        return None

    def model_fixes(self, fix: ModelFixes) -> list[Change]:
        return [_EARLY_STOPPING, fix.tuned]


class Overfitting(Rule):
    code = "overfitting"
    title = "The model is overfitting: it memorizes its training rows"
    is_mild = True
    option_advice = Message("More examples help most; so can fewer `epochs` or more `dropout`.")

    def check(self, context: DiagnosisContext) -> Finding | None:
        for output, held in context.validations.items():
            if held and (finding := self._check(context, output, held)):
                return finding
        return None

    def _check(
        self, context: DiagnosisContext, output: OutputLoss | None, held: ValidationLosses
    ) -> Finding | None:
        baseline = output.training_baseline if output else context.baseline
        curve = _smoothed(held.curve)
        best = int(curve.argmin())
        end = min(held.loss, float(curve[min(context.kept, len(curve) - 1)]))
        rise = end - curve[best]
        gap = end - held.training_loss * held.baseline / baseline
        kept_falling = held.training_curve[-1] < 0.95 * held.training_curve[best]
        # Most runs overfit a little. That is worth a finding if the model is far too large.
        least = (0.13 if _is_oversized(context) else 0.22) * held.baseline
        has_turned = kept_falling and rise > max(least, 0.25 * curve[best]) and gap > rise
        least = (0.14 if _is_oversized(context) else 0.4) * held.baseline
        is_apart = gap > max(least, 0.85 * end) and context.kept_epoch is None
        if not (has_turned or is_apart) or min(held.training_loss, curve[best]) < 0:
            return None
        of_output = output.of_output if output else ""
        evidence = (
            f"{held.note}The loss{of_output} is {figure(held.training_loss)} on the training "
            f"rows but {figure(held.loss)} on the validation rows"
        )
        advice = (
            "More rows help most; so can regularization (dropout or weight decay), or a smaller "
            "network."
        )
        if has_turned:
            lowest = int(held.curve.argmin())
            evidence += f", up from {figure(held.curve[lowest])} in epoch {lowest + 1}"
            stopping = "Use early stopping, which keeps the best epoch"
            advice = f"{stopping}: callbacks=[nl.EarlyStopping()]. {advice}"
        if context.parameters:
            weights, rows = counted(context.parameters, "weight"), counted(context.rows, "row")
            evidence += f". The model has {weights} for {rows}"
        return Finding(self.code, evidence + ".", advice)

    def model_fixes(self, fix: ModelFixes) -> list[Change]:
        regularizers: list[Change] = [
            {"dropout": 0.4},
            fix.adam | {"optimizer": "AdamW", "weight_decay": 2.0},
            {"widening": fix.plan.widening / 8},
        ]
        return [_EARLY_STOPPING, *(_EARLY_STOPPING | each for each in regularizers)]

    def option_fixes(self, fix: OptionFixes) -> list[Change]:
        best = int(np.argmin([*fix.facts.held_curve, np.inf]))
        return [{"dropout": 0.4}, {"epochs": max(best, 1)}]
