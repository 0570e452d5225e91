"""An episode as a GIF."""

import io
import math
import os
import sys
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from netling.errors import InputError, whole_number
from netling.files import write_atomically
from netling.rl.agent import Agent
from netling.rl.history import Recording
from netling.rl.runner import EnvRunner

_FASTEST = 30  # frames a second; browsers slow down a GIF that asks for many more
_LAST_FRAME_MILLISECONDS = 1000


def record(
    env: Any,
    agent: Agent,
    path: str | PathLike[str] = "episode.gif",
    *,
    seed: int = 0,
    max_steps: int = 500,
    deterministic: bool = True,
) -> Recording:
    """Play one episode in `env`, or if that is None in the agent's own, and save it as a GIF."""
    if not isinstance(agent, Agent):
        raise InputError(f"record takes (env, agent, path), but the agent is {agent!r:.80}.")
    target = Path(path).expanduser()
    if target.suffix.lower() != ".gif":
        raise InputError(f"record writes a GIF, so the path must end in .gif, but is {path}.")
    seed, max_steps = whole_number("seed", seed, 0), whole_number("max_steps", max_steps)
    source = agent.source_of(env)
    runner, policy = source.evaluation, agent.policy(deterministic, seed)
    core, mode = runner.env.unwrapped, runner.env.render_mode
    if mode != "rgb_array" and "rgb_array" not in runner.env.metadata.get("render_modes", ()):
        raise InputError(
            f"{source.name} cannot be recorded, since it draws no pictures. It needs 'rgb_array' "
            "among metadata['render_modes'], and a render() that returns one."
        )
    rate = runner.env.metadata.get("render_fps") or _FASTEST
    stride = math.ceil(rate / _FASTEST)
    _quieten_pygame()
    core.render_mode = "rgb_array"
    try:
        row, ended = runner.reset(seed), False
        frames = [_frame(runner)]
        while not ended:
            row, _, _, ended = runner.step(policy(row))
            ended |= runner.length >= max_steps
            if ended or runner.length % stride == 0:
                frames.append(_frame(runner))
    finally:
        core.render_mode, runner.row = mode, None
    durations = [round(1000 * stride / rate)] * (len(frames) - 1) + [_LAST_FRAME_MILLISECONDS]
    file = io.BytesIO()
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, file.getvalue())
    return Recording(target, runner.total, runner.length, file.getvalue())


def _quieten_pygame() -> None:
    """It greets on standard output, and complains where there is no screen or sound."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


def _frame(runner: EnvRunner) -> Any:
    from gymnasium.error import DependencyNotInstalled
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*pkg_resources")  # on importing pygame
            pixels = np.asarray(runner.env.render())
    except DependencyNotInstalled as error:
        raise InputError(f"Cannot draw the environment: {error}") from None
    if pixels.ndim != 3 or pixels.shape[2] != 3 or pixels.dtype != np.uint8:
        raise InputError(
            "render() must return an array of height x width x 3 with dtype uint8, but returned "
            f"shape {pixels.shape} of {pixels.dtype}."
        )
    return Image.fromarray(pixels).quantize(method=Image.Quantize.FASTOCTREE)
