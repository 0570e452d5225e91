"""What all optimizers share: the learning rate, clipping, weight decay and bookkeeping."""

from collections.abc import Callable, Collection, Iterable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING

from netling.backends.differentiable import CompiledFunction
from netling.backends.guards import Watched
from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, INT32
from netling.core.maths import clip, minimum, sqrt, square, where
from netling.core.mode import mode, no_grad, switched
from netling.core.tensor import Operand, Tensor
from netling.core.variable import Variable
from netling.errors import InputError, number
from netling.nn.layer import Layer
from netling.nn.moving_averages import AveragingWeight
from netling.nn.repeated import (
    NotCompilable,
    Parts,
    calls_to,
    kind_of_argument,
    may_compile,
    settings_of,
)

Schedule = Callable[[Tensor], Operand]
Owner = Layer | Variable | Iterable[Layer | Variable]


class WeightState(SimpleNamespace):
    """What `Optimizer.update` knows about a weight. Every attribute is a tensor."""

    if TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Tensor: ...


class Optimizer(Watched):
    """Moves weights against their gradients. A subclass defines `update`, and perhaps `start`.

    `learning_rate` is a number or a schedule. Gradients are first clipped: each element to
    `clipvalue`, each weight's norm to `clipnorm`, and the norm of all to `global_clipnorm`.
    Then `weight_decay` times the weight is added to them; for biases and the scales of
    normalization layers, only if `decay_biases_and_norms`.

    If `lazy`, an element whose gradient is exactly 0 keeps its value and its state. A step then
    takes time only for those rows of an `Embedding` that the batch used, as it always does with
    plain SGD and Adagrad.
    """

    _unwatched = frozenset({"slots"})

    def __init__(
        self,
        learning_rate: float | Schedule = 1e-3,
        *,
        weight_decay: float = 0.0,
        clipvalue: float | None = None,
        clipnorm: float | None = None,
        global_clipnorm: float | None = None,
        decay_biases_and_norms: bool = True,
        lazy: bool = False,
    ) -> None:
        self.schedule: Schedule | None = None
        self.rate = Variable(0.0, trainable=False)  # a variable, so changing it compiles nothing
        self.iterations = Variable(0, trainable=False, dtype=INT32)
        self.slots: dict[Variable, dict[str, Variable]] = {}
        with switched("trace", None):
            self.learning_rate = learning_rate
        self.weight_decay = number("weight_decay", weight_decay)
        self.clipvalue = clipvalue and number("clipvalue", clipvalue)
        self.clipnorm = clipnorm and number("clipnorm", clipnorm)
        self.global_clipnorm = global_clipnorm and number("global_clipnorm", global_clipnorm)
        self.decay_biases_and_norms, self.lazy = bool(decay_biases_and_norms), bool(lazy)
        self._undecayed: tuple[Variable, ...] = ()

    def start(self, weight: Tensor) -> dict[str, Tensor]:
        """The initial state for a weight, such as zeros for its momentum."""
        return {}

    def update(self, weight: Tensor, gradient: Tensor, state: WeightState) -> Tensor:
        """Return the new weight.

        `state` has `rate`, `step` (this weight's updates, an integer from 1) and what `start`
        returned. What is assigned to the latter is remembered.
        """
        raise InputError(f"{type(self).__name__} needs a method `update(weight, gradient, state)`.")

    @property
    def learning_rate(self) -> float:
        """The rate of the next step. Set it to a number or a schedule at any time."""
        return float(str(self._current_rate().numpy()))  # by way of text, 0.01 stays 0.01

    @learning_rate.setter
    def learning_rate(self, rate: float | Tensor | Schedule) -> None:
        if not callable(rate):
            self.rate.assign(rate if isinstance(rate, Tensor) else number("learning_rate", rate))
        self.schedule = rate if callable(rate) else None

    def _current_rate(self) -> Tensor:
        if self.schedule is None:
            return self.rate.read()
        return as_tensor(self.schedule(self.iterations.astype(FLOAT32)))

    def exclude_from_weight_decay(self, *owners: Owner) -> None:
        """Spare the weights of these layers, or these variables. A model file does not keep it."""
        self._undecayed += tuple(weight for _, weight in _named_variables(owners))

    def step(self, *owners: Owner) -> None:
        """Apply the gradients of the given models, layers or variables, and clear them."""
        if not owners:
            raise InputError("step() needs the model or the variables to update: step(model).")
        every = {weight: name for name, weight in _named_variables(owners)}
        with no_grad():  # which spares each update the gradient's history
            gradients = {each: each.grad for each in every if each.trainable}
        present = {weight: each for weight, each in gradients.items() if each is not None}
        if not present:
            raise InputError(
                "step() found no gradient to apply. Call loss.backward() first, and check that "
                "the loss depends on these weights and that not all of them are frozen."
            )
        if mode.dry_run is not None:
            mode.dry_run.append(self)
        else:
            with no_grad():
                self._apply(present, self._spared(every))
        for weight in every:
            weight.grad = None

    def _spared(self, names: dict[Variable, str]) -> set[Variable]:
        """The weights that do not decay."""
        spared = set(self._undecayed)
        if not self.decay_biases_and_norms:
            spared |= {each for each, name in names.items() if _is_bias_or_norm(each, name)}
        return spared

    def _apply(self, gradients: dict[Variable, Tensor], spared: set[Variable]) -> None:
        rate = self._current_rate()
        gradients = dict(zip(gradients, self._clipped(gradients.values()), strict=True))
        done = self._step_compiled(gradients, rate, spared) if may_compile() else ()
        for weight, gradient in gradients.items():
            if weight not in done:
                for variable, value in self._stepped(weight, gradient, rate, weight in spared):
                    variable.assign(value)
        if not done:
            self.iterations += 1

    def _stepped(
        self, weight: Variable, gradient: Tensor, rate: Tensor, is_spared: bool
    ) -> Iterator[tuple[Variable, Tensor]]:
        """The weight and the variables of its state, each with its next value."""
        slots = self.slots_of(weight)
        state = WeightState(**{name: slot.read() for name, slot in slots.items()}, rate=rate)
        state.step += 1
        advance = self.update if is_spared else self._decay_and_update
        changed = {weight: advance(weight.read(), gradient, state)}
        if weight.constraint is not None:
            changed[weight] = weight.constraint(changed[weight])
        changed |= {slot: getattr(state, name) for name, slot in slots.items()}
        for variable, value in changed.items():
            if self.lazy and variable is not slots["step"] and variable.shape == weight.shape:
                value = where(gradient == 0, variable, value)
            yield variable, value

    def _step_compiled(
        self, gradients: dict[Variable, Tensor], rate: Tensor, spared: set[Variable]
    ) -> Collection[Variable]:
        """Step in native code, if eager code keeps asking for this. Returns the weights done."""
        plain = {weight: each for weight, each in gradients.items() if _is_plain(weight)}
        if not plain:
            return ()
        state = [(id(x), x in spared, *map(id, self.slots_of(x).values())) for x in plain]
        try:
            kind = settings_of(self, Parts([], [])), kind_of_argument(rate), *state
        except NotCompilable:
            return ()

        def step(rate: Tensor, *gradients: Tensor) -> None:
            for weight, gradient in zip(plain, gradients, strict=True):
                for variable, value in self._stepped(weight, gradient, rate, weight in spared):
                    Variable.assign(variable, value)  # without moving any averages
            self.iterations.assign_add(1)

        calls, inputs = calls_to(self), [rate, *plain.values()]
        if not calls.counts:  # a resumed run changes over at the same step as an unbroken one
            calls.count(kind, int(self.iterations))
        if compiled := calls.code_for(kind, lambda: CompiledFunction(step, inputs)):
            for weight in plain:
                if isinstance(weight, AveragingWeight):
                    weight.move_averages()
            compiled(inputs)
            return plain
        calls.count(kind)
        return ()

    def _decay_and_update(self, weight: Tensor, gradient: Tensor, state: WeightState) -> Tensor:
        return self.update(*self.decay(weight, gradient, state), state)

    def decay(self, weight: Tensor, gradient: Tensor, state: WeightState) -> tuple[Tensor, Tensor]:
        """The weight and its gradient after weight decay."""
        return weight, gradient + self.weight_decay * weight if self.weight_decay else gradient

    def _clipped(self, given: Iterable[Tensor]) -> list[Tensor]:
        gradients = list(given)
        if self.clipvalue:
            gradients = [clip(each, -self.clipvalue, self.clipvalue) for each in gradients]
        if self.clipnorm:
            gradients = [each * _clip_factor([each], self.clipnorm) for each in gradients]
        if self.global_clipnorm:
            factor = _clip_factor(gradients, self.global_clipnorm)
            gradients = [each * factor for each in gradients]
        return gradients

    def slots_of(self, weight: Variable) -> dict[str, Variable]:
        """The variables that hold a weight's state."""
        if weight not in self.slots:
            self.slots[weight] = {
                name: Variable(value, trainable=False, dtype=value.dtype)
                for name, value in self._initial_state(weight).items()
            }
        return self.slots[weight]

    def forget(self, weight: Variable) -> None:
        """Reset a weight's state, in the same variables, which compiled code may be using."""
        for name, value in self._initial_state(weight).items():
            self.slots_of(weight)[name].assign(value)

    def _initial_state(self, weight: Variable) -> dict[str, Tensor]:
        with switched("trace", None):
            return {"step": as_tensor(0), **self.start(weight.detach())}


def _clip_factor(gradients: list[Tensor], limit: float) -> Tensor:
    norm = sqrt(sum(square(each).sum() for each in gradients))
    return minimum(limit / (norm + 1e-6), 1)


def _is_plain(weight: Variable) -> bool:
    """Whether its step is only arithmetic in float32, with no constraint or user's `assign`."""
    assigns_plainly = type(weight).assign in (Variable.assign, AveragingWeight.assign)
    return assigns_plainly and weight.constraint is None and weight.data.dtype == FLOAT32


def _is_bias_or_norm(weight: Variable, name: str) -> bool:
    return weight.ndim <= 1 or name.endswith(("bias", "gamma", "beta"))


def _named_variables(owner: object) -> list[tuple[str, Variable]]:
    if isinstance(owner, Variable):
        return [("", owner)]
    if isinstance(owner, Layer):
        return list(owner.named_weights().items())
    if isinstance(owner, Tensor | str) or not isinstance(owner, Iterable):
        raise InputError(f"step() takes models, layers and variables, but got {owner!r:.60}.")
    return [pair for each in owner for pair in _named_variables(each)]
