"""How to train. Whatever is left as None is chosen from the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from netling.backends.interface import device_named
from netling.errors import InputError, number, one_of, whole_number
from netling.nn import activations
from netling.optim import optimizers
from netling.text import flag

CLASSIFICATION, REGRESSION = "classification", "regression"
TABLE_OPTIONS = (
    *("target", "numbers", "categories", "dates", "ignore", "keep_case", "time", "group"),
    *("window", "horizon"),
)
NETWORK_OPTIONS = ("hidden", "activation", "dropout", "optimizer", "learning_rate", "batch_size")
IMAGE_OPTIONS = ("model", "pretrained", "fine_tune")

Names = str | int | Sequence[str | int] | None


@dataclass
class Settings:
    target: Names = None
    numbers: Names = None
    categories: Names = None
    dates: Names = None
    ignore: Names = None
    keep_case: Names = None
    time: Names = None
    group: str | None = None
    window: int | None = None
    horizon: int | None = None
    model: str | None = None
    pretrained: str | PathLike[str] | None = None
    fine_tune: bool = False
    hidden: Sequence[int] | None = None
    activation: str | None = None
    dropout: float | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    epochs: int | None = None
    task: str | None = None
    test_share: float | None = None
    rehearsal: bool = False  # drop the rows that would be held out, and score on some of the rest
    seed: int = 0
    device: str = "cpu"
    verbose: int = 0

    def __post_init__(self) -> None:
        """Refuse bad settings before any data is read."""
        if self.hidden is not None:
            widths = self.hidden if isinstance(self.hidden, Sequence) else [self.hidden]
            self.hidden = tuple(whole_number("Each hidden width", width) for width in widths)
        self.device = device_named(self.device)
        activations.get(self.activation)
        optimizers.get(self.optimizer or "adam")
        number("dropout", self.dropout or 0, below=1)
        number("The learning rate", self.learning_rate or 0)
        number("The test share", self.test_share or 0, below=1)
        whole_number("seed", self.seed, 0)
        for name in "batch_size", "epochs", "window", "horizon":
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name))
        if self.time is not None and self.group is not None and not self.forecasts:
            raise InputError("Rows can be held out by --time or by --group, but not by both.")
        if self.task is not None:
            self.task = one_of("task", self.task, (CLASSIFICATION, REGRESSION))
        if self.forecasts and self.task == CLASSIFICATION:
            raise InputError("A forecast is of quantities. Drop --task, or --window and --horizon.")
        if self.model is not None:
            self.model = one_of("model", self.model, ("cnn", "mlp"))
        if self.pretrained is not None and self.model == "mlp":
            raise InputError("--pretrained gives a CNN, so it cannot go with --model mlp.")
        if self.fine_tune and self.pretrained is None:
            raise InputError(
                "--fine-tune needs a network to start from. Add --pretrained resnet18."
            )

    def refuse(self, names: Sequence[str], reason: str) -> None:
        """Raise if one of these options is set, instead of ignoring it."""
        for name in names:
            if getattr(self, name):
                raise InputError(f"{flag(name)} {reason}. Drop it.")

    @property
    def forecasts(self) -> bool:
        return self.window is not None or self.horizon is not None

    @property
    def network_options(self) -> dict[str, Any]:
        """The parts of a network that the user chose. With any, a table gets one plain network."""
        values = {name: getattr(self, name) for name in NETWORK_OPTIONS}
        return {name: value for name, value in values.items() if value is not None}
