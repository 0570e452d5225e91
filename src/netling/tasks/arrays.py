"""Arrays and folders of images, loaded for training."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from netling.core.dtypes import Array
from netling.data.images import are_images, channels_last
from netling.datasets import Dataset
from netling.errors import InputError
from netling.hashing import checksum
from netling.images import folders, load, similarity
from netling.images.reading import Size
from netling.models import dense, transfer
from netling.models.backbones import Pretrained
from netling.models.cnn import cnn
from netling.models.task import TrainingTask, UntrainedModel
from netling.preprocessing.arrays import ArrayPreprocessor, ImagePreprocessor
from netling.tasks.array_predictor import ArrayPredictor, checked_inputs, checked_targets
from netling.tasks.config import REGRESSION, Config
from netling.tasks.heads.choosing import head_for_array
from netling.tasks.heads.classification import Classification
from netling.tasks.image_predictor import ImagePredictor
from netling.tasks.pipeline import Preprocessing, Problem, Split, Subset
from netling.tasks.predictor import Predictor
from netling.tasks.result import Result
from netling.training.sequential import Sequential

_SIDES = {"cnn": 64, "mlp": 32}
_FEWEST_IMAGES = 5


class ArrayProblem(Problem):
    test: Subset | None = None  # if the source sets rows aside itself

    def __init__(self, data: Dataset, config: Config) -> None:
        self.config, self.notes = config, []
        x, y = checked_inputs(data.x), checked_targets(data.x, data.y)
        self.head = head_for_array(y, config.task)
        self.rows = Subset(x, self.head.read_array(y), np.arange(len(x)))
        self.has_images = config.model == "cnn" or bool(config.pretrained) or are_images(x)
        if data.x_test is not None and data.y_test is not None:
            truth = self.head.read_array(checked_targets(data.x_test, data.y_test))
            self.test = Subset(checked_inputs(data.x_test), truth, np.arange(len(truth)))
            if (shape := self.test.inputs.shape[1:]) != x.shape[1:]:
                raise InputError(f"Test rows have shape {shape}, others {x.shape[1:]}.")

    def hold_out(self) -> Split:
        if self.test is None:
            return super().hold_out()
        return Split(self.rows, self.test, validation=self.test)

    def split(self, rows: Subset, share: float) -> Split:
        """Copies of an image stay together, if every class can still be trained on."""
        strata, groups = self.head.strata(rows.truth), np.arange(len(rows))
        if self.has_images:
            groups = similarity.copy_groups(channels_last(rows.inputs), strata)
        split, notes = None, []
        if copies := len(rows) - len(np.unique(groups)):
            note = f"{copies:,} images are copies of others."
            if copies < len(rows) - 1:
                split = super().split(replace(rows, groups=groups), share)
                notes = [f"{note} Copies stay on one side of the split."]
            if split is None or not (strata is None or np.isin(strata, split.training.truth).all()):
                note += " Too few are left to hold some out, so the score is on copies and says"
                split, notes = None, [f"{note} little."]
        split = split or super().split(rows, share)
        return split._replace(notes=notes, validation=split.test)

    def preprocess(self, training: Subset) -> ArrayPreprocessing:
        x = training.inputs
        preprocessor = ImagePreprocessor.fit(x) if self.has_images else None
        head = self.head.fit(training.truth)
        return ArrayPreprocessing(self, preprocessor or ArrayPreprocessor(x.shape[1:]), head)

    def choose_model(self, task: TrainingTask, preprocessing: Preprocessing) -> UntrainedModel:
        config = self.config
        if config.pretrained:
            pretrained = Pretrained.named(config.pretrained)
            count = len(self.rows) + len(self.test or ())
            return transfer.transfer_learning(task, pretrained, count, config.fine_tune)
        return cnn(task) if config.model == "cnn" else dense.for_arrays(task)

    def explain(self, result: Result, split: Split, scored: Predictor) -> None:
        if self.has_images and split.test is not None and result.held_out is not None:
            result.held_out.images = channels_last(split.test.inputs)


class ArrayPreprocessing(Preprocessing):
    def input_layers(self, x: Array) -> list[partial[Any]]:
        return dense.array_input_layers(x)

    def predictor(self, network: Sequential) -> ArrayPredictor:
        """`nl.load` gives the network alone, so that has to answer in the user's units."""
        last_layers, head = self.head.as_layers()
        for layer in last_layers:
            network.add(layer)
        # A new optimizer, since training's ends at a rate of 0 and could not go on.
        network.compile("adam", head.loss, head.metric)
        takes_files = isinstance(self.preprocessor, ImagePreprocessor)
        kind = ImagePredictor if takes_files else ArrayPredictor
        return kind(self.preprocessor, network, head, checksum(self.problem.rows.inputs))


class ImageFolderProblem(ArrayProblem):
    """A folder with a folder for each class, perhaps within `train`, `val` and `test`."""

    has_images = True

    def __init__(self, folder: str | PathLike[str], config: Config) -> None:
        if config.task == REGRESSION:
            raise InputError("A folder of images gives classes. For regression, use an .npz file.")
        self.config = config = replace(config, model=config.model or "cnn")
        # Before reading, which takes a while.
        self._pretrained = Pretrained.named(config.pretrained) if config.pretrained else None
        self.images = images = load(folder, self._size_for)
        is_training = images.parts == folders.TRAINING
        if (count := is_training.sum()) < _FEWEST_IMAGES:
            raise InputError(
                f"{folder} has {count} images to train on, but needs {_FEWEST_IMAGES}."
            )
        classes = [images.classes[number] for number in np.unique(images.y[is_training])]
        self.head = Classification.of("class", classes, folders.shown(str(folder)))
        truth = folders.positions(images.classes, classes)[images.y]
        self.rows = Subset(images.x, truth, np.arange(len(truth)))
        _, height, width, channels = images.x.shape
        self.notes = [
            f"Read {len(truth):,} images of {len(classes):,} classes at {width} x {height} pixels, "
            f"in {'grey' if channels == 1 else 'colour'}.",
            *images.notes,
        ]

    def _size_for(self, usual: Size, count: int) -> Size:
        """The images' usual shape, with at most the area that the network is made for."""
        side: float = _SIDES[str(self.config.model)]
        if self._pretrained is not None:
            seen = self._pretrained.backbone_for(count).size_for(usual, count)
            if math.prod(seen) <= math.prod(usual):
                return seen
            side = math.sqrt(math.prod(seen))  # the network enlarges them, which saves memory
        zoom = min(side / math.sqrt(usual[0] * usual[1]), 1)
        height, width = (min(max(round(length * zoom), 8), round(4 * side)) for length in usual)
        return height, width

    def hold_out(self) -> Split:
        """The user's own test or validation folder is used, without its copies in training."""
        images, rows = self.images, self.rows
        kept, validated, tested = (
            np.flatnonzero(images.parts == part)
            for part in (folders.TRAINING, folders.VALIDATION, folders.TEST)
        )
        if len(kept) == len(rows):
            return super().hold_out()
        name, held = (folders.TEST, tested) if len(tested) else (folders.VALIDATION, validated)
        groups = similarity.copy_groups(images.x, images.y)
        is_copy = np.isin(groups[kept], groups[held])
        notes = [f"The score is on the {name} folder."]
        if is_copy.any():
            copies = (
                f"{is_copy.sum():,} training images, such as {images.files[kept[is_copy][0]]}, are "
                f"in the {name} folder too"
            )
            if not np.isin(rows.truth[kept], rows.truth[kept[~is_copy]]).all():
                training_only = self.with_options()
                training_only.rows = rows.take(kept)
                split = Problem.hold_out(training_only)
                note = f"{copies}. A class has no others, so that folder is not used."
                return split._replace(notes=[note, *split.notes])
            notes.append(f"{copies}, and are left out.")
        if unknown := np.count_nonzero(rows.truth[held] < 0):
            notes.append(f"{unknown:,} held-out images are of other classes; they count as wrong.")
        test = rows.take(held)
        validation = rows.take(validated) if len(tested) and len(validated) else test
        return Split(rows.take(kept[~is_copy]), test, notes, validation)

    def preprocess(self, training: Subset) -> ArrayPreprocessing:
        x = training.inputs
        preprocessor = ImagePreprocessor(
            x.shape[1:], file_checksums=list(map(checksum, x)), levels=self.images.levels
        )
        return ArrayPreprocessing(self, preprocessor, self.head.fit(training.truth))

    def explain(self, result: Result, split: Split, scored: Predictor) -> None:
        super().explain(result, split, scored)
        if split.test is not None and result.held_out is not None and result.scores is not None:
            result.held_out.names = self.images.files[split.test.positions].tolist()
            result.scores.unit = "images"
