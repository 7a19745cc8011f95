"""One train/test split of the rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Fold:
    """Row indices into the entire dataset, at any depth of nesting.

    The training set is stored as its complement, `excluded_rows`, so that leave-one-out needs memory
    linear in the number of rows, and two folds are cheap to combine.
    """

    size: int
    excluded_rows: np.ndarray  # ascending
    test: np.ndarray
    train_order: np.ndarray | None = None  # the training rows, where a splitter shuffled or repeated them
    repeat: int = 0
    name: str = "all rows"

    @classmethod
    def from_indices(cls, size: int, train: np.ndarray, test: np.ndarray, repeat: int = 0) -> "Fold":
        is_excluded = np.ones(size, bool)
        is_excluded[train] = False
        is_ascending = (train[1:] > train[:-1]).all()
        return cls(size, np.flatnonzero(is_excluded), test, None if is_ascending else train, repeat)

    @classmethod
    def from_all_rows(cls, size: int) -> "Fold":
        return cls(size, np.empty(0, np.intp), np.empty(0, np.intp))

    @property
    def train(self) -> np.ndarray:
        return (
            np.delete(np.arange(self.size), self.excluded_rows)
            if self.train_order is None
            else self.train_order
        )

    @property
    def n_train(self) -> int:
        return self.size - len(self.excluded_rows) if self.train_order is None else len(self.train_order)

    @cached_property
    def key(self) -> tuple[bool, bytes]:
        """A key that is equal for folds with the same training rows in the same order."""
        rows = self.excluded_rows if self.train_order is None else self.train_order
        return self.train_order is None, rows.astype(np.uint32).tobytes()

    def rename(self, name: str) -> "Fold":
        return Fold(self.size, self.excluded_rows, self.test, self.train_order, self.repeat, name)

    def map_to_dataset(self, rows: np.ndarray, size: int) -> "Fold":
        """Map this fold of the subset `rows` to indices into the dataset of `size` rows."""
        return Fold.from_indices(size, rows[self.train], rows[self.test], self.repeat)

    def restrict_to(self, outer: "Fold") -> "Fold":
        """Return this fold without the rows that are not in the training set of `outer`."""
        is_excluded = np.zeros(self.size, bool)
        is_excluded[outer.excluded_rows] = True
        test = self.test[~is_excluded[self.test]]
        is_excluded[self.excluded_rows] = True
        train_order = None if self.train_order is None else self.train_order[~is_excluded[self.train_order]]
        return replace(self, excluded_rows=np.flatnonzero(is_excluded), test=test, train_order=train_order)
