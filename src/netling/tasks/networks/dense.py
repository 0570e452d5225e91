"""A plain network of dense layers, for any array."""

from netling.nn.layer import Layer
from netling.nn.layers import Flatten, Rescaling
from netling.nn.normalization import Normalization
from netling.run import Run
from netling.tasks.networks.lesson import Lesson, Recipe
from netling.training.callbacks import EarlyStopping
from netling.training.sequential import Sequential

_ROWS_SEEN = 200_000  # what the default number of epochs aims at


def recipe(lesson: Lesson) -> Recipe:
    x = lesson.x
    is_images = x.ndim > 2 and x.min() >= 0
    # Pixels share one scale, which leaves the background at zero. Columns have one each.
    scaling = Rescaling(1 / (float(x.max()) or 1)) if is_images else Normalization()
    layers: list[Layer] = [Flatten(), scaling, *lesson.head(x[0].size, (256, 128), 0.1)]
    epochs = lesson.settings.epochs or min(max(_ROWS_SEEN // len(x), 10), 60)
    # Measurements are noisy and soon learnt by heart, so the best epoch on held-out rows is kept.
    watches = not is_images and len(x) >= 50

    def train() -> Run:
        return lesson.teach(
            Sequential(layers),
            epochs=epochs,
            batch_size=32 if len(x) < 10_000 else 128,
            rate=3e-3,
            validation_split=0.1 if watches else 0,
            callbacks=[EarlyStopping(patience=epochs)] if watches else [],
        )

    return Recipe(layers, train)
