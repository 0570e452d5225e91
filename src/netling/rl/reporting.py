"""An agent's report."""

import io

from netling.report import Illustration, Page, Series, TextTable, Tile, Tiles, line_chart
from netling.report.charts import Chart
from netling.rl.recording import Recording
from netling.rl.review import Review
from netling.rl.tabular import TabularAgent
from netling.text import figure


def page_of(review: Review, recording: Recording | None) -> Page:
    agent, score, history = review.agent, review.score, review.agent.history
    title = f"{type(agent).__name__} on {agent.env_name}"
    page = Page(title, review.verdict, review.method, review.tone)
    tiles = [
        Tile("Mean reward", figure(score.mean), _span(score.rewards)),
        Tile("Random policy", figure(review.baseline.mean), _span(review.baseline.rewards)),
        Tile("Steps", f"{agent.num_timesteps:,}", f"in {history.episodes:,} episodes"),
        Tile("Time", f"{figure(history.seconds)} s", "with compiling and evaluations"),
    ]
    page.section("", Tiles(tiles))
    page.section("What to try", *review.advice())
    page.section("Learning", _curve(review), _episode(recording) if recording else None)
    if isinstance(agent, TabularAgent):
        agent.plot_values(file := io.BytesIO())  # type: ignore[arg-type]
        caption = "The discounted reward that the agent expects. Grey states were never visited."
        page.section("Values", Illustration(file.getvalue(), "png", caption))
    settings = [(name, value) for name, value in agent.settings.items() if name != "verbose"]
    rows = [(name, "automatic" if value is None else str(value)) for name, value in settings]
    return page.section("Settings", TextTable(["Setting", "Value"], rows, left=(0, 1)))


def _span(rewards: list[float]) -> str:
    return f"from {figure(min(rewards))} to {figure(max(rewards))}"


def _curve(review: Review) -> Chart | None:
    history = review.agent.history
    series = [
        Series(label, [reward for _, reward in curve], [step for step, _ in curve])
        for label, curve in history.curves().items()
    ]
    mark = None if history.best_step is None else (history.best_step, "kept")
    level = None if review.threshold is None else (review.threshold, "solved")
    return line_chart("Reward", series, "steps", mark=mark, level=level) if series else None


def _episode(recording: Recording) -> Illustration:
    caption = f"One episode: a reward of {figure(recording.reward)} in {recording.steps:,} steps."
    return Illustration(recording.content, "gif", caption)
