import pytest
from running import netling  # noqa: F401


@pytest.fixture
def scripted():
    """Makes an environment from its spaces and a function `(count, action) -> step's result`."""
    gymnasium = pytest.importorskip("gymnasium")

    class Scripted(gymnasium.Env):
        def __init__(self, observation_space, action_space, rule=None):
            self.observation_space, self.action_space = observation_space, action_space
            self.rule = rule or (lambda count, action: (observation_space.sample(), 0, True, False))
            self.actions = []

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.observation_space.seed(int(self.np_random.integers(2**31)))
            return self.observation_space.sample(), {}

        def step(self, action):
            assert self.action_space.contains(action), action
            self.actions.append(action)
            return *self.rule(len(self.actions), action), {}

    return Scripted
