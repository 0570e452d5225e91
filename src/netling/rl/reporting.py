"""How an agent has turned out and what might improve it: as text, as JSON and as a page."""

import io
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from netling.report import Illustration, Page, Series, TextTable, Tile, Tiles, line_chart
from netling.report.blocks import Code
from netling.report.charts import Chart
from netling.rl.history import Recording, RewardHistory, Spread
from netling.rl.models import AgentModel, TableModel
from netling.rl.runner import EnvSource, Policy
from netling.rl.spaces import Actions, Observations
from netling.text import figure


class TrainedAgent(Protocol):
    """What a report shows of an agent."""

    algorithm: ClassVar[str]
    default_steps: ClassVar[int]
    model: AgentModel
    observations: Observations
    actions: Actions
    env_name: str
    num_timesteps: int
    history: RewardHistory

    @property
    def settings(self) -> dict[str, Any]: ...
    def source_of(self) -> EnvSource: ...
    def policy(self) -> Policy: ...


class SeedScores(NamedTuple):
    """The mean reward of each seed's agent, and their curves unless no episode ever ended."""

    means: dict[int, float]
    spread: Spread | None


class Assessment:
    """An agent's score beside a random policy's, and beside those of the `seeds` that it is among.

    `threshold` is the mean reward from which Gymnasium calls the environment solved.
    """

    def __init__(
        self, agent: TrainedAgent, episodes: int = 20, seeds: SeedScores | None = None
    ) -> None:
        self.agent, self.seeds, runner = agent, seeds, agent.source_of().evaluation
        random = np.random.default_rng([0, 3, 0])  # the actions of `rl.Random(env, seed=0)`
        self.baseline = runner.play(lambda _: agent.actions.sample(random), 0, episodes)
        self.score = runner.play(agent.policy(), 0, episodes)
        self.threshold = runner.env.spec.reward_threshold if runner.env.spec else None

    @property
    def solved(self) -> bool:
        return self.threshold is not None and self.score.mean >= self.threshold

    @property
    def beats_random(self) -> bool:
        """By more than twice the standard error of the difference."""
        noise = np.hypot(self.score.std, self.baseline.std) / np.sqrt(len(self.score.rewards))
        return bool(self.score.mean - self.baseline.mean > 2 * noise)

    @property
    def tone(self) -> Literal["good", "warning", "bad"]:
        if self.solved or (self.beats_random and self.threshold is None):
            return "good"
        return "warning" if self.beats_random or self.agent.algorithm == "random" else "bad"

    @property
    def verdict(self) -> str:
        goal = ""
        if self.threshold is not None:
            goal = f" It is {'' if self.solved else 'not '}solved: that takes {self.threshold:g}."
        return (
            f"{type(self.agent).__name__} scores {figure(self.score.mean)} on {self.agent.env_name}"
            f", where a random policy scores {figure(self.baseline.mean)}.{goal}"
        )

    @property
    def method(self) -> str:
        agent = self.agent
        return (
            f"The mean reward of {len(self.score.rewards)} new episodes without exploration, after "
            f"{agent.num_timesteps:,} steps of learning in {figure(agent.history.seconds)} s."
        )

    def of_seeds(self) -> list[str]:
        if self.seeds is None:
            return []
        means, seed = list(self.seeds.means.values()), self.agent.settings["seed"]
        return [
            f"The {len(means)} seeds score {_span(means)}, with a median of "
            f"{figure(float(np.median(means)))}. This agent, of seed {seed}, was the best on "
            "other episodes."
        ]

    def advice(self) -> list[str]:
        agent, notes = self.agent, []
        if self.score.cut_off:
            notes.append(
                f"{self.score.cut_off} episodes did not end and were stopped after "
                f"{max(self.score.lengths):,} steps. Either the agent goes round in circles, or "
                "the environment needs a gymnasium.wrappers.TimeLimit."
            )
        if self.solved or agent.algorithm == "random":
            return notes
        training = [reward for _, reward in agent.history.training]
        scores = [reward for _, reward in agent.history.evaluations]
        steps = max(3 * agent.num_timesteps, agent.default_steps)
        more = f"Learn for longer, such as {steps:,} steps"
        third = len(training) // 3
        if len(training) > 1 and min(training) == max(training) and not self.beats_random:
            notes.append(
                f"Every episode in training had a reward of {figure(training[0])}, so nothing "
                f"told good actions from bad ones. {more}, try a tabular agent or DQN, which "
                "explore more widely, or reward progress towards the goal."
            )
        elif scores and max(scores) - scores[-1] > (max(scores) - min(scores)) / 2:
            notes.append(
                f"The evaluations fell from {figure(max(scores))} to {figure(scores[-1])}. The "
                "agent holds the best policy, but a lower learning_rate may go further."
            )
        elif third > 2 and _has_risen(training[-third:], np.ptp(training)):
            notes.append(f"The reward was still rising at the end. {more}.")
        elif self.tone != "good":
            notes.append(f"{more}, or try another algorithm.")
        if isinstance(agent.model, TableModel) and not all(agent.observations.whole):
            notes.append("A table sees continuous numbers only in coarse bins. PPO needs no bins.")
        return notes

    def to_json(self) -> dict[str, Any]:
        return {
            "environment": self.agent.env_name,
            "steps": self.agent.num_timesteps,
            "seconds": self.agent.history.seconds,
            "episodes": len(self.score.rewards),
            "mean_reward": self.score.mean,
            "std_reward": self.score.std,
            "random_reward": self.baseline.mean,
            "reward_threshold": self.threshold,
            "solved": None if self.threshold is None else self.solved,
            "advice": self.advice(),
        } | ({"seed": self.agent.settings["seed"], "seeds": self.seeds.means} if self.seeds else {})

    def __str__(self) -> str:
        return "\n".join([self.verdict, self.method, *self.of_seeds(), *self.advice()])


def _has_risen(rewards: list[float], span: float) -> bool:
    half = len(rewards) // 2
    return bool(np.mean(rewards[half:]) - np.mean(rewards[:half]) > span / 20)


def page_of(assessment: Assessment, recording: Recording | None) -> Page:
    agent, score, history = assessment.agent, assessment.score, assessment.agent.history
    title = f"{type(agent).__name__} on {agent.env_name}"
    page = Page(title, assessment.verdict, assessment.method, assessment.tone)
    tiles = [
        Tile("Mean reward", figure(score.mean), _span(score.rewards)),
        Tile("Random policy", figure(assessment.baseline.mean), _span(assessment.baseline.rewards)),
        Tile("Steps", f"{agent.num_timesteps:,}", f"in {history.episodes:,} episodes"),
        Tile("Time", f"{figure(history.seconds)} s", "with compiling and evaluations"),
    ]
    page.section("", Tiles(tiles))
    series = [
        Series(label, [reward for _, reward in curve], [step for step, _ in curve])
        for label, curve in history.curves().items()
    ]
    mark = None if history.best_step is None else (history.best_step, "kept")
    level = None if assessment.threshold is None else (assessment.threshold, "solved")
    chart = line_chart("Reward", series, "steps", mark=mark, level=level) if series else None
    page.section("Learning", chart, _episode(recording) if recording else None)
    if assessment.seeds is not None:
        page.section("Seeds", *assessment.of_seeds(), _spread_chart(assessment.seeds.spread))
    if isinstance(agent.model, TableModel):
        from netling.rl.plotting import plot_values

        plot_values(agent.model, agent.observations, agent.actions, file := io.BytesIO())
        caption = "The discounted return that the agent expects. Grey states were never visited."
        page.section("Values", Illustration(file.getvalue(), "png", caption))
    settings = [(name, value) for name, value in agent.settings.items() if name != "verbose"]
    rows = [(name, "automatic" if value is None else str(value)) for name, value in settings]
    page.section("Settings", TextTable(["Setting", "Value"], rows, left=(0, 1)))
    code = Code('action, _ = agent.predict(observation)\nagent.save("agent.netling")')
    return page.section(
        "What to do next", "To use the agent, and to keep it:", code, *assessment.advice()
    )


def _spread_chart(spread: Spread | None) -> Chart | None:
    if spread is None:
        return None
    rows = np.quantile(spread.rewards, [0.5, 0, 1], axis=0)
    labelled = zip(("median", "lowest", "highest"), rows, strict=True)
    return line_chart("Reward", [Series(*each, spread.steps) for each in labelled], "steps")


def _span(rewards: list[float]) -> str:
    return f"from {figure(min(rewards))} to {figure(max(rewards))}"


def _episode(recording: Recording) -> Illustration:
    caption = f"One episode: a reward of {figure(recording.reward)} in {recording.steps:,} steps."
    return Illustration(recording.content, "gif", caption)
