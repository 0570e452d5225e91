"""What an agent has been through."""

from dataclasses import dataclass, field


@dataclass
class History:
    """Rewards by the number of steps taken, over all calls of `learn`.

    `training` has pairs of that number and the mean reward of the episodes that ended since the
    pair before, which include exploration. `evaluations` has that of the policy without it.
    `best_step` is when the policy that the agent holds was evaluated.
    """

    training: list[tuple[int, float]] = field(default_factory=list)
    evaluations: list[tuple[int, float]] = field(default_factory=list)
    best_step: int | None = None
    episodes: int = 0
    seconds: float = 0.0

    def curves(self) -> dict[str, list[tuple[int, float]]]:
        """Those that have a point."""
        both = {"training": self.training, "evaluation": self.evaluations}
        return {name: curve for name, curve in both.items() if curve}
