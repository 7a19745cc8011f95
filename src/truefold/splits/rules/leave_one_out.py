"""Leave-one-out and leave-one-group-out cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from truefold.core.dataset import SampleMetadata
from truefold.core.folds import Fold
from truefold.splits.base import Splitter
from truefold.splits.rules.kfold import KFold


@dataclass(frozen=True)
class LeaveOneOut(Splitter):
    """Test on each row in turn or, given groups, on each group."""

    def generate_folds(self, metadata: SampleMetadata) -> Iterator[Fold]:
        if metadata.groups is None:
            test_sets = list(np.arange(metadata.size)[:, None])
        else:
            order = np.argsort(metadata.groups, kind="stable")
            test_sets = np.split(order, np.flatnonzero(np.diff(metadata.groups[order])) + 1)
        return (Fold(metadata.size, test, test) for test in test_sets)

    def resize(self, n_splits: int) -> KFold:
        return KFold(n_splits)

    def describe(self, metadata: SampleMetadata) -> str:
        return "leave-one-out" if metadata.groups is None else "leave-one-group-out"

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return len(self.make_folds(self.build_metadata(X, y, groups)))
