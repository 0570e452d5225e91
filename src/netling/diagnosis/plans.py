"""A way to train a run's model again: first as code, and then doing just what that code says."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netling.core.random import Generator, seeded
from netling.diagnosis.blueprint import Blueprint, Slot
from netling.diagnosis.case import Case
from netling.diagnosis.source import (
    Description,
    Own,
    call,
    compile_statement,
    described,
    fit_statement,
    made,
    objective_of,
)
from netling.training.callbacks import EarlyStopping
from netling.training.model import Model

_WIDE, _WIDEST = 64, 512


@dataclass(frozen=True)
class Plan:
    """How to differ from the run. Layers that are not pretrained always get new weights."""

    epochs: int
    rate: float
    optimizer: str | None = None  # the class that replaces the run's
    decays: bool = False  # the rate
    clips: bool = False
    weight_decay: float | None = None
    stops_early: bool = False
    scales_inputs: bool = False
    scales_targets: bool = False
    initializer: str | None = None
    activation: str | None = None
    normalizes: bool = False  # each hidden layer's batch
    dropout: float | None = None
    widening: float = 1
    added_layers: int = 0


class Attempt:
    """A plan applied to a run. `options` are those of `fit`."""

    def __init__(self, case: Case, plan: Plan, options: dict[str, Any]) -> None:
        assert case.record is not None
        self.case, self.plan, self.record = case, plan, case.record
        self.options: dict[str, Any] = options | {"epochs": plan.epochs}
        self.blueprint = blueprint = Blueprint(self.record, case.is_pretrained)
        self.original = blueprint.model
        found = [(blueprint.slot_of(each.path), each) for each in case.first.mixing]
        self._mixing = list({id(slot): slot for slot, _ in found if slot}.values())
        self._bent = {id(slot) for slot, seen in found if seen.activation}
        self._change_layers()
        self._change_scales()

    def _change_layers(self) -> None:
        plan, slots = self.plan, self.blueprint.slots
        for slot in slots:
            kind, settings = _kind(slot), _settings(slot)
            if plan.initializer and "kernel_initializer" in settings:
                settings.pop("bias_initializer", None)
                settings["kernel_initializer"] = plan.initializer
            is_inner = bool(self._mixing) and slot in slots[: slots.index(self._mixing[-1])]
            if plan.activation and kind == "Activation" and is_inner:
                settings["activation"] = plan.activation
            if plan.dropout is not None and kind == "Dropout":
                settings["rate"] = plan.dropout
        for slot in self._mixing[:-1]:
            self._change_hidden(slot)
        if self._mixing and _kind(self._mixing[-1]) == "Dense":
            added = [call("Dense", units=_WIDE, activation="relu")] * plan.added_layers
            self._mixing[-1].parts[:0] = added

    def _change_hidden(self, slot: Slot) -> None:
        plan, settings = self.plan, _settings(slot)
        if plan.activation and _kind(slot).startswith(("Dense", "Conv")):
            is_bent_outside = id(slot) in self._bent and settings["activation"] == _LINEAR
            settings["activation"] = settings["activation"] if is_bent_outside else plan.activation
        for name, least in ("units", _WIDE), ("filters", _WIDE // 4):
            if name in settings and plan.widening > 1:
                wanted = max(round(settings[name] * plan.widening), least)
                settings[name] = max(min(wanted, _WIDEST), settings[name])
            elif name in settings and plan.widening < 1:
                wanted = max(round(settings[name] * plan.widening), least // 4)
                settings[name] = min(wanted, settings[name])
        if plan.normalizes:
            slot.parts.append(call("BatchNormalization"))
        if plan.dropout and not any(_kind(each) == "Dropout" for each in self.blueprint.slots):
            slot.parts.append(call("Dropout", rate=plan.dropout))

    def _change_scales(self) -> None:
        """A step of the user's own would be lost in a wrapper, so there the layers go inside."""
        blueprint = self.blueprint
        wraps = self.original.has_standard_steps or not self._mixing
        if self.plan.scales_inputs:
            (blueprint.before if wraps else self._mixing[0].parts).insert(0, call("Normalization"))
        if self.plan.scales_targets:
            scale, offset = self._target_scale()
            layer = call("Rescaling", scale=scale, offset=offset)
            (blueprint.after if wraps else self._mixing[-1].parts).append(layer)

    def _target_scale(self) -> tuple[Any, Any]:
        case = self.case
        if not (case.judge and case.training):
            return 1.0, 0.0
        targets = case.judge.truth(case.training)
        by_column = 0 if targets.ndim == 2 and 1 < targets.shape[1] <= 16 else None
        spread, mean = targets.std(by_column), targets.mean(by_column)
        digits = 2 - math.floor(math.log10(np.min(spread, where=spread > 0, initial=1e30)))
        digits = digits if np.any(spread) else 6
        return np.where(spread > 0, spread, 1).round(digits).tolist(), mean.round(digits).tolist()

    def _optimizer(self) -> Description:
        plan, own = self.plan, self.original.optimizer
        description = None if plan.optimizer or own is None else described(own)
        description = description or call(plan.optimizer or "Adam")
        settings = description["settings"]
        settings["learning_rate"] = plan.rate
        if plan.decays:
            steps = plan.epochs * math.ceil(self.case.rows / self.options["batch_size"])
            settings["learning_rate"] = call(
                "CosineDecay", initial_learning_rate=plan.rate, decay_steps=steps
            )
        if plan.clips:
            settings["global_clipnorm"] = 1.0
        if plan.weight_decay is not None:
            settings["weight_decay"] = plan.weight_decay
        smallest = np.min(self._target_scale()[0]) if plan.scales_targets else 1
        if smallest < 0.1 and description["class"] in ("Adam", "AdamW"):
            settings["epsilon"] = float(f"{max(1e-8 * smallest**2, 1e-30):.0e}")  # as the gradients
        return description

    def _callbacks(self) -> list[Own]:
        """The user's own stay out, since a checkpoint would overwrite their file."""
        if not self.plan.stops_early:
            return []
        patience = max(self.plan.epochs // 5, 10)
        return [Own(EarlyStopping(patience=patience), f"nl.EarlyStopping(patience={patience})")]

    def code(self) -> str:
        blueprint, original = self.blueprint, self.original
        loss, metrics = objective_of(original, "earlier")
        lines = ["# Here `model` is yours, as it was before the run."] * blueprint.keeps_weights
        lines += ["earlier = model"] * any(isinstance(each, Own) for each in (loss, *metrics))
        lines += ["nl.seed(0)", *blueprint.code()]
        lines.append(compile_statement(self._optimizer(), loss, metrics, self.record.device))
        if self.options["validation_split"] and self.options["shuffle"]:
            lines.append(f"model.split_seed = {original.split_seed}  # the same validation rows")
        has_validation = self.record.validation is not None
        return "\n".join([*lines, fit_statement(self.options, self._callbacks(), has_validation)])

    def train(self, x: Any, y: Any, validation_data: Any) -> Model:
        loss, metrics = objective_of(self.original, "earlier")
        optimizer, eager = made(self._optimizer()), self.original.run_eagerly
        with seeded(0):
            Generator()  # as `nl.seed` makes one, which uses up the first number
            model = self.blueprint.build()
            model.compile(
                optimizer, made(loss), made(metrics), device=self.record.device, run_eagerly=eager
            )
            model.split_seed, callbacks = self.original.split_seed, made(self._callbacks())
            options = self.options | {"validation_data": validation_data, "callbacks": callbacks}
            model.fit(x, y, **options, verbose=0)
        return model


_LINEAR = {"function": "linear"}


def _kind(slot: Slot) -> str:
    """That of the layer which was there, if it is built anew."""
    return "" if isinstance(slot.parts[0], Own) else str(slot.parts[0]["class"])


def _settings(slot: Slot) -> dict[str, Any]:
    return {} if isinstance(slot.parts[0], Own) else slot.parts[0]["settings"]
