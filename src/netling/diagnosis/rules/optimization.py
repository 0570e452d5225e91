"""Why a sound network did not reach a loss that is within reach: its steps, its time, its size."""

import math

import numpy as np

from netling.diagnosis.context import ROOM, DiagnosisContext
from netling.diagnosis.findings import Finding, Rule
from netling.diagnosis.fixes import Change, ModelFixes, OptionFixes
from netling.diagnosis.probes import BATCH, ProbeLosses
from netling.messages import Message
from netling.text import counted, figure

_RAISE_THE_RATE = "Raise the learning rate"


class Divergence(Rule):
    code = "diverged"
    title = "Training diverged"
    option_advice = Message("Choose a value of `learning_rate` that is 10 to 100 times lower.")

    def check(self, context: DiagnosisContext) -> Finding | None:
        evidence = f"The loss or a weight became infinite or NaN in epoch {context.run.epochs}."
        gradients = [each.first_gradient for each in context.layers]
        if gradients and not all(map(math.isfinite, [context.first.loss, *gradients])):
            return Finding(
                self.code,
                f"{evidence} The loss or its gradient was not finite even before the first step.",
                "Look for a division by zero, or the logarithm or root of zero or less.",
            )
        losses = context.first.loss, *context.curve
        known = [figure(each) for each in losses if np.isfinite(each)]
        if len(known) > 1:
            evidence += f" It had started at {known[0]} and last was {known[-1]}."
        elif known:
            evidence += f" It had started at {known[0]}."
        rate = f" from {figure(context.rate)}" if context.rate > 0 else ""
        return Finding(
            self.code,
            evidence,
            f"Lower the learning rate{rate} by a factor of 10 to 100, or clip gradients with the "
            "optimizer's global_clipnorm=1.0.",
        )

    def model_fixes(self, fix: ModelFixes) -> list[Change]:
        return fix.lower_rates

    def option_fixes(self, fix: OptionFixes) -> list[Change]:
        return fix.lower_rates


class Unstable(Rule):
    code = "unstable"
    title = "Training is unstable"
    is_mild = True
    option_advice = Message("Choose a value of `learning_rate` that is about 10 times lower.")

    def check(self, context: DiagnosisContext) -> Finding | None:
        if not (evidence := context.jumps or _overshooting(context)):
            return None
        rate = context.rate
        how = f"from {figure(rate)} to about {figure(rate / 10)}" if rate > 0 else "tenfold"
        return Finding(self.code, evidence, f"Lower the learning rate {how}, or let it decay.")

    def model_fixes(self, fix: ModelFixes) -> list[Change]:
        return fix.lower_rates

    def option_fixes(self, fix: OptionFixes) -> list[Change]:
        return fix.lower_rates


def _overshooting(context: DiagnosisContext) -> str | None:
    """Evidence that the same network does much better at a lower learning rate."""
    probes, usual = context.probes, context.usual_rate
    if not (probes and probes.can_retrain and context.has_high_rate and context.room):
        return None
    rate = min(context.rate / 10, 2 * usual)
    calmer = probes.retrained(rate, context.steps, min(context.batch_size, 4 * BATCH))
    if context.rate > 20 * usual and probes.longer and probes.longer.held < calmer.held:
        rate, calmer = usual, probes.longer  # more time would not help at its own rate
    if not probes.gain(calmer) > context.room / 2:
        return None
    return (
        f"The steps overshoot: the loss stays at {figure(probes.own.held)}, while the same "
        f"network at a learning rate of {figure(rate)} reached {figure(calmer.held)} in a test."
    )


class Undertrained(Rule):
    code = "undertrained"
    title = "The model has not finished learning"
    is_mild = True

    def check(self, context: DiagnosisContext) -> Finding | None:
        if (test := _unfinished(context)) is None:
            return None
        how = "still falling" if context.fall > ROOM / 2 else "far from what it can reach"
        if context.has_hardly_moved:
            moved = max(each.update for each in context.layers)
            how = f"the weights have moved by only {moved:.2%}"
        advice = "Train for more epochs."
        if context.rate < context.usual_rate / 8:
            advice = (
                f"{_RAISE_THE_RATE} from {figure(context.rate)} to about "
                f"{figure(context.usual_rate)}, and train for more epochs if the loss still falls."
            )
        return Finding(
            self.code,
            f"After {counted(context.run.epochs, 'epoch')} the training loss is "
            f"{figure(context.loss)} and {how}.{test}",
            advice,
        )

    def advice_for_options(self, finding: Finding) -> str:
        if finding.advice.startswith(_RAISE_THE_RATE):
            return Message("Raise `learning_rate`, or allow more `epochs`.")
        return Message("Allow more `epochs`.")

    def model_fixes(self, fix: ModelFixes) -> list[Change]:
        faster = [{"rate": fix.usual_rate}] if fix.plan.rate < fix.usual_rate / 8 else []
        return [*faster, fix.longer(), fix.tuned]

    def option_fixes(self, fix: OptionFixes) -> list[Change]:
        longer = {"epochs": max(5 * fix.facts.run.epochs, 30)}
        return [longer, fix.usual_rate, longer | fix.usual_rate]


def _unfinished(context: DiagnosisContext) -> str | None:
    """None if more steps would not help, and else what a probe showed, if one did."""
    probes, room = context.probes, context.room
    if probes is None or context.better is None:
        is_stuck = context.is_stuck
        if context.evaluator is None:  # without a baseline, only the rate can tell
            is_stuck = context.is_first_fit and context.rate < context.usual_rate / 100
        is_slow = is_stuck and context.has_hardly_moved and not context.can_retrain
        return "" if context.falls_steeply_unprobed or is_slow else None
    if not room:
        return None
    if (longer := probes.longer) is None:
        is_unfinished = context.has_hardly_moved or context.fall > room or context.run.epochs <= 5
    elif probes.gain(longer) > 0.65 * room:
        return (
            f" In a test with more steps, the same network went from {figure(probes.own.held)} to "
            f"{figure(longer.held)}."
        )
    else:
        is_unfinished = context.has_hardly_moved and probes.gain(longer) > room / 3
    return f" {_reached(context.better)}." if is_unfinished else None


def _reached(better: ProbeLosses) -> str:
    return f"A plain network of 2 hidden layers reached {figure(better.held)} in a test"


class Underfitting(Rule):
    """It is checked last: a probe does better, and neither the rate nor the epochs explain that."""

    code = "underfitting"
    title = "The model is underfitting: it is too simple for the data"
    is_mild = True
    option_advice = Message("Choose wider or more layers with `hidden`, or lower `dropout`.")

    def check(self, context: DiagnosisContext) -> Finding | None:
        if not (context.probes and context.better and context.room):
            return None
        return Finding(
            self.code,
            f"Even on the training rows the loss stays at {figure(context.loss)}, where a constant "
            f"guess has {figure(context.baseline)}. {_reached(context.better)}, against this "
            f"model's {figure(context.probes.own.held)}.",
            "Use wider or more hidden layers with an activation such as relu, and less "
            "regularization (dropout or weight decay) if there is any.",
        )

    def model_fixes(self, fix: ModelFixes) -> list[Change]:
        depth = len(fix.facts.wiring.chain(fix.facts.last))
        added = fix.plan.added_layers + (max(3 - depth, 0) if depth else 0)
        larger = {"widening": 4 * fix.plan.widening, "added_layers": added}
        plain = {"dropout": 0.0, "activation": "relu"}
        return [larger, larger | fix.adam | fix.longer(time_share=0.1) | plain]

    def option_fixes(self, fix: OptionFixes) -> list[Change]:
        hidden = np.atleast_1d(fix.options.get("hidden") or []).tolist()
        while len(hidden) < 2:
            hidden.append(64)
        wider = {"hidden": [max(width, 64) for width in hidden]}
        return [wider, wider | {"dropout": None}]
