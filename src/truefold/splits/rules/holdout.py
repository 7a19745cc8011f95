"""A single train/test split."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from truefold.core.dataset import SampleMetadata
from truefold.core.folds import Fold
from truefold.core.validation import validate_fraction, validate_integer
from truefold.splits.base import Splitter
from truefold.splits.rules.kfold import KFold
from truefold.splits.stratification import assign_partitions


@dataclass(frozen=True)
class Holdout(Splitter):
    """Test on one random fraction of the rows, `test_size`, stratified and without splitting groups."""

    test_size: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        validate_fraction("test_size", self.test_size)
        validate_integer("seed", self.seed, 0)

    def generate_folds(self, metadata: SampleMetadata) -> Iterator[Fold]:
        assignments = assign_partitions(
            metadata, [1 - self.test_size, self.test_size], np.random.default_rng(self.seed)
        )
        test = np.flatnonzero(assignments == 1)
        yield Fold(metadata.size, test, test)

    def resize(self, n_splits: int) -> KFold:
        return KFold(n_splits, seed=self.seed)

    def describe(self, metadata: SampleMetadata) -> str:
        return f"a holdout of {self.test_size:.0%}" + (
            " in whole groups" if metadata.groups is not None else ""
        )

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return 1
