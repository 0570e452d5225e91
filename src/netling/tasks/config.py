"""The options of `nl.train` and `netling train`. Whatever is None is chosen from the data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import Any, Self

from netling.errors import InputError, choose, number, one_of, whole_number
from netling.messages import Message, option
from netling.options import (
    NETWORK_OPTIONS,
    Hyperparameters,
    Names,
    ReadOptions,
    check_share,
    declared,
    option_names,
)

CLASSIFICATION, REGRESSION = "classification", "regression"
MODEL_NAME = "model.netling"  # in a run's folder
METRICS = {
    REGRESSION: ("rmse", "mae", "rmsle", "mape", "r2"),
    CLASSIFICATION: ("accuracy", "f1", "auc", "pr_auc", "log_loss"),
}
_METRIC_NAMES = {name: name for names in METRICS.values() for name in names}
_METRIC_HELP = f"What to aim at and score by: {', '.join(_METRIC_NAMES)}."
_METRIC_NAMES |= {"roc_auc": "auc", "average_precision": "pr_auc"}
_COST = r"(?>(.+?)= *(\d+\.?\d*|\.\d+) *(?:,|$))"
_NOT_FOR_FORECASTS = "metric", "link", "positive", "threshold", "costs", "weight", "folds", "text"

_COLUMNS: dict[str, Any] = {"data": "tables", "typed_as": list[str]}
_ONE_VALUE: dict[str, Any] = {"data": "tables", "typed_as": str}


@dataclass
class Config:
    target: Names = declared("The column to predict, or several: a,b.", **_COLUMNS)
    task: str | None = declared("classification or regression.")
    metric: str | None = declared(_METRIC_HELP, data="tables")
    link: str | None = declared("Regression: log if effects multiply, or identity.", data="tables")
    positive: object = declared("Of two classes, the one to look for.", **_ONE_VALUE)
    threshold: float | None = declared("Predict it above this probability.", data="tables")
    costs: Mapping[Any, float] | str | None = declared(
        "What it costs to miss a row of a class: fraud=20,ok=1.", **_ONE_VALUE
    )
    weight: str | int | None = declared("The column with each row's weight.", **_ONE_VALUE)
    numbers: Names = declared("Columns to use as numbers.", **_COLUMNS)
    categories: Names = declared("Columns to use as categories.", **_COLUMNS)
    dates: Names = declared("Columns to use as dates.", **_COLUMNS)
    text: Names = declared("Columns to use as free text.", **_COLUMNS)
    ignore: Names = declared("Columns to leave out.", **_COLUMNS)
    keep_case: Names = declared("Columns in which Aa and aa differ.", **_COLUMNS)
    time: Names = declared("Score on the latest rows by this column.", data="tables", typed_as=str)
    group: Names = declared("Score on unseen values of it; or one series for each.", **_COLUMNS)
    window: int | None = declared("Forecast from so many past steps.", data="series")
    horizon: int | None = declared("Forecast so many steps ahead.", data="series")
    known: Names = declared("Columns that are known in advance.", data="series", typed_as=list[str])
    holidays: str | None = declared("A country whose public holidays count: KR.", data="series")
    gaps: str | None = declared("Steps without a row: missing, or zero.", data="series")
    model: str | None = declared("For images: cnn, or mlp for dense layers.", data="images")
    pretrained: bool | str | PathLike[str] | None = declared(
        "For images: start from a pretrained network. It may be followed by dinov2-small, "
        "resnet18, or the folder of their weights.",
        data="images",
        typed_as=str,
    )
    fine_tune: bool = declared("Train its later layers too, if that helps.", False, data="images")
    effort: int | None = declared("Work so many times as hard for a better model.", data="tables")
    test_share: float | None = declared("Share of rows held out as the test set.")
    folds: int | None = declared("Score by cross-validation on so many folds.", data="tables")
    seed: int = declared("The same seed gives the same model.", 0)
    device: str = declared("cpu, gpu, or jax for JAX's default device.", "cpu")
    verbose: int = 0
    hyperparameters: Hyperparameters = field(default_factory=Hyperparameters)
    reading: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        return cls().with_options(**options)

    def with_options(self, **options: Any) -> Self:
        """A copy with these options changed. Bad ones are refused here, before any data is read."""
        given = {one_of("option", name, OPTIONS): value for name, value in options.items()}

        def taken(kind: type) -> dict[str, Any]:
            return {name: given.pop(name) for name in option_names(kind) if name in given}

        hyperparameters = replace(self.hyperparameters, **taken(Hyperparameters))
        reading = replace(self.reading, **taken(ReadOptions))
        config = replace(self, hyperparameters=hyperparameters, reading=reading, **given)
        _check_hyperparameters(hyperparameters)
        config._check()
        return config

    def _check(self) -> None:
        from netling.backends.interface import device_named

        self.device = device_named(self.device)
        number("The test share", self.test_share or 0, below=1)
        whole_number("seed", self.seed, 0)
        for name in "window", "horizon", "effort":
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name))
        if self.task is not None:
            self.task = one_of("task", self.task, (CLASSIFICATION, REGRESSION))
        if self.model is not None:
            self.model = one_of("model", self.model, ("cnn", "mlp"))
        if self.gaps is not None:
            self.gaps = one_of("kind of gaps", self.gaps, ("missing", "zero"))
        if not isinstance(self.holidays, str | None):
            raise InputError(Message("`holidays` takes a country's code, such as `holidays=KR`."))
        self._check_target_options()
        self.pretrained, conflict = self.pretrained or None, None
        if self.time is not None and self.group is not None and not self.forecasts:
            conflict = "Rows can be held out by `time` or by `group`, but not by both."
        elif self.forecasts and self.task == CLASSIFICATION:
            conflict = "A forecast is a regression. Drop `task`, or `window` and `horizon`."
        elif self.pretrained is not None and self.model == "mlp":
            conflict = "`pretrained` brings its own network, so it cannot go with `model=mlp`."
        elif self.fine_tune and self.pretrained is None:
            conflict = "`fine_tune` needs a network to start from. Add `pretrained=True`."
        elif self.folds is not None and self.test_share is not None:
            conflict = "With `folds` every row is held out once, so drop `test_share`."
        elif self.threshold is not None and self.costs is not None:
            conflict = "`costs` give the threshold, so drop `threshold`."
        elif self.link == "identity" and self.metric in ("rmsle", "mape"):
            conflict = f"`metric={self.metric}` needs the log link, so drop `link`."
        elif self.effort is not None and self.network_options:
            chosen = next(iter(self.network_options))
            conflict = f"`effort` is for the ensemble, but `{chosen}` gives one network. Drop one."
        if conflict:
            raise InputError(Message(conflict))

    def _check_target_options(self) -> None:
        if self.metric is not None:
            self.metric = choose("metric", self.metric, _METRIC_NAMES)
        if self.link is not None:
            self.link = one_of("link", self.link, ("log", "identity"))
        if self.threshold is not None:
            self.threshold = check_share(option("threshold"), self.threshold)
        if self.folds is not None:
            whole_number(option("folds"), self.folds, 2)
        if self.costs is not None:
            self.costs = _class_costs(self.costs)
        if self.forecasts:
            self.refuse(*_NOT_FOR_FORECASTS, because="is not for a forecast")
        else:
            self.refuse_options_for("series", because="is for a forecast, which needs a horizon")

    def refuse(self, *names: str, because: str) -> None:
        """Raise if one of these options is set, instead of ignoring it."""
        for name in names:
            if (value := getattr(self, name)) or (name == "positive" and value is not None):
                raise InputError(option(name) + f" {because}. Drop it.")

    def refuse_options_for(self, *kinds_of_data: str, because: str) -> None:
        names = [each.name for each in fields(self) if each.metadata.get("data") in kinds_of_data]
        self.refuse(*names, because=because)

    @property
    def forecasts(self) -> bool:
        return self.window is not None or self.horizon is not None

    @property
    def network_options(self) -> dict[str, Any]:
        """The parts of a network that the user chose."""
        values = {name: getattr(self.hyperparameters, name) for name in NETWORK_OPTIONS}
        return {name: value for name, value in values.items() if value is not None}


OPTIONS = [*option_names(Config), "verbose", *option_names(Hyperparameters)]
OPTIONS += option_names(ReadOptions)


def _class_costs(costs: object) -> dict[Any, float]:
    """From a dictionary, or from the command's text, in which a label may hold commas."""
    if isinstance(costs, str) and re.fullmatch(f"(?:{_COST})+", costs):
        costs = {label.strip(): float(cost) for label, cost in re.findall(_COST, costs)}
    if not isinstance(costs, Mapping) or not costs:
        expected = "`costs` must give classes a number each, as in {example}, but is {costs!r}."
        example = "fraud=20,ok=1" if isinstance(costs, str) else "{'fraud': 20, 'ok': 1}"
        raise InputError(Message(expected, example=example, costs=costs))
    return {label: number(f"The cost of {label!r}", each, 1e-9) for label, each in costs.items()}


def _check_hyperparameters(chosen: Hyperparameters) -> None:
    from netling.nn import activations
    from netling.optim import optimizers

    if chosen.hidden is not None:
        widths = chosen.hidden if isinstance(chosen.hidden, Sequence) else [chosen.hidden]
        chosen.hidden = tuple(whole_number("Each hidden width", width) for width in widths)
    activations.get(chosen.activation)
    optimizers.get(chosen.optimizer or "adam")
    number("dropout", chosen.dropout or 0, below=1)
    number("The learning rate", chosen.learning_rate or 0)
    for name in "batch_size", "epochs":
        if getattr(chosen, name) is not None:
            whole_number(name, getattr(chosen, name))
