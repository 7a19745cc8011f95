"""Grid search and random search, whose candidates are known in advance."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid, ParameterSampler

from truefold.core.candidates import Candidate
from truefold.core.errors import InputError
from truefold.core.formatting import to_single_line
from truefold.search.base import SearchStrategy

_MAX_CANDIDATES = 100_000


@dataclass(frozen=True, eq=False)
class GridSearch(SearchStrategy):
    """Evaluate every parameter combination in `space`, in the order of `ParameterGrid`."""

    space: Any

    def list_candidates(self, seed: int) -> list[Candidate]:
        try:
            grid = ParameterGrid(self.space)
        except (TypeError, ValueError) as error:
            raise InputError(f"search is not a grid: {to_single_line(error)}") from error
        if not 0 < grid.__len__() <= _MAX_CANDIDATES:
            raise InputError(
                f"The grid has {grid.__len__():,} candidates, and the limit is 1 to {_MAX_CANDIDATES:,}. "
                "For a large space, use RandomSearch."
            )
        return [Candidate(params) for params in grid]


@dataclass(frozen=True, eq=False)
class RandomSearch(SearchStrategy):
    """Evaluate `n` candidates sampled from the lists and SciPy distributions in `space`.

    Every fold uses the same candidates: those that `RandomizedSearchCV` samples with `seed`, which
    defaults to the evaluation's seed.
    """

    space: Any
    n: int = 20
    seed: Any = None

    def list_candidates(self, seed: int) -> list[Candidate]:
        if not isinstance(self.n, int | np.integer) or not 0 < self.n <= _MAX_CANDIDATES:
            raise InputError(f"RandomSearch needs n from 1 to {_MAX_CANDIDATES:,}, not {self.n!r}.")
        try:
            # Copy, because sampling would advance a random generator that the user passed as `seed`.
            random_state = seed if self.seed is None else copy.deepcopy(self.seed)
            with warnings.catch_warnings(action="ignore"):  # A space smaller than n is evaluated in full.
                return [
                    Candidate(params)
                    for params in ParameterSampler(self.space, self.n, random_state=random_state)
                ]
        except (TypeError, ValueError) as error:
            raise InputError(f"RandomSearch cannot sample from space: {to_single_line(error)}") from error


def to_search_strategy(search: Any) -> SearchStrategy:
    """Convert the `search` argument of `evaluate` to a strategy. None gives one default candidate."""
    if isinstance(search, SearchStrategy):
        return search
    if isinstance(search, type):
        raise InputError(f"search is the class {search.__name__}: call it, as in {search.__name__}().")
    if search is None or isinstance(search, Mapping | list | tuple):
        return GridSearch(search or {})
    if isinstance(search, ParameterGrid):
        return GridSearch(search.param_grid)
    raise InputError(
        f"search must be a grid or a strategy such as RandomSearch, not {type(search).__name__}."
    )
