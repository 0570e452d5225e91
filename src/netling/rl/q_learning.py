"""Q-learning (Watkins, 1989)."""

from netling.rl.tabular import TabularAgent, Transition


class QLearning(TabularAgent):
    """An action is worth its reward plus the best value that follows, whatever is then done.

    So it is off-policy: it learns the best path even while it explores others.
    """

    algorithm = "q-learning"

    def update(self, step: Transition) -> None:
        future = 0.0 if step.terminated else max(self.values(step.next_state))
        self.move_towards(step.state, step.action, step.reward + self.gamma * future)
