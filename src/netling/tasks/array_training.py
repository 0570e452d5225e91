"""Training on arrays: hold out, choose a network, fit, score."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from netling import datasets
from netling.core import random
from netling.core.dtypes import FLOAT32, Array
from netling.core.tensor import Tensor
from netling.data.arrays import as_inputs
from netling.data.images import channels_last
from netling.errors import InputError, Interrupted
from netling.images import similarity
from netling.nn.layers import Input, Rescaling
from netling.tables import holdout
from netling.tasks.array_targets import checked_targets, find_target, truth_of
from netling.tasks.arrays import ArrayPredictor
from netling.tasks.image_predictor import ImagePredictor, describe_pixels
from netling.tasks.networks import convolutional, dense, transfer
from netling.tasks.networks.lesson import Lesson
from netling.tasks.predictor import HeldOut, Result
from netling.tasks.scoring import score
from netling.tasks.settings import Settings
from netling.tasks.target import Target
from netling.training.sequential import Sequential


class Part(NamedTuple):
    x: Array
    truth: Array

    def take(self, rows: Array) -> "Part":
        return Part(self.x[rows], self.truth[rows])


def train_arrays(data: datasets.Dataset, settings: Settings) -> Result:
    target, training, test, notes = parts_of(data, settings)
    result = learn(training, test, target, settings)
    result.model.remember_training_data(data.x)
    result.notes += notes
    return result


def parts_of(
    data: datasets.Dataset, settings: Settings
) -> tuple[Target, Part, Part | None, list[str]]:
    """What is predicted, the rows to train on, those to score on, and notes."""
    x, y = as_inputs(data.x, None, None), checked_targets(data.x, data.y)
    target = find_target(y, settings.task)
    rows = Part(x, truth_of(target, y))
    if data.x_test is not None and data.y_test is not None:
        truth = truth_of(target, checked_targets(data.x_test, data.y_test))
        test = Part(as_inputs(data.x_test, None, None), truth)
        if test.x.shape[1:] != x.shape[1:]:
            raise InputError(f"Test rows have shape {test.x.shape[1:]}, others {x.shape[1:]}.")
        return target, rows, test, []
    if settings.test_share == 0:
        return target, rows, None, []
    kept, held, notes = hold_out(rows, target, settings)
    return target, rows.take(kept), rows.take(held), notes


def hold_out(rows: Part, target: Target, settings: Settings) -> tuple[Array, Array, list[str]]:
    """The rows to train on, those to score on, and a note. Copies of a picture stay together."""
    labels, count = None if target.classes is None else rows.truth, len(rows.x)
    split = partial(
        holdout.at_random, count, settings.test_share or 0.2, labels, seed=settings.seed
    )
    groups = np.arange(count)
    if _are_pictures(rows.x, settings):
        groups = similarity.copy_groups(channels_last(rows.x), labels)
    distinct = len(np.unique(groups))
    if distinct == count:
        return *split(None)[:2], []
    note = f"{count - distinct:,} images are copies of others."
    if distinct > 1:
        kept, held, _ = split(groups)
        if labels is None or np.isin(labels[held], labels[kept]).all():
            return kept, held, [f"{note} Copies stay on one side of the split."]
    note += " Too few are left to hold some out, so the score is on copies and says little."
    return *split(None)[:2], [note]


def learn(
    training: Part,
    test: Part | None,
    target: Target,
    settings: Settings,
    validation: Part | None = None,
    from_files: bool = False,
) -> Result:
    """Train the network that the settings choose, and score it on `test`."""
    if settings.rehearsal:
        kept, held, _ = hold_out(training, target, replace(settings, test_share=None))
        training, test, validation = training.take(kept), training.take(held), None
    target.learn_usual(training.truth)
    mean, spread = np.zeros(()), np.ones(())
    if target.classes is None:  # learn standardized targets, and answer in the user's units
        mean, spread = training.truth.mean(0), training.truth.std(0)
        spread = np.where(spread > 0, spread, 1)

    def as_learnt(part: Part) -> tuple[Array, Array]:
        if target.classes is None:
            return part.x, ((part.truth - mean) / spread).astype(FLOAT32)
        return part if part.truth.min() >= 0 else part.take(part.truth >= 0)

    shown = validation or test
    watched = as_learnt(shown) if shown and (not target.classes or shown.truth.max() >= 0) else None
    outputs = len(target.classes or target.names)
    lesson = Lesson(*as_learnt(training), outputs, bool(target.classes), watched, settings)
    kind = transfer if settings.pretrained else convolutional if settings.model == "cnn" else dense
    with random.seeded(settings.seed):
        recipe = kind.recipe(lesson)
        units = [] if target.classes else [Rescaling(spread, mean)]
        network = Sequential([Input(training.x.shape[1:]), *recipe.layers, *units])
        # A new optimizer, since training's ends at a rate of 0 and could not go on.
        network.compile("adam", *lesson.objective, device=settings.device)
        is_pictures = _are_pictures(training.x, settings)
        if is_pictures and (pixels := describe_pixels(training.x, from_files)):
            network.metadata["pixels"] = pixels
        takes_files = "pixels" in network.metadata
        model = (ImagePredictor if takes_files else ArrayPredictor)(network, target)
        try:
            result = Result(model, None, list(recipe.notes), recipe.train(), len(training.x))
        except KeyboardInterrupt:
            raise Interrupted(model) from None
    if test is not None:
        if recipe.answers and watched and watched[0] is test.x:
            answers = model.finished(Tensor(recipe.answers[0]) * spread + mean, False).numpy()
        else:
            answers = model.outputs(test.x)
        pictures = channels_last(test.x) if is_pictures else None
        result.held_out = HeldOut(test.truth, answers, pictures)
        result.scores = score(target, test.truth, answers)
    return result


def _are_pictures(x: Array, settings: Settings) -> bool:
    if settings.model == "cnn" or settings.pretrained:
        return True
    return x.ndim in (3, 4) and x.min() >= 0 and channels_last(x).shape[3] <= 4
