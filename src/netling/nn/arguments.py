"""Which parameter of a user's loss or metric takes the targets: Keras puts them first."""

import inspect
import re
from collections.abc import Callable
from functools import lru_cache

from netling.core.tensor import Tensor
from netling.errors import InputError

Function = Callable[[Tensor, Tensor], Tensor]

# Words for targets and for predictions, from the weakest hint to the strongest. So `y` is the
# target beside `y_hat` but not beside `t`, and `predicted_labels` are predictions.
_HINTS = [
    ("ys?", "p|ps|q|o|inputs?"),
    ("t|ts|yt", "yp|yh"),
    (
        "labels?|lbls?|answers?|classes|정답.*|라벨.*|레이블.*",
        "logits?|out|outs|outputs?|scores?|prob.*|출력.*|확률.*|로짓.*",
    ),
    (
        "y?true|.*truths?|y?reals?|actuals?|targets?|targs?|tgts?|trg|gts?|gold|expected|observed"
        "|observations?|obs|measured|ref|reference|desired|correct|teacher"
        "|실제.*|실측.*|관측.*|참값|목표.*|타[깃겟].*",
        "y?pred.*|[xy]?hat|ŷ|est|estimat.*|guess.*|forecast.*|fitted|recon.*|student|예측.*|추정.*",
    ),
]
_CLEAR = 3  # a hint of this strength names a role by itself


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _hint(words: list[str]) -> int:
    """Above 0 for a target's name and below 0 for a prediction's; the larger, the surer."""
    for strength in range(len(_HINTS), 0, -1):
        is_target, is_prediction = (
            any(re.fullmatch(pattern, word) for word in words) for pattern in _HINTS[strength - 1]
        )
        if is_target or is_prediction:
            return strength * (is_target - is_prediction)
    return 0


@lru_cache
def _takes_targets_first(first: str, second: str) -> bool:
    words = _words(first), _words(second)
    hints = _hint(words[0]), _hint(words[1])
    # In `(labels, true_labels)`, the added word tells them apart.
    is_qualified = hints[0] != hints[1] and bool(set(words[0]) & set(words[1]))
    if (min(hints) >= _CLEAR or max(hints) <= -_CLEAR) and not is_qualified:
        raise InputError(
            f"A loss or metric takes predictions and targets, but its parameters {first!r} and "
            f"{second!r} are both named like {'targets' if hints[0] > 0 else 'predictions'}. "
            "Name them `predictions` and `targets`, in either order."
        )
    return hints[0] > hints[1]


@lru_cache
def _all_parameters(method: Callable[..., object]) -> list[inspect.Parameter]:
    return list(inspect.signature(method).parameters.values())


def _parameters(function: Function) -> list[inspect.Parameter]:
    """The two that take tensors. A `functools.partial` may have given defaults to earlier ones."""
    function = getattr(function, "forward", function)
    try:
        if inspect.ismethod(function):  # as a loss's `terms`, which is asked in each eager step
            parameters = _all_parameters(function.__func__)[1:]
        else:
            parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in function may have no signature
        return []
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [each for each in named if each.default is each.empty]
    positional = [each for each in named if each.kind is not each.KEYWORD_ONLY]
    return (required if len(required) >= 2 else positional)[:2]


def predictions_first(function: Function) -> Function:
    """The function as one of `(predictions, targets)`, the order of names that say nothing."""
    parameters = _parameters(function)
    names = [each.name for each in parameters]
    is_swapped = _takes_targets_first(*[*names, "", ""][:2])
    positional = 2 - sum(each.kind is each.KEYWORD_ONLY for each in parameters)

    def call(predictions: Tensor, targets: Tensor) -> Tensor:
        pair = (targets, predictions) if is_swapped else (predictions, targets)
        keywords = dict(zip(names[positional:], pair[positional:], strict=True))
        return function(*pair[:positional], **keywords)

    return call
