"""SARSA: state, action, reward, state, action (Rummery and Niranjan, 1994)."""

from netling.rl.tabular import TabularAgent, Transition


class SARSA(TabularAgent):
    """An action is worth its reward plus the value of the action that is really taken next.

    So it is on-policy: that may be a random action, and it learns to keep away from cliffs.
    """

    algorithm = "sarsa"

    def update(self, step: Transition) -> None:
        self.next_action = self.explore(step.next_state)
        future = 0.0 if step.terminated else self.values(step.next_state)[self.next_action]
        self.move_towards(step.state, step.action, step.reward + self.gamma * future)
