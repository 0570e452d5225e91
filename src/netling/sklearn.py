"""The command's models as scikit-learn estimators. They need the extra `sklearn`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from netling.core.dtypes import INT32, Array
from netling.data.tables.reading import read_table
from netling.errors import needs_extra
from netling.options import Hyperparameters
from netling.tasks import pipeline
from netling.tasks.config import Config
from netling.tasks.heads.base import Head
from netling.tasks.heads.classification import Classification
from netling.tasks.heads.regression import Regression
from netling.tasks.tables import TableProblem

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ModuleNotFoundError:
    raise ModuleNotFoundError(needs_extra("An estimator needs scikit-learn", "sklearn")) from None


@dataclass(eq=False, repr=False, kw_only=True)
class _Estimator(Hyperparameters, BaseEstimator):  # type: ignore[misc]
    random_state: Any = 0
    device: str = "cpu"
    verbose: int = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, x: Any, reset: bool) -> Any:
        """A frame keeps its text and dates. Anything else must be numbers, with NaN for missing."""
        if hasattr(x, "columns"):
            return validate_data(self, x, reset=reset, skip_check_array=True)
        return validate_data(self, x, reset=reset, ensure_all_finite="allow-nan", dtype=float)

    def _fit(self, x: Any, truth: Array, head: Head) -> Self:
        check_consistent_length(x, truth)
        options = self.get_params()
        seed = options.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        table = read_table(x)
        numbers = None if hasattr(x, "columns") else table.names
        config = Config.from_options(seed=int(seed), numbers=numbers, **options)
        problem = TableProblem(table, config, head, truth, targets=[])
        self.model_ = pipeline.fit(problem, pipeline.Split(problem.rows, None)).model
        return self

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self)
        return np.asarray(self.model_.outputs(self._checked(x, reset=False)))

    def _require(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )


class NetlingClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Predicts a class from an array or a data frame, which may have text, dates and gaps.

    With the defaults it is the ensemble that `netling train` fits. Setting `hidden` or another
    part of the network gives one multilayer perceptron instead.
    """

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        self._require(y)
        x, y = self._checked(X, reset=True), column_or_1d(y, warn=True)
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_, truth = np.unique(y, return_inverse=True)
        classes = [
            each if isinstance(each, int | float) else str(each) for each in self.classes_.tolist()
        ]
        return self._fit(x, truth.astype(INT32), Classification.of("y", classes))

    def predict_proba(self, X: Any) -> Array:  # noqa: N803
        return self._outputs(X)

    def predict(self, X: Any) -> Array:  # noqa: N803
        chosen = self._outputs(X).argmax(1)
        return np.asarray(self.classes_[chosen])


class NetlingRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts one or more numbers. See `NetlingClassifier` for the inputs and settings."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        self._require(y)
        x, y = (
            self._checked(X, reset=True),
            check_array(y, ensure_2d=False, dtype=float, input_name="y"),
        )
        self.target_shape_ = y.shape[1:]
        truth = y.reshape(len(y), -1)
        return self._fit(x, truth, Regression.unnamed(truth.shape[1]))

    def predict(self, X: Any) -> Array:  # noqa: N803
        return self._outputs(X).reshape(-1, *self.target_shape_)
