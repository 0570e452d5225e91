"""One network that trains a few epochs at a time, and how far it has come."""

import json
import math
import time
from typing import Any

import numpy as np

import netling as nl
from netling.core.dtypes import Array
from netling.errors import InputError
from netling.playground import network, script
from netling.playground.background_diagnosis import BackgroundDiagnosis
from netling.playground.choices import MOST_EPOCHS
from netling.playground.heatmaps import Heatmaps
from netling.playground.script import Stage
from netling.playground.settings import PageSettings
from netling.playground.sources import DataSource
from netling.playground.transport import from_text, scratch_file, to_text
from netling.serialization import model_file
from netling.training.callbacks import describe

_FRAME_SECONDS = 0.008  # of training for one frame, unless a single epoch takes longer
_CURVE_POINTS = 200


class LiveExperiment:
    def __init__(self, settings: PageSettings, source: DataSource) -> None:
        self.settings, self.source = settings, source
        self.model = network.build(settings, source)
        self.run = nl.Run()
        self.stages: list[Stage] = []
        self._heatmaps, self._diagnosis = Heatmaps(self.model, source), BackgroundDiagnosis()
        self._epochs_per_frame = 1

    @property
    def is_over(self) -> bool:
        return self.run.has_diverged or self.run.epochs >= MOST_EPOCHS

    def train(self, epochs: int) -> None:
        """So many epochs, or as many of them as fit in a frame."""
        epochs = min(epochs, self._epochs_per_frame, MOST_EPOCHS - self.run.epochs)
        if self.is_over or not epochs:
            return
        settings, model, started = self.settings, self.model, time.thread_time()
        assert model.optimizer is not None
        model.optimizer.learning_rate = settings.learning_rate
        try:
            run = model.fit(
                *self.source.training,
                epochs=epochs,
                batch_size=settings.batch_size,
                validation_data=self.source.test,
                verbose=0,
            )
        except nl.Diverged as error:
            run = error.run
        # This thread's own time, so that a busy machine drops frames but still learns at speed.
        seconds = max(time.thread_time() - started, _FRAME_SECONDS / 8)
        self._epochs_per_frame = max(int(epochs * _FRAME_SECONDS / seconds), 1)
        self.run = self.run.followed_by(run) if self.run.epochs else run
        stage = Stage(settings.learning_rate, settings.batch_size, run.epochs)
        if self.stages and self.stages[-1][:2] == stage[:2]:
            stage = stage._replace(epochs=self.stages.pop().epochs + stage.epochs)
        self.stages.append(stage)

    def frame(self, grid: Array, focus: Any, is_running: bool) -> dict[str, Any]:
        history, epochs = self.run.history, self.run.epochs
        shown = np.linspace(0, epochs - 1, min(epochs, _CURVE_POINTS)).round().astype(int)
        curves = {
            name: [_finite(history[name][at]) for at in shown if name in history]
            for name in ("loss", "val_loss")
        }
        report = self._diagnosis.report(self.run, is_running and not self.is_over)
        pictures = self._heatmaps.draw(grid, focus, is_new=epochs < 2)
        return {
            **pictures,
            **report,
            "epoch": epochs,
            "over": self.is_over,
            "latest": {name: _finite(values[-1]) for name, values in history.items() if values},
            "curves": curves | {"epochs": (shown + 1).tolist()},
            "gradients": list(map(_finite, report["gradients"])),
        }

    def python(self) -> str:
        if self.run.has_diverged:
            result = "the page's run diverged, so fit raises nl.Diverged first"
        elif self.run.epochs:
            last = {
                name: self.run.history[f"val_{name}"][-1] for name in ("loss", self.source.metric)
            }
            result = f"the page had {describe(last)}"
        else:
            result = "the page had not trained yet"
        return script.write(self.settings, self.source, self.stages, result)

    def model_file(self) -> str:
        with scratch_file() as path:
            self.source.save(network.plain(self.model), path)
            return to_text(path.read_bytes())

    def checkpoint(self) -> str:
        """The run as text, from which `resume` goes on as if nothing had happened."""
        return json.dumps([self.model_file(), self.run.history, self.run.has_diverged, self.stages])

    def resume(self, checkpoint: Any) -> None:
        """For a new experiment with the settings that the checkpointed one had."""
        try:
            file, curves, has_diverged, stages = json.loads(checkpoint)
            history = {name: list(map(float, values)) for name, values in curves.items()}
            stages = [Stage(float(rate), int(size), int(epochs)) for rate, size, epochs in stages]
            is_whole = all(len(each) == len(history["loss"]) for each in history.values())
        except (TypeError, ValueError, KeyError, AttributeError):
            is_whole = False
        if not is_whole:
            raise InputError("Its checkpoint is damaged.")
        self.train(min(len(stages), 1))  # a diagnosis needs the first weights, which a fit records
        if self.run.record:
            with scratch_file(from_text(file)) as path:
                model_file.load(path, into=self.model)
            self.run.record.close()
            self.run.history, self.run.has_diverged = history, bool(has_diverged)
            self.stages = stages


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
