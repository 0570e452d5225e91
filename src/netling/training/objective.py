"""What a model is trained towards and scored by: a loss and metrics for each of its outputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from netling.backends.guards import Watched
from netling.core.pytree import (
    BRANCHES,
    KeyPath,
    Tree,
    leaf_name,
    leaves,
    leaves_by_path,
    lists_as_tuples,
    map_leaves,
    subscripted,
)
from netling.core.tensor import Tensor
from netling.errors import InputError, number
from netling.nn import losses, metrics
from netling.nn.losses import Loss
from netling.nn.metrics import Metric

MISSING_TARGETS = (
    "The targets are missing. Pass x and y, or an iterable that yields (x, y) batches. A model "
    "that needs none defines its own train_step, and a test_step for validation and evaluate."
)


class Output(NamedTuple):
    """One output of a model, with all that it is compared to."""

    path: KeyPath
    predictions: Any
    targets: Any  # None if there are none for this output
    target_path: KeyPath
    loss: Loss | None

    def log_name(self, name: str) -> str:
        return f"{leaf_name('output', self.path)}_{name}" if self.path else name


class Objective(Watched):
    """The loss, metrics and loss weights that `compile` was given.

    `loss` is a `LossByOutput` if outputs have losses or weights of their own. `metrics` are those
    for all outputs, by name, and `given_metrics` is what the user wrote.
    """

    def __init__(self, loss: Any, given_metrics: Any, loss_weights: Any = None) -> None:
        if isinstance(loss, LossByOutput):
            loss_weights = loss.weights if loss_weights is None else loss_weights
            loss = loss.losses
        self.loss: Loss
        if isinstance(loss, dict | list | tuple) or loss_weights is not None:
            self.loss = LossByOutput(loss, loss_weights)
        else:
            self.loss = _NoLoss() if loss is None else losses.get(loss)
        self.given_metrics = _listed(given_metrics)
        parsed = _parsed(self.given_metrics)
        is_shared = isinstance(parsed, _Metrics)
        self.metrics: dict[str, Metric] = parsed.by_name if is_shared else {}
        self._metrics_by_output: Tree = parsed

    @property
    def has_loss(self) -> bool:
        return not isinstance(self.loss, _NoLoss)

    @property
    def all_metrics(self) -> list[Metric]:
        return [each for own in leaves(self._metrics_by_output) for each in own.by_name.values()]

    @property
    def given_loss(self) -> tuple[Tree, Tree]:
        """The `loss` and `loss_weights` with which `compile` makes this objective again."""
        if isinstance(self.loss, LossByOutput):
            return self.loss.losses, self.loss.weights
        return self.loss if self.has_loss else None, None

    def total_loss(self, predictions: Tree, y: Tree, sample_weight: Tree = None) -> Tensor:
        if y is None:
            raise InputError(MISSING_TARGETS)
        is_plain = not any(isinstance(each, dict | list | tuple) for each in (predictions, y))
        loss = self.loss if is_plain or not self.has_loss else LossByOutput(*self.given_loss)
        return loss(predictions, y, sample_weight)

    def is_plain(self, predictions: Tree, y: Tree) -> bool:
        """Whether there is one output with one array of targets, and nothing is given by output."""
        parts = predictions, y, self._metrics_by_output
        has_trees = any(isinstance(each, BRANCHES) for each in parts)
        return not has_trees and not isinstance(self.loss, LossByOutput)

    def outputs(self, predictions: Tree, y: Tree) -> list[Output]:
        """Each output with its targets and its loss."""
        return _outputs(predictions, y, self.given_loss[0])

    def metrics_of(self, path: KeyPath) -> dict[str, Metric]:
        found = for_output(self._metrics_by_output, path)
        return {} if found is None else found.by_name

    def check_names(self, predictions: Tree, y: Tree, sample_weight: Tree) -> None:
        """Raise if anything that is given by output names one that the model does not have."""
        loss, weights = self.given_loss
        settings = {"loss": loss, "loss_weights": weights, "metrics": self._metrics_by_output}
        for name, tree in (settings | {"y": y, "sample_weight": sample_weight}).items():
            _check_names(name, tree, predictions)

    def __reduce__(self) -> tuple[Any, ...]:
        return Objective, (self.loss, self.given_metrics)


class LossByOutput(Loss):
    """The weighted sum of the outputs' losses. Each setting is one for all outputs, or a tree."""

    def __init__(self, loss: Any, weights: Any) -> None:
        self.losses = map_leaves(losses.get, lists_as_tuples(loss))
        self.weights = map_leaves(lambda w: number("A loss weight", w), lists_as_tuples(weights))
        if not leaves(self.losses):
            raise InputError("compile needs a loss for at least one output, such as 'mse'.")

    def __call__(self, predictions: Tree, targets: Tree, sample_weight: Tree = None) -> Tensor:
        predictions = lists_as_tuples(predictions)
        _check_names("loss", self.losses, predictions)
        _check_names("loss_weights", self.weights, predictions)
        terms = []
        for output, value in loss_values(
            _outputs(predictions, targets, self.losses), sample_weight
        ):
            weight = for_output(self.weights, output.path)
            terms.append(value if weight in (None, 1) else weight * value)
        return sum(terms[1:], terms[0])


def loss_values(outputs: list[Output], sample_weight: Tree) -> Iterator[tuple[Output, Tensor]]:
    """The loss of each output that has one, before `loss_weights`."""
    for output in outputs:
        if output.loss is not None:
            weights = for_output(sample_weight, output.target_path)
            yield output, output.loss(output.predictions, required_targets(output), weights)


def required_targets(output: Output) -> Any:
    if output.targets is None:
        raise InputError(
            f"{subscripted('The output ', output.path).strip()} has a loss or metric, but no array "
            "of targets. Give y the structure that forward() returns, or give compile() a "
            "dictionary with only the outputs that have targets."
        )
    return output.targets


def for_output(setting: Tree, path: KeyPath) -> Any:
    """One output's entry in a setting that is the same for all outputs, or a tree by output."""
    for key in path:
        if isinstance(setting, dict):
            setting = setting.get(key)
        elif isinstance(setting, tuple):
            setting = setting[key] if isinstance(key, int) and key < len(setting) else None
    if isinstance(setting, tuple) and len(setting) == 1:  # Keras allows loss=["mse"]
        return setting[0]
    return None if isinstance(setting, BRANCHES) else setting


def _outputs(predictions: Tree, y: Tree, loss: Tree) -> list[Output]:
    targets = leaves_by_path(lists_as_tuples(y))
    found = [
        Output(path, each, targets.get(path), path, for_output(loss, path))
        for path, each in leaves_by_path(lists_as_tuples(predictions)).items()
    ]
    with_loss = [position for position, each in enumerate(found) if each.loss is not None]
    if () in targets and len(with_loss) == 1:  # one array of targets needs no name then
        found[with_loss[0]] = found[with_loss[0]]._replace(targets=y, target_path=())
    return found


def _check_names(name: str, setting: Tree, predictions: Tree) -> None:
    if not isinstance(setting, BRANCHES):
        return
    outputs = list(leaves_by_path(predictions))
    if outputs == [()] and isinstance(setting, tuple) and len(setting) == 1:
        return
    for path in leaves_by_path(setting):
        if not any(each[: len(path)] == path for each in outputs):
            known = ", ".join(subscripted("", each) for each in outputs)
            raise InputError(
                f"{subscripted(name, path)} belongs to no output of the model: forward() returns "
                f"{f'the outputs {known}' if known else 'a single tensor'}."
            )
    if isinstance(setting, tuple) and len(setting) != len(predictions):
        raise InputError(
            f"{name} has {len(setting)} entries, but the model has {len(predictions)} outputs. "
            "Write None for an output that has none."
        )


class _Metrics:
    """The metrics of one output, or of all."""

    def __init__(self, given: Sequence[Any]) -> None:
        self.by_name: dict[str, Metric] = {}
        for name, metric in map(metrics.get, given):
            is_taken = name in self.by_name or name in ("loss", "predictions")
            self.by_name[f"{name}_{len(self.by_name)}" if is_taken else name] = metric


def _listed(given: Any) -> Any:
    if isinstance(given, Mapping):
        return dict(given)
    if given is None:
        return []
    return [given] if isinstance(given, str) or not isinstance(given, Sequence) else list(given)


def _parsed(given: Any) -> Tree:
    """A flat list is for all outputs. A dictionary, or a list of lists, is by output."""
    given = _listed(given)
    if isinstance(given, dict):
        return {key: _parsed(each) for key, each in given.items()}
    if any(each is None or isinstance(each, dict | list | tuple) for each in given):
        return tuple(map(_parsed, given))
    return _Metrics(given)


class _NoLoss(Loss):
    """Stands in until `compile` is given one. A training step of the user's own may need none."""

    def __call__(self, predictions: Any, targets: Any, sample_weight: Any = None) -> Tensor:
        raise InputError(
            "The model has no loss. Call model.compile(optimizer, loss) first, with a loss such as "
            "'mse' for quantities or 'cross_entropy' for classes. A model file does not hold a "
            "loss or optimizer of your own: load it with nl.load(path, into=model)."
        )
