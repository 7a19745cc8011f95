"""Forward, backward and evolutionary selection among the input columns, before any encoding."""

from abc import abstractmethod
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from truefold.core.candidates import Candidate
from truefold.core.errors import InputError
from truefold.core.formatting import format_count
from truefold.core.validation import validate_integer, validate_subset_size
from truefold.search.base import CVScores, SearchGenerator, SearchSpace, SearchStrategy
from truefold.search.best_candidate import select_best_candidate
from truefold.search.grid import to_search_strategy

ColumnSubset = tuple[int, ...]  # Column indices, in ascending order.


@dataclass(frozen=True, eq=False)
class FeatureSelection(SearchStrategy):
    """Base class of searches over column subsets. `grid` is evaluated with every subset."""

    grid: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.grid, FeatureSelection):
            raise InputError("grid must be a grid or a RandomSearch, not another selection.")

    @property
    def has_multiple_candidates(self) -> bool:
        return True

    def list_candidates(self, seed: int) -> list[Candidate]:
        return to_search_strategy(self.grid).list_candidates(seed)

    @abstractmethod
    def run_search(self, space: SearchSpace) -> SearchGenerator: ...


def resolve_subset_size(space: SearchSpace, name: str, value: float | None) -> int | None:
    """Convert `value`, the count or fraction given for the parameter `name`, to a column count."""
    available = len(space.columns)
    if not available:
        raise InputError("There are no columns to choose from.")
    if value is None:
        return None
    if value > available + space.excluded_column_count:
        raise InputError(
            f"{name} is {value}, but there are only {format_count(available, 'column')} to choose from."
        )
    return max(1, int(value * available)) if value < 1 else min(int(value), available)


def score_subsets(
    space: SearchSpace, subsets: Iterable[ColumnSubset]
) -> Generator[list[Candidate], CVScores, list[CVScores]]:
    """Request scores for each subset with each parameter candidate, and return one CVScores per subset."""
    cv_scores = yield [
        Candidate(candidate.params, candidate.masked_features, columns)
        for columns in subsets
        for candidate in space.candidates
    ]
    candidate_count = len(space.candidates)
    slices = (
        slice(start, start + candidate_count)
        for start in range(0, len(cv_scores.candidates), candidate_count)
    )
    return [
        CVScores(cv_scores.candidates[subset_slice], cv_scores.scores[subset_slice])
        for subset_slice in slices
    ]


def concatenate_scores(subset_scores: list[CVScores]) -> CVScores:
    candidates = [candidate for cv_scores in subset_scores for candidate in cv_scores.candidates]
    return CVScores(candidates, np.concatenate([cv_scores.scores for cv_scores in subset_scores]))


def select_best_subset(subset_scores: list[CVScores]) -> CVScores:
    """Return the scores of the subset that contains the best candidate. The first subset wins ties."""
    best_index = select_best_candidate(concatenate_scores(subset_scores))
    return subset_scores[best_index // len(subset_scores[0].candidates)]


def get_subset_columns(cv_scores: CVScores) -> ColumnSubset:
    return cv_scores.candidates[0].columns or ()


def select_final_candidate(space: SearchSpace, subset_scores: list[CVScores]) -> Candidate:
    """Apply the selection rule to the best subset of each size. The smallest subset wins ties."""
    by_size: dict[int, list[CVScores]] = {}
    for cv_scores in subset_scores:
        by_size.setdefault(len(get_subset_columns(cv_scores)), []).append(cv_scores)
    finalists = concatenate_scores([select_best_subset(by_size[size]) for size in sorted(by_size)])
    return finalists.candidates[space.selection_rule(finalists)]


@dataclass(frozen=True, eq=False)
class StepwiseSelection(FeatureSelection):
    """Base class of greedy searches that add or remove one column per step."""

    n_features: int | float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_subset_size("n_features", self.n_features)

    @abstractmethod
    def _list_initial_subsets(self, columns: ColumnSubset, size: int | None) -> list[ColumnSubset]: ...

    @abstractmethod
    def _list_next_subsets(self, columns: ColumnSubset, current: ColumnSubset) -> list[ColumnSubset]: ...

    def run_search(self, space: SearchSpace) -> SearchGenerator:
        size = resolve_subset_size(space, "n_features", self.n_features)
        subsets = (
            [space.columns] if size == len(space.columns) else self._list_initial_subsets(space.columns, size)
        )
        history: list[CVScores] = []  # The best subset of each step.
        while subsets:
            latest = select_best_subset((yield from score_subsets(space, subsets)))
            if size == len(get_subset_columns(latest)):
                return select_final_candidate(space, [latest])
            if size is None and history and not _is_improvement(space, latest, history):
                break
            # Copy, because a view would keep the scores of all subsets of this step in memory.
            history.append(latest._replace(scores=latest.scores.copy()))
            subsets = self._list_next_subsets(space.columns, get_subset_columns(latest))
        return select_final_candidate(space, history)


def _is_improvement(space: SearchSpace, latest: CVScores, history: list[CVScores]) -> bool:
    """Return whether `latest` outscores `history[-1]`, or the selection rule would select it.

    Ties are broken in favour of fewer columns.
    """
    pair = sorted([latest, history[-1]], key=lambda cv_scores: len(get_subset_columns(cv_scores)))
    if select_best_subset(pair) is latest:
        return True
    return select_final_candidate(space, [*history, latest]).columns == get_subset_columns(latest)


@dataclass(frozen=True, eq=False)
class ForwardSelection(StepwiseSelection):
    """Start with no columns, and repeatedly add the column that gives the best score.

    The search stops at `n_features` (a count or a fraction), or by default when no column improves the
    score. `grid` is a parameter grid or a `RandomSearch`, which is evaluated with every subset.
    """

    def _list_initial_subsets(self, columns: ColumnSubset, size: int | None) -> list[ColumnSubset]:
        return self._list_next_subsets(columns, ())

    def _list_next_subsets(self, columns: ColumnSubset, current: ColumnSubset) -> list[ColumnSubset]:
        return [tuple(sorted((*current, column))) for column in columns if column not in current]


@dataclass(frozen=True, eq=False)
class BackwardSelection(StepwiseSelection):
    """Start with all columns, and repeatedly remove the column whose removal gives the best score.

    The search stops at `n_features` (a count or a fraction), or by default when every removal lowers the
    score. `grid` is a parameter grid or a `RandomSearch`, which is evaluated with every subset.
    """

    def _list_initial_subsets(self, columns: ColumnSubset, size: int | None) -> list[ColumnSubset]:
        return [columns] if size is None else self._list_next_subsets(columns, columns)

    def _list_next_subsets(self, columns: ColumnSubset, current: ColumnSubset) -> list[ColumnSubset]:
        return [current[:index] + current[index + 1 :] for index in range(len(current)) if len(current) > 1]


@dataclass(frozen=True, eq=False)
class EvolutionarySelection(FeatureSelection):
    """Search column subsets with a genetic algorithm: tournament selection, crossover and mutation.

    It evolves `population` random subsets for `generations` generations, always keeping the best subset.
    `max_features` (a count or a fraction) limits the subset size. `seed` defaults to the evaluation's seed.
    `grid` is a parameter grid or a `RandomSearch`, which is evaluated with every subset.
    """

    generations: int = 20
    population: int = 20
    max_features: int | float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("generations", self.generations, 1)
        validate_integer("population", self.population, 2)
        validate_subset_size("max_features", self.max_features)
        if self.seed is not None:
            validate_integer("seed", self.seed, 0)

    def run_search(self, space: SearchSpace) -> SearchGenerator:
        rng = np.random.default_rng(space.seed if self.seed is None else self.seed)
        columns = np.array(space.columns)
        max_size = resolve_subset_size(space, "max_features", self.max_features) or len(columns)
        masks = rng.random((self.population, len(columns))) < min(0.5, max_size / len(columns))
        fitness: dict[ColumnSubset, float] = {}
        subset_scores: list[CVScores] = []
        for _ in range(self.generations):
            subsets = [tuple(columns[mask].tolist()) for mask in _clip_subset_sizes(masks, max_size, rng)]
            if unscored := [subset for subset in dict.fromkeys(subsets) if subset not in fitness]:
                subset_scores += yield from score_subsets(space, unscored)
                new_scores = concatenate_scores(subset_scores[-len(unscored) :])
                mean_scores = new_scores.mean_scores.reshape(len(unscored), -1).max(axis=1)
                # Round, so that floating-point error does not decide a tournament.
                fitness.update(zip(unscored, (float(f"{mean:.11g}") for mean in mean_scores), strict=True))
            masks = _make_next_generation(masks, np.array([fitness[subset] for subset in subsets]), rng)
        return select_final_candidate(space, subset_scores)


def _clip_subset_sizes(masks: np.ndarray, max_size: int, rng: np.random.Generator) -> np.ndarray:
    """Modify `masks` in place so that each selects between 1 and `max_size` columns."""
    ranks = np.argsort(np.argsort(-(masks + rng.random(masks.shape)), axis=1), axis=1)
    masks &= ranks < max_size
    masks |= ranks == 0
    return masks


def _make_next_generation(masks: np.ndarray, fitness: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return new masks from binary tournaments, uniform crossover and mutation, keeping the best mask."""
    tournaments = rng.integers(len(masks), size=(2, 2, len(masks)))
    first_parents, second_parents = np.where(fitness[tournaments[0]] >= fitness[tournaments[1]], *tournaments)
    children = np.where(rng.random(masks.shape) < 0.5, masks[first_parents], masks[second_parents])
    children ^= rng.random(masks.shape) < 1 / masks.shape[1]
    children[0] = masks[fitness.argmax()]
    return children
