"""Transfer learning: a new head on a pretrained network's features, then perhaps fine-tuning."""

import math
import sys
import time
from contextlib import closing
from dataclasses import replace

import numpy as np

from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, Array
from netling.data import splitting
from netling.data.images import image_shape, pixel_range
from netling.errors import InputError
from netling.images.layers import Branches, ChannelsLast, Resizing
from netling.messages import Message
from netling.models.backbones import Pretrained
from netling.models.linear_probe import MOST_ROWS, linear_probe
from netling.models.task import TrainingTask, UntrainedModel
from netling.nn import losses
from netling.nn.layer import Layer
from netling.nn.layers import Dense, Rescaling
from netling.nn.normalization import BatchNormalization, Normalization
from netling.progress import ProgressBar
from netling.training.history import History
from netling.training.prediction import suitable_batch
from netling.training.sequential import Sequential

_GRID = 4
_SHOWN_TOGETHER = 64  # images between two updates of the progress bar
_MOST_KEPT_BYTES = 2 * 2**30  # of what the frozen layers make of the images, for fine-tuning
_TRIAL_SHARE, _FEWEST_FOR_A_TRIAL = 0.2, 25


def transfer_learning(
    task: TrainingTask, pretrained: Pretrained, count: int, fine_tune: bool
) -> UntrainedModel:
    """`count` is the number of all images, those for the test too."""
    transfer = _Transfer(task, pretrained, count)
    return UntrainedModel(
        [*transfer.early, transfer.branches, *transfer.head],
        lambda _: transfer.train(fine_tune),
        transfer.notes,
        transfer.validation_outputs,
    )


class _Transfer:
    """The `early` layers never learn, `branches` only in fine-tuning, and the `head` always."""

    def __init__(self, task: TrainingTask, pretrained: Pretrained, count: int) -> None:
        self.task, self.backbone, x = task, pretrained.backbone_for(count), task.x
        height, width, channels = image_shape(x.shape[1:])
        if channels not in (1, 3) or (white := pixel_range(x)) is None:
            raise InputError(
                Message("`pretrained` needs grey or RGB pixels from 0 to 1 or to 255, ")
                + f"but these have {channels} channels and run from {x.min():g} to {x.max():g}."
            )
        size = self.backbone.size_for((height, width), count)
        stages = self.backbone.stages(pretrained.weights, size)
        self.early = [ChannelsLast(), Rescaling(255 / white), Resizing(*size), *stages.early]
        # The end of the network knows objects. Its middle knows strokes and textures, and where
        # they are, which is what drawings, scans and other images unlike photos need.
        grid = [*stages.as_maps, Resizing(_GRID, _GRID)]
        self.branches = Branches([grid, stages.late])
        frozen = Sequential([*self.early, self.branches])
        frozen.trainable = False
        (features,) = frozen.output_shape_for(x.shape[1:]) or ()
        self._grid_features = math.prod(grid[-1].output_row_shape or ())
        self._scaling = Normalization()
        self._output = Dense(
            task.outputs, kernel_initializer="zeros"
        )  # noise would outlast training
        self.head = [self._scaling, *task.dense_layers(features, (), dropout=0)[:-1], self._output]
        self.notes = [f"{self.backbone.title} sees the images at {size[1]} x {size[0]} pixels."]
        self.validation_outputs: list[Array] = []

    def train(self, fine_tune: bool) -> History:
        """The last run, with the seconds of all the work. The features take most of them."""
        started = time.perf_counter()
        run = self._train(fine_tune)
        run.seconds = time.perf_counter() - started
        return run

    def _train(self, fine_tune: bool) -> History:
        features = _on_features([*self.early, self.branches], self.task)
        tuned = self._fine_tune_if_it_helps(features) if fine_tune else None
        if tuned is not None:
            return tuned
        run, penalty = self._train_head(features, is_final=not fine_tune)
        if penalty is not None:
            self.notes.append(f"Cross-validation chose the head's L2 penalty, {penalty:.2g}.")
        if features.validation is not None:
            self.validation_outputs.append(Sequential(self.head).predict(features.validation[0]))
        return run

    def _train_head(self, features: TrainingTask, is_final: bool) -> tuple[History, float | None]:
        """Gradient descent from a linear probe's solution. That one's penalty is returned too."""
        chosen = features.hyperparameters
        if not is_final:  # the user's epochs and rate are for the fine-tuning
            chosen = replace(chosen, epochs=None, learning_rate=None)
            features = replace(features, hyperparameters=chosen, verbose=0)
        rows = np.random.default_rng(0).permutation(len(features.x))[:MOST_ROWS]
        classes = features.outputs if features.classifies else None
        probe = linear_probe(features.x[rows], features.y[rows], self._grid_features, classes)
        self._scaling.set_weights([probe.mean, probe.variance])
        epochs, rate = int(np.clip(10_000 // len(features.x), 10, 100)), 2e-3
        has_probes_form = not chosen.hidden and (features.classifies or features.loss == "mse")
        if has_probes_form:
            self._output.set_weights([probe.kernel, probe.bias])
            if len(rows) == len(features.x):  # only the probabilities have something left to gain
                epochs, rate = 5, 1e-4
        run = features.fit_with_cosine_decay(
            self.head, epochs=epochs, batch_size=32, learning_rate=rate, weight_decay=1.0
        )
        return run, probe.penalty if has_probes_form else None

    def _fine_tune_if_it_helps(self, features: TrainingTask) -> History | None:
        """A trial on some of the training rows decides. Else all weights are left as they were."""
        task, count = self.task, len(self.task.x)
        groups = np.arange(count) if task.groups is None else task.groups
        if len(np.unique(groups)) < _FEWEST_FOR_A_TRIAL:
            needs = f"Fine-tuning needs {_FEWEST_FOR_A_TRIAL} different training images"
            self.notes.append(f"{needs}, and was left out.")
            return None
        row_bytes = 4 * math.prod(self.early[-1].output_row_shape or ())
        rows = np.sort(np.random.default_rng(0).permutation(count)[: _MOST_KEPT_BYTES // row_bytes])
        middle = _on_features(self.early, _of_rows(task, rows))
        labels = middle.y if task.classifies else None
        kept, held = splitting.split_groups(groups[rows], _TRIAL_SHARE, labels, 0)
        tunable = Sequential([self.branches, *self.head])
        first_weights = tunable.get_weights()

        self._train_head(_of_rows(features, np.setdiff1d(np.arange(count), rows[held])), False)
        before = self._row_losses(tunable, _of_rows(middle, held))
        self._fine_tune(_of_rows(middle, kept))
        after = self._row_losses(tunable, _of_rows(middle, held))
        tunable.set_weights(first_weights)
        self.branches.trainable = False
        gains = before - after
        helps = gains.mean() > gains.std() / math.sqrt(len(gains))  # its standard error
        self.notes.append(
            f"In a trial, fine-tuning took the loss on {len(held):,} held-out training images from "
            f"{before.mean():.3g} to {after.mean():.3g}. "
            + ("So it was done on all." if helps else "That is no clear gain, so it was undone.")
        )
        if not helps:
            return None
        self._train_head(features, is_final=False)
        run = self._fine_tune(middle)
        if task.validation is not None:
            tuned = Sequential([*self.early, *tunable.layers])
            self.validation_outputs.append(_predicted(tuned, task.validation[0], task))
        return run

    def _fine_tune(self, middle: TrainingTask) -> History:
        self.branches.trainable = True
        for layer in self.branches.walk().values():
            if isinstance(layer, BatchNormalization):  # a few images would spoil its statistics
                layer.trainable = False
        run: History = middle.fit_with_cosine_decay(
            [self.branches, *self.head],
            epochs=4 if len(middle.x) < 1000 else 3,
            batch_size=16,
            learning_rate=self.backbone.fine_tuning_rate,
            warm_up=0.2,
        )
        return run

    def _row_losses(self, model: Sequential, rows: TrainingTask) -> Array:
        terms = losses.get(self.task.loss).terms(
            as_tensor(model.predict(rows.x)), as_tensor(rows.y)
        )
        return np.asarray(terms.numpy().reshape(len(rows.x), -1).mean(1))


def _of_rows(task: TrainingTask, rows: Array) -> TrainingTask:
    return replace(task, x=task.x[rows], y=task.y[rows], groups=None, validation=None)


def _on_features(layers: list[Layer], task: TrainingTask) -> TrainingTask:
    """The same task, on what these frozen layers make of its rows."""
    model = Sequential(layers)
    task = replace(task, x=_predicted(model, task.x, task))
    if task.validation is not None:
        task.validation = _predicted(model, task.validation[0], task), task.validation[1]
    return task


def _predicted(model: Sequential, x: Array, task: TrainingTask) -> Array:
    model.device, verbose = task.device, task.verbose
    shape, batch = model.output_shape_for(x.shape[1:]), suitable_batch(model, x)
    outputs, step = np.empty((len(x), *(shape or ())), FLOAT32), max(batch, _SHOWN_TOGETHER)
    if verbose:
        print(f"Computing the features of {len(x):,} images.", file=sys.stderr)
    with closing(ProgressBar("image", len(x), verbose)) as progress:
        for start in range(0, len(x), step):
            outputs[start : start + step] = model.predict(x[start : start + step], batch_size=batch)
            progress.update(min(start + step, len(x)), "features")
    return outputs
