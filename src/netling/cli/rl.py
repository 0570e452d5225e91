"""`netling rl`."""

import sys
from ast import literal_eval
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from netling.cli import outputs
from netling.cli.app import app
from netling.cli.options import AsJson
from netling.errors import InputError, Interrupted, NetlingError, choose, one_of, whole_number


@app.command()
def rl(
    env: Annotated[str, Argument(help="A Gymnasium id such as CartPole-v1, or MODULE:ID.")],
    algorithm: Annotated[
        str, Option(help="ppo, dqn, q-learning, sarsa, monte-carlo, dyna-q or random.")
    ] = "ppo",
    steps: Annotated[int | None, Option(help="Steps to learn for; usually 100,000.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", help="A hyperparameter, as in gamma=0.9.")
    ] = None,
    episodes: Annotated[int, Option(help="Episodes to score the agent on.")] = 20,
    seed: Annotated[int, Option(help="The same seed gives the same agent.")] = 0,
    out: Annotated[Path | None, Option(help="Folder to write to; else a new one in runs.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an agent in --out.")] = False,
    as_json: AsJson = False,
) -> None:
    """Let an agent learn in an environment. Save it with a report and a GIF of its play."""
    from netling.rl import record
    from netling.rl.agent import setting_names
    from netling.rl.loading import ALGORITHMS
    from netling.rl.reporting import Assessment, page_of

    kind = choose("algorithm", algorithm, ALGORITHMS)
    names = setting_names(kind)
    given = {one_of("setting", name, names): value for name, value in map(_pair, settings or [])}
    whole_number("--episodes", episodes)
    outputs.check_folder(out, overwrite)
    if ":" in env:
        sys.path.append("")  # as with `python -m`, a module may lie in the current folder
    agent = kind(env, **{"seed": seed, "verbose": 1} | given)
    try:
        agent.learn(kind.default_steps if steps is None else steps)
    except (Interrupted, NetlingError) as error:
        if agent.history.best_step is None and not isinstance(error, Interrupted):
            raise
        agent.save(path := outputs.model_path(out, False, agent.env_name))
        print(f"Interrupted. The best agent so far is in {path}", file=sys.stderr)
        raise typer.Exit(130) if isinstance(error, Interrupted) else error from None
    agent.save(path := outputs.model_path(out, overwrite, agent.env_name))
    written = {"model": str(path)}
    assessment = Assessment(agent, episodes)
    try:
        recording = record(None, agent, path.with_name("episode.gif"))
        written["gif"] = str(recording.path)
    except InputError as error:
        recording = None
        print(f"There is no GIF. {error}", file=sys.stderr)
    page = page_of(assessment, recording).save(path.with_name(outputs.REPORT_NAME))
    written["report"] = str(page.path)
    outputs.show(assessment, assessment.to_json() if as_json else None, written)


def _pair(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, as in gamma=0.9, but got {text!r}.")
    try:
        return name, literal_eval(value.strip().capitalize())  # true and none too
    except (ValueError, TypeError, SyntaxError):
        return name, value.strip()
