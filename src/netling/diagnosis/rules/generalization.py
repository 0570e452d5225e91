"""Whether what was learnt carries over to rows that the model never saw, output by output."""

import numpy as np

from netling.core.dtypes import Array
from netling.diagnosis.context import NO_BETTER, DiagnosisContext, ValidationLosses
from netling.diagnosis.evaluation import OutputLoss, balanced_error, recalls
from netling.diagnosis.findings import NO_SIGNAL_ADVICE, Finding, Rule
from netling.diagnosis.fixes import ADAM, Change, ModelFixes, OptionFixes
from netling.messages import Message
from netling.text import counted, figure

_FEW_ROWS = 200
MISSED = 0.15  # the recall up to which a class counts as not found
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


class RareClassMissed(Rule):
    """Its probe needs no training: it decides as if all classes were equally common."""

    code = "rare_class_missed"
    title = "The model hardly ever finds a rare class"
    is_in_data = True

    def check(self, context: DiagnosisContext) -> Finding | None:
        if (evaluator := context.evaluator) is None:
            return None
        for output in evaluator.outputs:
            if not output.has_classes or len(output.shape) > 1:
                continue
            rows, answers, name = evaluator.training, output.predictions, "training"
            known, _ = output.classes(answers, rows)
            if context.validation and context.held_outputs is not None:
                rows, name = context.validation, "validation"
                answers = output.select(context.held_outputs)
            truth, decided = output.classes(answers, rows)
            balanced = output.classes(answers, rows, balanced=True)[1]
            found, findable = recalls(truth, decided), recalls(truth, balanced)
            gain = balanced_error(truth, decided) - balanced_error(truth, balanced)
            for (column, label), recall in found.items():
                counts = dict(zip(*np.unique(known[:, column], return_counts=True), strict=True))
                count, rest = counts.get(label, 0), max(counts.values())
                wanted = int(np.sum(truth[:, column] == label))
                is_missed = wanted >= 5 and recall <= MISSED and 0 < count < rest / 3
                if not (is_missed and findable[column, label] > 0.4 and gain > 0.15 / len(counts)):
                    continue
                of_column = f" in column {column}" if truth.shape[1] > 1 else ""
                evidence = (
                    f"Class {label}{of_column}{output.of_output} has {count / len(known):.1%} of "
                    f"the training rows, and the model finds {round(recall * wanted)} of "
                    f"{wanted} such {name} rows. With all classes weighted alike it finds "
                    f"{round(findable[column, label] * wanted)}, with more false alarms."
                )
                advice = (
                    "Judge it by recall or F1, not by accuracy. Predict the class from a lower "
                    "probability, or give fit() a class_weight."
                )
                weights = {int(k): round(float(rest / n), 1) for k, n in counts.items()}
                class_weight = {output.name: weights} if output.name else weights
                fix = {} if of_column else {"class_weight": class_weight}
                return Finding(self.code, evidence, advice, fix)
        return None

    def model_fixes(self, fix: ModelFixes) -> list[Change]:
        return [{}]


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
        has_doubled = rise > max(0.1 * held.baseline, curve[best])
        has_risen = has_doubled or rise > max(least, 0.25 * curve[best])
        has_turned = kept_falling and has_risen and gap > rise
        least = (0.14 if _is_oversized(context) else 0.4) * held.baseline
        is_apart = gap > max(least, 0.85 * end) and context.kept_epoch is None
        if is_apart and context.is_pretrained:  # a gap that the run began with is not its doing
            is_apart = held.training_curve[0] - held.training_curve[-1] > gap / 2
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
            ADAM | {"optimizer": "AdamW", "weight_decay": 2.0},
            {"widening": fix.plan.widening / 8},
        ]
        return [_EARLY_STOPPING, *(_EARLY_STOPPING | each for each in regularizers)]

    def option_fixes(self, fix: OptionFixes) -> list[Change]:
        best = int(np.argmin([*fix.facts.held_curve, np.inf]))
        return [{"dropout": 0.4}, {"epochs": max(best, 1)}]
