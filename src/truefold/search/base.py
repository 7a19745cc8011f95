"""The interface between a search strategy and nested cross-validation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from truefold.core.candidates import Candidate


class CVScores(NamedTuple):
    """Candidates and their scores, of shape (candidates, inner folds, metrics). Higher is better."""

    candidates: list[Candidate]
    scores: np.ndarray

    @property
    def mean_scores(self) -> np.ndarray:
        """The mean of the first metric over the inner folds, for each candidate."""
        return self.scores[:, :, 0].mean(axis=1)


SelectionRule = Callable[[CVScores], int]
SearchGenerator = Generator[list[Candidate], CVScores, Candidate]


class SearchSpace(NamedTuple):
    """The parameter candidates and column indices that a search may select, and how it selects."""

    candidates: list[Candidate]
    columns: tuple[int, ...]
    selection_rule: SelectionRule
    seed: int
    excluded_column_count: int = 0  # Further columns that a leakage fix or a preset excludes.


class SearchStrategy(ABC):
    """Base class of hyperparameter searches and feature selectors."""

    @abstractmethod
    def list_candidates(self, seed: int) -> list[Candidate]:
        """Return the parameter candidates that the search may evaluate."""

    @property
    def has_multiple_candidates(self) -> bool:
        return len(self.list_candidates(0)) > 1

    def run_search(self, space: SearchSpace) -> SearchGenerator:
        """Yield batches of candidates, receive their scores, and return the selected candidate."""
        cv_scores = yield space.candidates
        return cv_scores.candidates[space.selection_rule(cv_scores)]
