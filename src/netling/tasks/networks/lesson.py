"""What every network for arrays is given, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from netling.core.dtypes import Array
from netling.models.mlp import check_size
from netling.nn.layer import Layer
from netling.nn.layers import Activation, Dense, Dropout
from netling.nn.normalization import BatchNormalization
from netling.optim.optimizers import get as get_optimizer
from netling.optim.schedules import CosineDecay
from netling.run import Run
from netling.tasks.settings import Settings
from netling.training.model import Model


class Lesson(NamedTuple):
    """`watched` rows only draw the validation curve: nothing is learnt or chosen from them."""

    x: Array
    y: Array  # labels, or standardized quantities
    outputs: int
    classifies: bool
    watched: tuple[Array, Array] | None
    settings: Settings

    def head(
        self, inputs: int, hidden: tuple[int, ...], dropout: float, normalizes: bool = False
    ) -> list[Layer]:
        """Dense layers up to the outputs. The user's options replace these defaults."""
        settings = self.settings
        widths = hidden if settings.hidden is None else settings.hidden
        check_size(inputs, widths, self.outputs)
        activation = settings.activation or "relu"
        dropout = dropout if settings.dropout is None else settings.dropout
        layers: list[Layer] = [] if hidden or widths else [Dropout(dropout)]
        for width in widths:
            if normalizes:
                layers += [
                    Dense(width, use_bias=False),
                    BatchNormalization(),
                    Activation(activation),
                ]
            else:
                layers.append(Dense(width, activation))
            layers.append(Dropout(dropout))
        return [*layers, Dense(self.outputs)]

    def teach(
        self,
        model: Model,
        *,
        epochs: int,
        batch_size: int,
        rate: float,
        warm_up: float = 0.0,
        decay: float | None = None,
        **options: Any,
    ) -> Run:
        """Fit with a rate that rises for the share `warm_up` of all steps, and then falls to 0.

        The user's options replace these defaults.
        """
        settings = self.settings
        epochs, batch_size = settings.epochs or epochs, settings.batch_size or batch_size
        steps = epochs * -(-len(self.x) // batch_size)
        optimizer = get_optimizer(settings.optimizer or "adamw")
        if decay is not None and settings.optimizer is None:
            optimizer.weight_decay = decay
        rate = settings.learning_rate or (30 * rate if settings.optimizer == "sgd" else rate)
        rising = int(warm_up * steps)
        optimizer.learning_rate = CosineDecay(rate, steps - rising, warmup_steps=rising)
        model.compile(optimizer, *self.objective, device=settings.device)
        options = options or {"validation_data": self.watched}
        run: Run = model.fit(
            self.x,
            self.y,
            epochs=epochs,
            batch_size=batch_size,
            verbose=settings.verbose,
            **options,
        )
        return run

    @property
    def objective(self) -> tuple[str, str]:
        return ("cross_entropy", "accuracy") if self.classifies else ("mse", "r2")


class Recipe(NamedTuple):
    """An untrained network. Training is a second step, so that Ctrl-C can still save it."""

    layers: list[Layer]  # from the user's rows to logits or standardized quantities
    train: Callable[[], Run]
    notes: Sequence[str] = ()
    answers: Sequence[Array] = ()  # after training, those for the watched rows, if they came free
