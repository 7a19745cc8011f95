"""Random oversampling as a meta-estimator.

The replay prints this source, so that the generated script needs neither truefold nor imbalanced-learn.
"""

from typing import Any

from numpy import concatenate, flatnonzero, isin, ravel, unique
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import _safe_indexing, resample


class Oversampled(ClassifierMixin, BaseEstimator):
    """Resample training classes to `ratios` times the size of the largest class."""

    def __init__(self, model: Any, ratios: dict, keep: bool = False, seed: int = 0):
        self.model, self.ratios, self.seed = model, ratios, seed
        self.keep = keep  # Whether to add the samples to the original rows.

    def fit(self, X: Any, y: Any) -> Any:
        labels = ravel(y)
        self.classes_, counts = unique(labels, return_counts=True)
        row_indices = [flatnonzero(self.keep | ~isin(labels, list(self.ratios)))]
        for label, ratio in self.ratios.items():
            class_rows = flatnonzero(labels == label)
            sample_count = round(ratio * counts.max()) - self.keep * len(class_rows)
            if sample_count > 0:
                row_indices.append(resample(class_rows, n_samples=sample_count, random_state=self.seed))
        resampled = (_safe_indexing(array, concatenate(row_indices)) for array in (X, y))
        self.model_ = clone(self.model).fit(*resampled)
        return self

    def score(self, X: Any, y: Any) -> float:
        return self.model_.score(X, y)

    def __getattr__(self, name: str) -> Any:
        if name not in ("predict", "predict_proba", "decision_function"):
            raise AttributeError(name)
        return getattr(vars(self).get("model_", self.model), name)
