"""Monte Carlo control, every-visit (Sutton and Barto, chapter 5)."""

from netling.rl.tabular import TabularAgent, Transition


class MonteCarlo(TabularAgent):
    """An action is worth the rewards that really followed it, so it learns after each episode."""

    algorithm = "monte-carlo"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._episode: list[Transition] = []

    def update(self, step: Transition) -> None:
        self._episode.append(step)

    def start_episode(self) -> None:
        if not self._episode:
            return
        last = self._episode[-1]
        # A truncated episode is bootstrapped: the table stands in for the rest of it.
        future = 0.0 if last.terminated else max(self.values(last.next_state))
        while self._episode:
            step = self._episode.pop()
            future = step.reward + self.gamma * future
            self.move_towards(step.state, step.action, future)
