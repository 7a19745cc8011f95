"""The predictions of a model, with the true targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Predictions(NamedTuple):
    """Arrays with one entry per row. Classes are indices into the dataset's `classes`."""

    rows: np.ndarray
    y_true: np.ndarray
    weights: np.ndarray | None = None
    predicted: np.ndarray | None = None
    proba: np.ndarray | None = None  # a column per class, including classes absent from training
    decision: np.ndarray | None = None  # one-dimensional for two classes: high for the second
    fold: np.ndarray | None = None

    def take(self, indices: np.ndarray) -> "Predictions":
        return Predictions._make(None if array is None else array[indices] for array in self)

    def get_class_scores(self, class_index: int) -> np.ndarray:
        """Return scores that rank the rows by their likelihood of being in class `class_index`."""
        if self.decision is not None and self.decision.ndim == 1:
            return self.decision if class_index == 1 else -self.decision
        values = self.decision if self.proba is None else self.proba
        assert values is not None
        return values[:, class_index]


def concatenate_predictions(folds: Sequence[Predictions]) -> Predictions:
    """Concatenate the predictions of `folds`, and record each row's fold index."""
    columns = list(zip(*folds, strict=True))[:-1]
    concatenated = [
        None if any(array is None for array in arrays) else np.concatenate(arrays) for arrays in columns
    ]
    return Predictions._make(
        [*concatenated, np.repeat(np.arange(len(folds)), [len(rows) for rows in columns[0]])]
    )
