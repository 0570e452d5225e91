"""Why a sound network did not reach a loss that is within reach: its steps, its time, its size."""

import math
from functools import cached_property

import numpy as np

from netling.diagnosis import probes
from netling.diagnosis.case import Case
from netling.diagnosis.findings import Finding
from netling.diagnosis.probes import Outcome
from netling.text import counted, figure

# Shares of a constant guess's loss. Most runs could do a little better, so that is worth a finding
# only if their settings are suspect.
ROOM, _CLEAR_ROOM = 0.1, 0.25
_NOT_LEARNT = 0.93
_FEW_STEPS = 50


class Progress:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.left = case.loss / case.baseline  # the share of the loss that was not removed

    def struggles(self) -> bool:
        """Whether the run went badly in any way."""
        case = self.case
        if case.run.has_diverged or self.jumps:
            return True
        if case.judge and self.left > _NOT_LEARNT + 0.05 and case.sets is None:
            return True
        return self.better is not None or self._is_stuck or self._falls_steeply_unprobed

    @property
    def _is_stuck(self) -> bool:
        return bool(self.case.judge) and self.left > _NOT_LEARNT

    @property
    def _usual_rate(self) -> float:
        return probes.usual_rate(self.case.optimizer) if self.case.optimizer else math.nan

    @property
    def _is_fast(self) -> bool:
        return self.case.rate > 3 * self._usual_rate

    @property
    def _room_that_counts(self) -> float:
        case = self.case
        widths = [each.weights[0].shape[-1] for each in case.last.mixing[:-1]]
        is_brief = case.run.epochs <= 5 or case.rate < self._usual_rate / 20
        if is_brief or self._is_fast or min(widths, default=4) < 4:
            return ROOM
        return _CLEAR_ROOM if widths else (ROOM + _CLEAR_ROOM) / 2

    @cached_property
    def jumps(self) -> str | None:
        """Evidence that the training loss jumps up, by amounts that matter."""
        case, curve = self.case, self.case.curve[: self.case.kept + 1]
        if not len(curve):
            return None
        floor = (0.03 if self._is_fast else 0.1) * case.baseline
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
        if curve.max() > 4 * max(case.first.loss, case.baseline) and case.layers:
            return (
                f"The training loss shot up from {figure(case.first.loss)} before training to "
                f"{figure(curve.max())} in epoch {int(curve.argmax()) + 1}."
            )
        return None

    @cached_property
    def fall(self) -> float:
        """How much more of the baseline's loss would go in as many epochs again, at this pace."""
        case = self.case
        if not len(case.curve) or case.kept < 0.8 * (len(case.curve) - 1):
            return 0.0
        if len(case.curve) == 1:  # its mean is about the loss halfway through
            drop = (
                2 * (case.curve[0] - case.loss) if case.judge else case.first.loss - case.last.loss
            )
            return float(np.nan_to_num(drop / case.baseline))
        span = max(len(case.curve) // 4, 1)
        curves = [each for each in (case.curve, case.held_curve) if len(each)]
        with np.errstate(invalid="ignore"):
            drop = min(each[-1 - span] - each[-1] for each in curves)
        return float(np.nan_to_num(drop / span * len(case.curve) / case.baseline))

    @property
    def has_hardly_moved(self) -> bool:
        layers = self.case.layers
        return bool(layers) and max(each.update for each in layers) < 0.05

    @property
    def _falls_steeply_unprobed(self) -> bool:
        """Without experiments, only a curve that is far from flat shows that more is to be had."""
        case = self.case
        if case.retraining is not None:
            return False
        return self.left > 0.3 and self.fall > (
            ROOM if case.rows and case.steps < _FEW_STEPS else 0.3
        )

    @cached_property
    def longer(self) -> Outcome | None:
        """The same network, trained for long at a usual rate."""
        case = self.case
        if case.retraining is None:
            return None
        steps = min(probes.MOST_STEPS, case.affordable_steps(probes.BATCH))
        return case.retraining.best_at(self._usual_rate, steps, probes.BATCH)

    @cached_property
    def better(self) -> Outcome | None:
        """An experiment that clearly beats the run, if there is one."""
        case = self.case
        if self.left < ROOM or case.sets is None:
            return None
        if case.gain(case.reference) > ROOM:
            return case.reference
        # A plain network says little about images, sequences or codes, so the model is its own.
        first = case.first.layers[:1]
        is_plain = case.sets[0].x.ndim == 2 and all(each.mixes for each in first)
        may_gain = self.fall > ROOM or self._is_stuck or self.has_hardly_moved
        if may_gain and (not is_plain or self.fall > 2 * ROOM) and case.gain(self.longer) > ROOM:
            return self.longer
        return None

    def explain(self) -> Finding | None:
        case = self.case
        if self.jumps:
            return self._unstable(self.jumps)
        if self.better is None:
            is_slow = self._is_stuck and self.has_hardly_moved and case.retraining is None
            return self._undertrained("") if self._falls_steeply_unprobed or is_slow else None
        room, own = case.gain(self.better), figure(case.own.held)
        if room < self._room_that_counts and not self._is_stuck:
            return None
        if case.retraining and self._is_fast:
            rate = min(case.rate / 10, 2 * self._usual_rate)
            size = min(case.batch_size, 4 * probes.BATCH)
            steps = min(case.steps, probes.MOST_STEPS, case.affordable_steps(size))
            calmer = case.retraining.best_at(rate, steps, size)
            if case.rate > 20 * self._usual_rate and self.longer and self.longer.held < calmer.held:
                rate, calmer = self._usual_rate, self.longer  # more time would not help at its own
            if case.gain(calmer) > room / 2:
                return self._unstable(
                    f"The steps overshoot: the loss stays at {own}, while the same network at a "
                    f"learning rate of {figure(rate)} reached {figure(calmer.held)} in a test."
                )
        if self.longer is not None and case.gain(self.longer) > 0.65 * room:
            return self._undertrained(
                f" In a test with more steps, the same network went from {own} to "
                f"{figure(self.longer.held)}."
            )
        beaten = f"A plain network of 2 hidden layers reached {figure(self.better.held)} in a test"
        is_far_from_done = self.has_hardly_moved and case.gain(self.longer) > room / 3
        if self.longer is None:
            is_far_from_done = self.has_hardly_moved or self.fall > room or case.run.epochs <= 5
        if is_far_from_done:
            return self._undertrained(f" {beaten}.")
        return Finding(
            "underfitting",
            f"Even on the training rows the loss stays at {figure(case.loss)}, where a constant "
            f"guess has {figure(case.baseline)}. {beaten}, against this model's {own}.",
            "Use wider or more hidden layers with an activation such as relu, and less dropout or "
            "weight decay if there is any.",
        )

    def _unstable(self, evidence: str) -> Finding:
        rate = self.case.rate
        advice = f"from {figure(rate)} to about {figure(rate / 10)}" if rate > 0 else "tenfold"
        return Finding("unstable", evidence, f"Lower the learning rate {advice}, or let it decay.")

    def _undertrained(self, test: str) -> Finding:
        case = self.case
        moved = max((each.update for each in case.layers), default=0)
        how = "still falling" if self.fall > ROOM / 2 else "far from what it can reach"
        if self.has_hardly_moved:
            how = f"the weights have moved by only {moved:.2%}"
        advice = "Train for more epochs."
        if case.rate < self._usual_rate / 8:
            advice = (
                f"Raise the learning rate from {figure(case.rate)} to about "
                f"{figure(self._usual_rate)}, and train for more epochs if the loss still falls."
            )
        return Finding(
            "undertrained",
            f"After {counted(case.run.epochs, 'epoch')} the training loss is {figure(case.loss)} "
            f"and {how}.{test}",
            advice,
        )
