"""Build and validate the outer and inner folds of nested cross-validation."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Protocol

import numpy as np
from sklearn.model_selection import LeaveOneOut as SklearnLeaveOneOut

from truefold.core.dataset import Dataset, SampleMetadata
from truefold.core.errors import InputError
from truefold.core.folds import Fold
from truefold.core.formatting import format_count
from truefold.core.validation import validate_integer
from truefold.splits.base import Splitter
from truefold.splits.external import (
    describe_cv,
    has_fixed_indices,
    infer_walk_forward,
    make_external_folds,
    make_splitter_folds,
)
from truefold.splits.rules.holdout import Holdout
from truefold.splits.rules.kfold import KFold
from truefold.splits.rules.leave_one_out import LeaveOneOut
from truefold.splits.rules.walk_forward import RowsOrDuration, WalkForward
from truefold.splits.validation import UnusableFoldError

_REUSABLE_FOLD_COUNTS = range(3, 21)


class FoldValidator(Protocol):
    def __call__(self, folds: Sequence[Fold], *, inner: bool) -> None: ...


@dataclass(frozen=True)
class BoundSplitter:
    """A splitter bound to the metadata of the rows, which can split any subset of them."""

    splitter: Splitter
    metadata: SampleMetadata

    @property
    def is_walk_forward(self) -> bool:
        return isinstance(self.splitter, WalkForward)

    def make_folds(self, rows: np.ndarray, n_splits: int) -> list[Fold]:
        """Return `n_splits` folds of `rows`, as indices into `rows`."""
        return self.splitter.resize(n_splits).make_folds(self.metadata.take(rows))

    def make_nonempty_folds(self, rows: np.ndarray, n_splits: int) -> list[Fold]:
        """Return the non-empty folds of `rows` for a step's internal cross-validation.

        There may be fewer than `n_splits` if there are few distinct times or the splitter has a gap.
        """
        if self.metadata.time is not None:
            n_splits = max(1, min(n_splits, len(np.unique(self.metadata.time[rows])) - 1))
        folds = [fold for fold in self.make_folds(rows, n_splits) if fold.n_train and len(fold.test)]
        if not folds:
            raise InputError("its training rows are too few to be split again")
        return folds


@dataclass(frozen=True)
class NestedSplits:
    outer: tuple[Fold, ...]
    inner: tuple[tuple[Fold, ...], ...]  # for each outer fold, then for all rows; empty with no search
    bound_splitter: BoundSplitter
    description: str


@dataclass(frozen=True)
class SplitOptions:
    """The user's arguments that determine the folds."""

    cv: Any = None
    inner_cv: Any = None
    gap: RowsOrDuration = 0
    seed: int = 0
    input_row_count: int = 0  # index pairs count rows of the input, some of which may lack a target
    search_cv: Any = None  # the splitter of a search object, which is the default of `inner_cv`

    @property
    def is_leave_one_out(self) -> bool:
        return isinstance(self.cv, LeaveOneOut | SklearnLeaveOneOut) or _normalize_keyword(self.cv) == "loo"

    @property
    def criterion(self) -> str | None:
        """The information criterion, "aic" or "bic", that replaces the inner folds, or None."""
        keyword = _normalize_keyword(self.inner_cv)
        return keyword if keyword in ("aic", "bic") else None

    @property
    def has_explicit_cv(self) -> bool:
        """Whether `cv` is a splitter or index pairs, which are used unchanged."""
        return not (self.cv is None or isinstance(self.cv, str | int | np.integer))


def make_nested_splits(
    dataset: Dataset, split_options: SplitOptions, validate: FoldValidator, *, has_search: bool
) -> NestedSplits:
    """Return validated folds. If the default fold count fails, use the largest that works."""
    # An invalid `inner_cv` is rejected even without a search.
    if split_options.inner_cv is not None and not split_options.criterion:
        _resolve_splitter(split_options.inner_cv, dataset.metadata, split_options, "inner_cv")
    if split_options.has_explicit_cv or isinstance(split_options.cv, str):
        return _build_nested_splits(dataset, split_options, validate, has_search)
    requested_count = _choose_fold_count(dataset.metadata) if split_options.cv is None else split_options.cv
    validate_integer("cv", requested_count, 2)
    first_error = None
    for n_splits in [requested_count, *range(min(requested_count - 1, 20), 1, -1)]:
        try:
            splits = _build_nested_splits(dataset, replace(split_options, cv=n_splits), validate, has_search)
        except InputError as error:
            first_error = first_error or error
            continue
        # The default falls back to two folds only if the groups or times allow no more.
        if first_error is None or (
            split_options.cv is None and (n_splits > 2 or not isinstance(first_error, UnusableFoldError))
        ):
            return splits
        raise InputError(f"{first_error} {n_splits} folds would work: set cv to {n_splits}.")
    assert first_error is not None
    if isinstance(first_error, UnusableFoldError):
        qualifier = " with a search" if has_search else ""
        raise InputError(
            f"{first_error} No number of folds works{qualifier}: more rows or groups are needed."
        )
    raise first_error


def _choose_fold_count(metadata: SampleMetadata) -> int:
    has_few_groups = metadata.groups is not None and metadata.groups.max() + 1 < 50
    return 5 if len(metadata.scored_rows) >= 1_000 or has_few_groups or metadata.time is not None else 10


def _build_nested_splits(
    dataset: Dataset, split_options: SplitOptions, validate: FoldValidator, has_search: bool
) -> NestedSplits:
    metadata = dataset.metadata
    cv = _resolve_splitter(split_options.cv, metadata, split_options, "cv")
    if has_search and isinstance(cv, WalkForward) and not split_options.has_explicit_cv:
        cv = cv.adjust_for_inner_cv(metadata)
    if isinstance(cv, Splitter):
        folds = cv.make_folds(metadata)
        bound_splitter = BoundSplitter(cv, metadata)
        description = cv.describe(metadata)
    else:
        folds = make_external_folds(cv, dataset, split_options.input_row_count)
        bound_splitter = _infer_bound_splitter(folds, cv, metadata, split_options)
        description = f"{format_count(len(folds), 'fold')} of {describe_cv(cv)}"
    outer = tuple(fold.rename(f"fold {fold_number}") for fold_number, fold in enumerate(folds, 1))
    validate(outer, inner=False)
    inner: Iterable[tuple[Fold, ...]]
    if not has_search:
        inner = ()
    elif split_options.criterion:
        parent_folds = (*outer, Fold.from_all_rows(len(dataset)))
        inner = ((_make_resubstitution_fold(fold, metadata),) for fold in parent_folds)
    elif split_options.search_cv is not None and split_options.inner_cv is None:
        inner = _iter_inherited_inner_folds(dataset, split_options, outer, bound_splitter, validate)
    else:
        inner = _iter_inner_folds(dataset, split_options, outer, bound_splitter, validate)
    return NestedSplits(outer, tuple(inner), bound_splitter, description)


def _iter_inherited_inner_folds(
    dataset: Dataset,
    split_options: SplitOptions,
    outer: tuple[Fold, ...],
    bound_splitter: BoundSplitter,
    validate: FoldValidator,
) -> Iterable[tuple[Fold, ...]]:
    """Yield the inner folds of `split_options.search_cv`, for each `outer` fold and then for all rows.

    If `search_cv` cannot split an outer fold's training rows (it has fixed indices, or there are too few
    groups), its folds of the full dataset are restricted to those rows. If no usable fold remains,
    `bound_splitter` is used instead.
    """
    cv = split_options.search_cv
    if isinstance(cv, Splitter):
        folds_of_all_rows = cv.make_folds(bound_splitter.metadata)
    else:
        folds_of_all_rows = make_external_folds(cv, dataset, split_options.input_row_count)

    def split_training_rows(fold: Fold) -> tuple[Fold, ...]:
        if not has_fixed_indices(cv):
            with suppress(InputError):
                return _make_inner_folds(
                    fold, dataset, replace(split_options, inner_cv=cv), bound_splitter, validate
                )
        restricted_folds = (other.restrict_to(fold) for other in folds_of_all_rows)
        if usable_folds := [other for other in restricted_folds if other.n_train and len(other.test)]:
            with suppress(InputError):
                return _validate_inner_folds(usable_folds, fold, validate)
        return _make_inner_folds(fold, dataset, split_options, bound_splitter, validate)

    yield from map(split_training_rows, outer)
    yield _validate_inner_folds(folds_of_all_rows, Fold.from_all_rows(len(dataset)), validate)


def _make_resubstitution_fold(fold: Fold, metadata: SampleMetadata) -> Fold:
    """Return a fold whose training and test sets are both the training rows of `fold`.

    Oversampled copies are excluded, because AIC and BIC would count them as separate observations.
    """
    rows = np.intersect1d(fold.train, metadata.scored_rows)
    return Fold.from_indices(metadata.size, rows, rows).rename(f"the training rows of {fold.name}")


def _normalize_keyword(cv: Any) -> str | None:
    return cv.strip().lower() if isinstance(cv, str) else None


def _resolve_splitter(
    cv: Any, metadata: SampleMetadata, split_options: SplitOptions, parameter_name: str
) -> Any:
    """Return the splitter for an integer or keyword `cv`, or any other valid `cv` unchanged."""
    has_time, gap, seed = metadata.time is not None, split_options.gap, split_options.seed
    if gap and not has_time:
        raise InputError("A gap needs a time column: name it with time.")
    if isinstance(cv, type):
        raise InputError(f"{parameter_name} is the class {cv.__name__}: call it, as in {cv.__name__}().")
    if isinstance(cv, int | np.integer):
        validate_integer(parameter_name, cv, 2)
        return WalkForward(int(cv), gap=gap, seed=seed) if has_time else KFold(int(cv), seed=seed)
    if _normalize_keyword(cv) == "holdout":
        return WalkForward(1, gap=gap, test_share=0.2, seed=seed) if has_time else Holdout(seed=seed)
    if _normalize_keyword(cv) == "loo":
        if has_time:
            raise InputError("Leave-one-out would train on later rows: with time, give a number of folds.")
        return LeaveOneOut()
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(
            f"{parameter_name} must be a number of folds, 'loo', 'holdout' or a splitter, not {cv!r}."
        )
    if gap and parameter_name == "cv":
        raise InputError("gap cannot change a splitter that is given as cv: use WalkForward(gap=...).")
    return cv


def _infer_bound_splitter(
    folds: list[Fold], cv: Any, metadata: SampleMetadata, split_options: SplitOptions
) -> BoundSplitter:
    """Return the truefold splitter that best matches the `folds` of the external `cv`."""
    time = np.arange(metadata.size) if metadata.time is None else metadata.time
    walk_forward = infer_walk_forward(folds, cv, time)
    if metadata.time is not None or (walk_forward and len(folds) > 1):
        return BoundSplitter(replace(walk_forward or WalkForward(), seed=split_options.seed), metadata)
    if (
        metadata.groups is None
        and _REUSABLE_FOLD_COUNTS[-1] < len(folds) < metadata.size
        and _is_partition(folds, metadata)
    ):
        # Many disjoint test sets are most likely groups, which the inner loop must not split either.
        fold_ids = np.empty(metadata.size, int)
        for fold_index, fold in enumerate(folds):
            fold_ids[fold.test] = fold_index
        metadata = replace(metadata, groups=fold_ids)
    return BoundSplitter(KFold(seed=split_options.seed), metadata)


def _is_partition(folds: Sequence[Fold], metadata: SampleMetadata) -> bool:
    """Return whether the test sets contain every scored row exactly once."""
    return np.array_equal(np.sort(np.concatenate([fold.test for fold in folds])), metadata.scored_rows)


def _iter_inner_folds(
    dataset: Dataset,
    split_options: SplitOptions,
    outer: tuple[Fold, ...],
    bound_splitter: BoundSplitter,
    validate: FoldValidator,
) -> Iterable[tuple[Fold, ...]]:
    """Yield the inner folds of each outer fold, then of all rows. Reuse the outer folds if possible."""
    repeats = {repeat: list(folds) for repeat, folds in groupby(outer, lambda fold: fold.repeat)}
    reuses_outer_folds = split_options.inner_cv is None and all(
        len(folds) in _REUSABLE_FOLD_COUNTS and _is_partition(folds, dataset.metadata)
        for folds in repeats.values()
    )
    for fold in outer:
        if reuses_outer_folds:
            inner_folds = [other.restrict_to(fold) for other in repeats[fold.repeat] if other is not fold]
            yield _validate_inner_folds(inner_folds, fold, validate)
        else:
            yield _make_inner_folds(fold, dataset, split_options, bound_splitter, validate)
    full_fold = Fold.from_all_rows(len(dataset))
    yield (
        outer
        if reuses_outer_folds
        else _make_inner_folds(full_fold, dataset, split_options, bound_splitter, validate)
    )


def _validate_inner_folds(folds: Sequence[Fold], outer: Fold, validate: FoldValidator) -> tuple[Fold, ...]:
    named_folds = tuple(
        fold.rename(f"inner fold {fold_number} of {outer.name}") for fold_number, fold in enumerate(folds, 1)
    )
    validate(named_folds, inner=True)
    return named_folds


def _make_inner_folds(
    outer: Fold,
    dataset: Dataset,
    split_options: SplitOptions,
    bound_splitter: BoundSplitter,
    validate: FoldValidator,
) -> tuple[Fold, ...]:
    """Return validated folds of the training rows of `outer`, as indices into the dataset."""
    # A bootstrap repeats rows, which would put one row on both sides of an inner fold.
    rows = outer.train if len(np.unique(outer.train)) == outer.n_train else np.unique(outer.train)

    def finalize_folds(folds: list[Fold]) -> tuple[Fold, ...]:
        return _validate_inner_folds(
            [fold.map_to_dataset(rows, len(dataset)) for fold in folds], outer, validate
        )

    cv = split_options.inner_cv
    if cv is None:
        *preferred_counts, min_count = (3, 2, 1) if bound_splitter.is_walk_forward else (5, 4, 3, 2)
        for n_splits in preferred_counts:
            try:
                return finalize_folds(bound_splitter.make_folds(rows, n_splits))
            except InputError:
                continue
        try:
            folds = bound_splitter.make_folds(rows, min_count)
        except InputError as error:
            raise InputError(f"The search cannot split the training rows of {outer.name}: {error}") from error
        return finalize_folds(folds)
    if isinstance(cv, int | np.integer):
        return finalize_folds(bound_splitter.make_folds(rows, int(cv)))
    if isinstance(bound_splitter.splitter, WalkForward) and _normalize_keyword(cv) == "holdout":
        cv = replace(bound_splitter.splitter, n_splits=1, test_share=0.2)
    cv = _resolve_splitter(cv, dataset.metadata, split_options, "inner_cv")
    if isinstance(cv, Splitter):
        return finalize_folds(cv.make_folds(bound_splitter.metadata.take(rows)))
    if not hasattr(cv, "split"):
        raise InputError(
            "inner_cv must be a number of folds or a splitter: "
            "row numbers of the whole table do not fit inside an outer fold."
        )
    return finalize_folds(make_splitter_folds(cv, dataset, rows))
