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
from netling.errors import (
    Diverged,
    InputError,
    Interrupted,
    NetlingError,
    choose,
    one_of,
    whole_number,
)


@app.command()
def rl(
    env: Annotated[str, Argument(help="A Gymnasium id such as CartPole-v1, or MODULE:ID.")],
    algorithm: Annotated[
        str, Option(help="ppo, dqn, sac, td3, q-learning, sarsa, monte-carlo, dyna-q or random.")
    ] = "ppo",
    steps: Annotated[int | None, Option(help="Steps to learn for; usually 100,000.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", help="A hyperparameter, as in gamma=0.9.")
    ] = None,
    episodes: Annotated[int, Option(help="Episodes to score the agent on.")] = 20,
    seed: Annotated[int, Option(help="The same seed gives the same agent.")] = 0,
    seeds: Annotated[int, Option(help="Train from so many seeds, and keep the best agent.")] = 1,
    out: Annotated[Path | None, Option(help="Folder to write to; else a new one in runs.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an agent in --out.")] = False,
    resume: Annotated[bool, Option("--resume", help="Continue an unfinished run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Let an agent learn in an environment. Save it with a report and a GIF of its play."""
    from netling.rl import record
    from netling.rl.agent import setting_names
    from netling.rl.loading import ALGORITHMS
    from netling.rl.reporting import Assessment, SeedScores, page_of
    from netling.rl.seeds import MOST_SEEDS, SeedRuns

    kind = choose("algorithm", algorithm, ALGORITHMS)
    names = setting_names(kind)
    given = {one_of("setting", name, names): value for name, value in map(_pair, settings or [])}
    whole_number("--episodes", episodes)
    whole_number("--seeds", seeds, 1, MOST_SEEDS)
    seed = whole_number("seed", given.pop("seed", seed), 0)
    steps = kind.default_steps if steps is None else steps
    if ":" in env:
        sys.path.append("")  # as with `python -m`, a module may lie in the current folder
    runs = SeedRuns(kind, env, range(seed, seed + seeds), **{"verbose": 1} | given)
    options = {"env": env, "algorithm": kind.algorithm, "steps": steps, "seed": seed}
    options |= {"seeds": seeds, "set": [f"{name}={given[name]}" for name in sorted(given)] or None}
    run = outputs.RunFolder(out, runs.agents[0].env_name, options, overwrite, resume)
    origin = outputs.origin_of(None, options)
    if run.is_finished:
        run.say_finished(origin, as_json)
        return
    try:
        with run.checkpoints.kept():
            runs.learn(steps)
    except Interrupted:
        runs.best(episodes).save(path := run.model_path(is_whole=False))
        print("To go on, repeat the command with --resume.", file=sys.stderr)
        print(f"Interrupted. The best agent so far is in {path}", file=sys.stderr)
        raise typer.Exit(130) from None
    except NetlingError as error:
        if evaluated := [each for each in runs.agents if each.history.best_step is not None]:
            # The environment may be what failed, so no more episodes are played to choose.
            best = max(evaluated, key=lambda agent: max(r for _, r in agent.history.evaluations))
            best.save(path := run.model_path(is_whole=False))
            print(f"Interrupted. The best agent so far is in {path}", file=sys.stderr)
        if isinstance(error, Diverged):  # it would again
            run.close()
        raise
    agent = runs.best(episodes)
    agent.model.metadata["origin"] = origin
    agent.save(path := run.model_path(is_whole=True))
    written, scores = {"model": str(path)}, None
    if seeds > 1:
        means = {seed: score.mean for seed, score in runs.evaluate(episodes).items()}
        scores = SeedScores(means, runs.spread())
    assessment = Assessment(agent, episodes, scores)
    try:
        recording = record(None, agent, path.with_name("episode.gif"))
        written["gif"] = str(recording.path)
    except InputError as error:
        recording = None
        print(f"There is no GIF. {error}", file=sys.stderr)
    page = page_of(assessment, recording).save(path.with_name(outputs.REPORT_NAME))
    written["report"] = str(page.path)
    run.close()
    outputs.show(assessment, assessment.to_json() if as_json else None, written)


def _pair(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, as in gamma=0.9, but got {text!r}.")
    try:
        return name, literal_eval(value.strip().capitalize())  # true and none too
    except (ValueError, TypeError, SyntaxError):
        return name, value.strip()
