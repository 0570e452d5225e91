"""Transfer learning: a new head on ResNet-18's features, then perhaps its last block too."""

import sys
from pathlib import Path

import numpy as np

from netling.core.dtypes import FLOAT32, Array
from netling.errors import InputError
from netling.images.layers import ChannelsLast, Resizing, picture_shape, pixel_range
from netling.images.reading import Size
from netling.images.resnet import resnet18
from netling.nn.layer import Layer
from netling.nn.layers import Rescaling
from netling.nn.normalization import BatchNormalization, Normalization
from netling.tasks.networks.lesson import Lesson, Recipe
from netling.tasks.settings import Settings
from netling.training.prediction import suitable_batch
from netling.training.run import Run
from netling.training.sequential import Sequential

_SHOWN_TOGETHER = 64  # images between two updates of the progress bar


def weights_of(settings: Settings) -> Path | None:
    """The folder or file that `--pretrained` names, or None for the download."""
    name = str(settings.pretrained)
    path = Path(name).expanduser()
    is_known = name.lower().replace("-", "") in ("resnet18", "timm/resnet18.a1_in1k")
    if path.is_file() or (path.is_dir() and (not is_known or any(path.glob("*.safetensors")))):
        return path
    if not is_known:
        raise InputError(
            f"--pretrained takes resnet18, or a folder with its weights, but got {name!r}."
        )
    return None


def side_for(size: Size, count: int) -> int:
    """ImageNet's 224 pixels; fewer if the images are tiny, or so many that it would take long."""
    wanted = min(4 * np.sqrt(size[0] * size[1]), 224 * (2000 / count) ** 0.25, 224)
    return max(round(wanted / 32), 3) * 32


def recipe(lesson: Lesson) -> Recipe:
    x, settings = lesson.x, lesson.settings
    height, width, channels = picture_shape(x.shape[1:])
    if channels not in (1, 3) or (top := pixel_range(x)) is None:
        raise InputError(
            "--pretrained needs grey or RGB pixels from 0 to 1 or to 255, but these have "
            f"{channels} channels and run from {x.min():g} to {x.max():g}."
        )
    zoom = side_for((height, width), len(x)) / np.sqrt(height * width)
    size = (round(height * zoom), round(width * zoom)) if abs(zoom - 1) > 0.2 else (height, width)
    *early, last, pooling = resnet18(weights_of(settings), include_top=False).layers
    front: list[Layer] = [ChannelsLast(), Rescaling(255 / top), Resizing(*size), *early]
    standardize = Normalization()
    head: list[Layer] = [standardize, *lesson.head(512, (), 0.1)]

    def through(layers: list[Layer], lesson: Lesson, verbose: int = 0) -> Lesson:
        """The same lesson, on what these frozen layers make of its rows."""
        model = Sequential(layers)
        model.device = settings.device
        watched = lesson.watched and (_outputs(model, lesson.watched[0], 0), lesson.watched[1])
        return lesson._replace(x=_outputs(model, lesson.x, verbose), watched=watched)

    answers: list[Array] = []

    def train() -> Run:
        if settings.fine_tune:
            seen = through(front, lesson, settings.verbose)
            features = through([last, pooling], seen)
        else:
            seen = features = through([*front, last, pooling], lesson, settings.verbose)
        model = Sequential(head)
        epochs = int(np.clip(30_000 // len(x), 10, 100))
        run = features.teach(model, epochs=epochs, batch_size=32, rate=1e-3, decay=1.0)
        if settings.fine_tune:
            model = Sequential([last, pooling, *head])
            model.trainable = True
            for layer in last.walk().values():  # a few images would spoil ImageNet's statistics
                layer.trainable = layer.trainable and not isinstance(layer, BatchNormalization)
            run = seen.teach(model, epochs=4, batch_size=16, rate=1e-4, warm_up=0.2)
        answers.extend(model.predict(rows) for rows in (seen.watched or ())[:1])
        return run

    for layer in *front, last:
        layer.trainable = False
    how = "its last block and a new head learn" if settings.fine_tune else "a new head learns"
    note = f"ResNet-18 from ImageNet sees the images at {size[1]} x {size[0]} pixels; {how}."
    return Recipe([*front, last, pooling, *head], train, [note], answers)


def _outputs(model: Sequential, x: Array, verbose: int) -> Array:
    from tqdm import tqdm

    shape, batch = model.output_shape_for(x.shape[1:]), suitable_batch(model, x)
    outputs, step = np.empty((len(x), *(shape or ())), FLOAT32), max(batch, _SHOWN_TOGETHER)
    if verbose:
        print(f"Computing the features of {len(x):,} images, once.", file=sys.stderr)
    with tqdm(total=len(x), unit=" images", leave=False, disable=None if verbose else True) as bar:
        for start in range(0, len(x), step):
            outputs[start : start + step] = model.predict(x[start : start + step], batch_size=batch)
            bar.update(min(step, len(x) - start))
    return outputs
