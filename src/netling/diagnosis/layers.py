"""Each layer's statistics, from dry runs with the first and the last weights of a run."""

from dataclasses import dataclass

from netling.core.dtypes import FLOAT64
from netling.diagnosis.dry_run import DryRun, dry_run, norm
from netling.training.record import RunRecord


@dataclass(frozen=True)
class LayerStatistics:
    """Sizes are Euclidean norms over a layer's trainable weights."""

    name: str
    kind: str
    activation: str | None
    parameters: int
    first_gradient: float  # when the run began
    gradient: float  # when it ended
    update: float  # how far the weights moved, as a share of their size at the start
    dead: float  # the share of ReLU units that no row switches on
    saturated: float  # the share of tanh or sigmoid outputs on the flat ends


def layer_statistics(record: RunRecord | None) -> list[LayerStatistics]:
    return compared(dry_run(record, at_start=True), dry_run(record, at_start=False))


def compared(first: DryRun, last: DryRun) -> list[LayerStatistics]:
    statistics = []
    earlier = {each.path: each for each in first.layers}
    for after in last.layers:
        before = earlier.get(after.path, after)
        moves = [b.astype(FLOAT64) - a for a, b in zip(before.weights, after.weights, strict=True)]
        statistics.append(
            LayerStatistics(
                after.name,
                type(after.layer).__name__,
                after.activation,
                sum(each.size for each in after.weights),
                before.gradient,
                after.gradient,
                norm(moves) / (norm(before.weights) or norm(after.weights) or 1),
                after.dead,
                after.saturated,
            )
        )
    return statistics
