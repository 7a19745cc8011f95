"""Convert a scikit-learn splitter or a list of index pairs to folds, without changing them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn import model_selection

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.folds import Fold
from truefold.core.formatting import to_single_line
from truefold.splits.rules.holdout import Holdout
from truefold.splits.rules.kfold import KFold
from truefold.splits.rules.leave_one_out import LeaveOneOut
from truefold.splits.rules.walk_forward import WalkForward

_GROUP_SPLITTERS = (
    model_selection.GroupKFold, model_selection.StratifiedGroupKFold, model_selection.GroupShuffleSplit,
    model_selection.LeaveOneGroupOut, model_selection.LeavePGroupsOut,
)  # fmt: skip
# These exact classes treat the rows as independent, so they do not constrain the outer CV.
_INDEPENDENT_ROW_SPLITTERS = (
    model_selection.KFold, model_selection.StratifiedKFold, model_selection.RepeatedKFold,
    model_selection.RepeatedStratifiedKFold, model_selection.ShuffleSplit,
    model_selection.StratifiedShuffleSplit, model_selection.LeaveOneOut, model_selection.LeavePOut,
    KFold, Holdout, LeaveOneOut,
)  # fmt: skip


def is_structured(cv: Any) -> bool:
    """Return whether `cv` is a time, group, predefined or custom splitter, or index pairs."""
    is_splitter = hasattr(cv, "split") or isinstance(cv, Iterable)
    return is_splitter and not isinstance(cv, str) and type(cv) not in _INDEPENDENT_ROW_SPLITTERS


def make_external_folds(cv: Any, dataset: Dataset, input_row_count: int) -> list[Fold]:
    """Return the folds of `cv`, a splitter or (train, test) index pairs, as indices into `dataset`.

    Fixed indices refer to the original input, which has `input_row_count` rows.
    """
    if isinstance(cv, model_selection.PredefinedSplit) and len(cv.test_fold) != input_row_count:
        raise InputError(
            f"PredefinedSplit has {len(cv.test_fold):,} entries, but X has {input_row_count:,} rows."
        )
    if not has_fixed_indices(cv):
        return make_splitter_folds(cv, dataset)
    return make_folds_from_pairs(
        cv.split() if hasattr(cv, "split") else cv, input_row_count, dataset.source_rows
    )


def has_fixed_indices(cv: Any) -> bool:
    """Return whether `cv` holds row indices of the whole table, so that it cannot split a subset."""
    return isinstance(cv, model_selection.PredefinedSplit) or not hasattr(cv, "split")


def requires_groups(cv: Any) -> bool:
    """Return whether `cv` is one of scikit-learn's group splitters."""
    return isinstance(cv, _GROUP_SPLITTERS)


def is_forward(fold: Fold, time: np.ndarray) -> bool:
    """Return whether `fold` is non-empty and all its training rows precede its test rows in `time`."""
    return bool(len(fold.test) and fold.n_train and time[fold.train].max() < time[fold.test].min())


def infer_walk_forward(folds: Sequence[Fold], cv: Any, time: np.ndarray) -> WalkForward | None:
    """Return a `WalkForward` with the fold count, gap and window of `cv`.

    Return None unless all `folds` are chronological.
    """
    if not all(is_forward(fold, time) for fold in folds):
        return None
    gap = min(int(((time > time[fold.train].max()) & (time < time[fold.test].min())).sum()) for fold in folds)
    return WalkForward(len(folds), gap=gap, window=getattr(cv, "max_train_size", None))


def describe_cv(cv: Any) -> str:
    return type(cv).__name__ if hasattr(cv, "split") else "index pairs"


def make_splitter_folds(splitter: Any, dataset: Dataset, rows: np.ndarray | None = None) -> list[Fold]:
    """Return the folds of `splitter` for `rows` (by default all), as indices into `rows`."""
    X, y, groups = dataset.features, dataset.target, dataset.metadata.groups
    if groups is None and requires_groups(splitter):
        raise InputError(f"{type(splitter).__name__} needs each row's group: pass groups.")
    if rows is not None:
        X, y, groups = (None if array is None else dataframes.take(array, rows) for array in (X, y, groups))
    try:
        pairs = splitter.split(X, y) if groups is None else splitter.split(X, y, groups)
        return make_folds_from_pairs(pairs, len(y))
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(
            f"{type(splitter).__name__} cannot split the rows: {to_single_line(error)}"
        ) from error


def make_folds_from_pairs(
    pairs: Iterable[Any], row_count: int, kept_rows: np.ndarray | None = None
) -> list[Fold]:
    """Return folds from (train, test) indices into `row_count` rows, re-indexed to `kept_rows`."""
    folds = []
    is_tested, repeat = np.zeros(row_count, bool), 0
    for fold_number, pair in enumerate(pairs, 1):
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError(f"Item {fold_number} of cv is not a (train, test) pair of row numbers.")
        train, test = (_validate_indices(indices, row_count, fold_number) for indices in pair)
        if is_tested[test].any():
            is_tested[:], repeat = False, repeat + 1
        is_tested[test] = True
        if kept_rows is not None and len(kept_rows) < row_count:
            train, test = (
                np.searchsorted(kept_rows, indices[np.isin(indices, kept_rows)]) for indices in (train, test)
            )
        folds.append(
            Fold.from_indices(row_count if kept_rows is None else len(kept_rows), train, test, repeat)
        )
    if not folds:
        raise InputError("cv holds no folds. A generator can be used only once: pass a list of its pairs.")
    return folds


def _validate_indices(indices: Any, row_count: int, fold_number: int) -> np.ndarray:
    rows = np.asarray(indices)
    if rows.dtype == bool and rows.shape == (row_count,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (
        len(rows) and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= row_count)
    ):
        raise InputError(f"Fold {fold_number} of cv must hold row numbers from 0 to {row_count - 1:,}.")
    return rows.astype(np.intp, copy=False)
