"""What to do with a result: how to use its model, and the one change most likely to help."""

import numpy as np

from netling.messages import COMMAND, Message, quoted, worded
from netling.options import NETWORK_OPTIONS
from netling.tasks.evaluation import Evaluation
from netling.text import printable

_MANY_ROWS = 10_000  # with fewer, more rows gain more than more work does
_SMALLEST_PHOTO = 24  # pixels a side; a pretrained network finds little in less
_FEW_IMAGES = 5000  # to learn from scratch
_ENOUGH_TO_TUNE = 1000
_OF_FEW_IMAGES = "overfitting", "no_better_than_baseline"
_NEW_DATA = {  # by the kind of predictor: in words, in a command, and in Python
    "table": ("new rows with the same columns", "new_rows.csv", "new_rows"),
    "arrays": ("new inputs of the same shape", "new_inputs.npy", "new_inputs"),
    "images": ("a folder of new images", "new_images", '"new_images"'),
}


def usage(result: Evaluation) -> tuple[str, str]:
    """A sentence, and the command or the call that it introduces."""
    if result.is_forecast:
        purpose, arguments, call = _forecasting(result)
    else:
        data, file, variable = _NEW_DATA[result.model.kind]
        purpose, arguments, call = f"To predict for {data}:", file, f"predict({variable})"
    if result.interface is not COMMAND:
        return purpose, f"result.model.{call}"
    model = _argument(result.model_path or "model.netling")
    out = COMMAND.option("out", "predictions.csv")
    return purpose, f"netling predict {model} {arguments} {out}"


def _forecasting(result: Evaluation) -> tuple[str, str, str]:
    model, source = result.model, result.source
    purpose = "To forecast from the end of the data:"
    if known := [printable(each.column.name) for each in model.columns.known.columns]:
        purpose = f"To forecast, add rows with the coming {', '.join(known)} to the data, and then:"
    file, variable = _argument(source or "history.csv"), repr(source) if source else "data"
    if not model.blend.settings.intervals:
        return purpose, file, f"forecast({variable})"
    interval = COMMAND.option("interval", 0.9)
    return purpose, f"{file} {interval}", f"forecast({variable}, interval=0.9)"


def _argument(path: str) -> str:
    return quoted(f"./{path}" if path.startswith("-") else path)


def best_change(result: Evaluation) -> str:
    """What is wrong comes first. Without a fault, it is what usually gains most on such data."""
    if _lacks_pretraining(result) and all(f.code in _OF_FEW_IMAGES for f in result.findings):
        advice = "These are few images to learn from scratch. Add `pretrained=True`."
        return worded(Message(advice), result.interface)
    if result.findings:
        return result.findings[0].advice
    return worded(_without_a_fault(result), result.interface)


def _lacks_pretraining(result: Evaluation) -> bool:
    if result.scores is None or result.scores.metrics.get("accuracy") == 1:
        return False
    is_small = result.scores.unit == "images" and 0 < (result.training_rows or 0) <= _FEW_IMAGES
    return is_small and _may_be_photos(result) and not result.options.get("pretrained")


def _may_be_photos(result: Evaluation) -> bool:
    images = result.held_out.images if result.held_out else None
    return images is not None and min(images.shape[1:3]) >= _SMALLEST_PHOTO


def _without_a_fault(result: Evaluation) -> str:
    scores, options = result.scores, result.options
    if scores is None:
        if options.get("test_share") == 0:
            return Message("Drop `test_share=0`, so that there is a score to judge the model by.")
        return "Bring more data, so that some can be held out to judge the model by."
    if scores.baseline is not None and not result.head.beats_baseline(scores):
        return "Check that this data is like the training data. If it is, train again with more."
    if scores.metrics.get("accuracy") == 1:
        return f"Test it on more {scores.unit}: it made no mistake here, so no gain would show."
    if result.is_forecast:
        if options.get("known") is None:
            return Message(
                "If anything that moves the values is known in advance, such as prices or planned "
                "events, give it as a column with `known`."
            )
        return "Train on a longer history, or forecast fewer steps ahead."
    if result.run is None:
        return _more_examples(result)
    if result.columns:
        return _for_a_table(result)
    return _for_photos(result) or _more_examples(result)


def _for_a_table(result: Evaluation) -> str:
    if chosen := [name for name in NETWORK_OPTIONS if result.options.get(name) is not None]:
        names = " and ".join(f"`{name}`" for name in chosen)
        return Message(f"Drop {names}: the default ensemble usually beats a single network.")
    first = next(iter(result.importance), None)
    if any(each.name == first and each.role == "text" for each in result.columns):
        return f"Label more texts: the model knows only the words that {printable(first)} has now."
    if (result.training_rows or 0) < _MANY_ROWS:
        return _more_examples(result)
    if (result.options.get("effort") or 1) == 1:
        return Message("Train with `effort=4`, which takes about four times as long.")
    return f"Add columns that tell more about {printable(', '.join(result.head.names))}."


def _for_photos(result: Evaluation) -> str | None:
    if not _may_be_photos(result):
        return None
    if not result.options.get("pretrained"):
        if result.options.get("model") == "mlp":
            return Message("Drop `model=mlp`: a CNN usually does better on images.")
        return Message("If these are photos, start from a pretrained network: `pretrained=True`.")
    if not result.options.get("fine_tune") and (result.training_rows or 0) >= _ENOUGH_TO_TUNE:
        return Message("Train the pretrained network's later layers too, with `fine_tune=True`.")
    return None


def _more_examples(result: Evaluation) -> str:
    assert result.scores is not None
    scores = result.scores
    advice = f"Train on more {scores.unit}"
    if scores.confusion is None:
        return f"{advice}, above all of the kind on which the errors are largest."
    tested = {name: each["recall"] for name, each in scores.details.items() if each["rows"]}
    name = list(tested)[np.argmin(list(tested.values()))]
    if tested[name] == 1:  # all mistakes are on classes that training never saw
        return f"{advice}, with every class among them."
    return (
        f"{advice}, above all of the class {printable(name)}: it finds {tested[name]:.0%} of those."
    )
