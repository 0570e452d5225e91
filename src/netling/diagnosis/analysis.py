"""What the learning curves and the probes say about a run. Several rules draw on each fact."""

from functools import cached_property

import numpy as np

from netling.core.pytree import leaves
from netling.diagnosis import probes
from netling.diagnosis.context import DiagnosisContext
from netling.diagnosis.probes import ProbeLosses
from netling.diagnosis.validation import OutputFit, output_fits
from netling.text import figure

# Shares of a constant guess's loss. Most runs could do a little better, so that is worth a finding
# only if their settings are suspect.
ROOM, _CLEAR_ROOM = 0.1, 0.25
_NOT_LEARNT = 0.93
_FEW_STEPS = 50


class LossAnalysis:
    """Each fact is worked out when it is first needed, as some take a probe."""

    def __init__(self, context: DiagnosisContext) -> None:
        self.context = context
        self.left = context.loss / context.baseline  # the share of the loss that was not removed
        self.is_stuck = context.evaluator is not None and self.left > _NOT_LEARNT
        self.has_high_rate = context.rate > 3 * context.usual_rate
        self.has_hardly_moved = max((each.update for each in context.layers), default=1) < 0.05

    @cached_property
    def fits(self) -> list[OutputFit]:
        return output_fits(self.context)

    @cached_property
    def struggles(self) -> bool:
        """Whether the run went badly in any way."""
        if self.context.run.has_diverged or self.jumps or self.is_stuck:
            return True
        return self.better is not None or self.falls_steeply_unprobed

    @cached_property
    def jumps(self) -> str | None:
        """Evidence that the training loss jumps up, by amounts that matter."""
        context = self.context
        curve = context.curve[: context.kept + 1]
        if not len(curve):
            return None
        floor = (0.03 if self.has_high_rate else 0.1) * context.baseline
        rises = (curve[1:] > 1.25 * curve[:-1]) & (np.diff(curve) > floor)
        if rises.sum() >= max(3, 0.1 * len(curve)):
            worst = int(np.diff(curve).argmax())
            return (
                f"The training loss jumped up in {rises.sum()} of {len(curve)} epochs, as from "
                f"{figure(curve[worst])} to {figure(curve[worst + 1])} in epoch {worst + 2}."
            )
        last, best = curve[-1], int(curve.argmin())
        if last > 1.5 * curve[best] and last - curve[best] > 5 * floor:
            return (
                f"The training loss rose from {figure(curve[best])} in epoch {best + 1} to "
                f"{figure(last)}."
            )
        if curve.max() > 4 * max(context.first.loss, context.baseline) and context.layers:
            return (
                f"The training loss shot up from {figure(context.first.loss)} before training to "
                f"{figure(curve.max())} in epoch {int(curve.argmax()) + 1}."
            )
        return None

    @cached_property
    def fall(self) -> float:
        """How much more of the baseline's loss would go in as many epochs again, at this speed."""
        context, curve = self.context, self.context.curve
        if not len(curve) or context.kept < 0.8 * (len(curve) - 1):
            return 0.0
        if len(curve) > 1:
            span = max(len(curve) // 4, 1)
            curves = [each for each in (curve, context.held_curve) if len(each)]
            drop = min(each[-1 - span] - each[-1] for each in curves) / span * len(curve)
        elif context.evaluator:  # the epoch's mean is about the loss halfway through
            drop = 2 * (curve[0] - context.loss)
        else:
            drop = context.first.loss - context.last.loss
        return float(np.nan_to_num(drop / context.baseline))

    @property
    def falls_steeply_unprobed(self) -> bool:
        """Without probes, only a curve that is far from flat shows that more is to be had."""
        context = self.context
        steep = ROOM if context.rows and context.steps < _FEW_STEPS else 0.3
        return self.left > 0.3 and self.fall > steep and context.retraining is None

    @cached_property
    def longer(self) -> ProbeLosses | None:
        """The same network, trained for long at a usual rate."""
        context = self.context
        if context.retraining is None:
            return None
        steps = min(probes.MOST_STEPS, context.affordable_steps(probes.BATCH))
        return context.retraining.best_at(context.usual_rate, steps, probes.BATCH)

    @cached_property
    def better(self) -> ProbeLosses | None:
        """A probe that clearly beats the run, if there is one."""
        context = self.context
        if self.left < ROOM or context.sets is None:
            return None
        if context.gain(context.reference) > ROOM:
            return context.reference
        # A plain network says little about images, sequences or ids, so the model is its own probe.
        is_flat = all(each.ndim <= 2 for each in leaves(context.sets[0].x))
        is_plain = is_flat and context.first.starts_with_a_matrix
        may_gain = self.fall > ROOM or self.is_stuck or self.has_hardly_moved
        is_worth_it = may_gain and (not is_plain or self.fall > 2 * ROOM)
        return self.longer if is_worth_it and context.gain(self.longer) > ROOM else None

    @cached_property
    def room(self) -> float:
        """By how much the `better` probe beats the run, or 0 if that is not worth a finding."""
        context = self.context
        if self.better is None:
            return 0.0
        widths = [each.weights[0].shape[-1] for each in context.wiring.hidden(context.last)]
        is_brief = context.run.epochs <= 5 or context.rate < context.usual_rate / 20
        least = _CLEAR_ROOM if widths else (ROOM + _CLEAR_ROOM) / 2
        if is_brief or self.has_high_rate or min(widths, default=4) < 4:
            least = ROOM
        room = context.gain(self.better)
        return room if room >= least or self.is_stuck else 0.0
