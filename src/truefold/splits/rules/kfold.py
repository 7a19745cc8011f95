"""Shuffled, stratified k-fold cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from truefold.core.dataset import SampleMetadata
from truefold.core.folds import Fold
from truefold.core.validation import validate_integer
from truefold.splits.base import Splitter
from truefold.splits.stratification import assign_partitions


@dataclass(frozen=True)
class KFold(Splitter):
    """Shuffled folds that are stratified by class and, given groups, keep each group in one fold.

    `repeats` is the number of independent shuffles. `stratify=False` ignores the classes.
    """

    n_splits: int = 5
    repeats: int = 1
    stratify: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        validate_integer("The number of folds", self.n_splits, 2)
        validate_integer("repeats", self.repeats, 1)
        validate_integer("seed", self.seed, 0)

    def generate_folds(self, metadata: SampleMetadata) -> Iterator[Fold]:
        rng = np.random.default_rng(self.seed)
        metadata = metadata if self.stratify else replace(metadata, strata=None)
        for repeat in range(self.repeats):
            assignments = assign_partitions(metadata, [1 / self.n_splits] * self.n_splits, rng)
            for fold_index in range(self.n_splits):
                test = np.flatnonzero(assignments == fold_index)
                yield Fold(metadata.size, test, test, repeat=repeat)

    def resize(self, n_splits: int) -> "KFold":
        return replace(self, n_splits=n_splits, repeats=1)

    def describe(self, metadata: SampleMetadata) -> str:
        strategy = "stratified" if self.stratify and metadata.strata is not None else "shuffled"
        description = f"{self.n_splits} {strategy} folds" + (
            " of whole groups" if metadata.groups is not None else ""
        )
        return description + (f", repeated {self.repeats} times" if self.repeats > 1 else "")

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits * self.repeats
