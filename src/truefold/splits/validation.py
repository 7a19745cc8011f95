"""Validate the outer and inner folds before any fit."""

from collections.abc import Iterable

import numpy as np

from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.folds import Fold
from truefold.core.formatting import format_list


class UnusableFoldError(InputError):
    """A fold has too few rows or classes to fit or score. Fewer folds may work."""


def check_folds(
    folds: Iterable[Fold], dataset: Dataset, *, required_classes: tuple[int, ...], metric_name: str
) -> None:
    """Raise InputError for a leaky or unusable fold. Each test set must contain `required_classes`."""
    groups, time, weights = dataset.metadata.groups, dataset.metadata.time, dataset.score_weights
    group_sizes = None if groups is None else np.bincount(groups)
    class_sizes = np.bincount(dataset.y_true) if dataset.n_classes else None
    for fold in folds:
        if not len(fold.test) or not fold.n_train:
            raise UnusableFoldError(
                f"There is no row to {'train' if len(fold.test) else 'test'} on in {fold.name}."
            )
        if weights is not None and not weights[fold.test].any():
            raise UnusableFoldError(f"Every test row of {fold.name} has a weight of 0.")
        _check_disjoint(fold, dataset)
        if groups is not None and group_sizes is not None:
            _check_groups(fold, groups, group_sizes)
        if time is not None and time[fold.train].max() >= time[fold.test].min():
            raise InputError(
                f"The training rows of {fold.name} are not all earlier than its test rows. "
                "Give cv as a number of folds, which splits between distinct times."
            )
        if class_sizes is not None:
            _check_classes(fold, dataset, class_sizes, required_classes, metric_name)


def _check_disjoint(fold: Fold, dataset: Dataset) -> None:
    if fold.test is fold.excluded_rows or np.array_equal(fold.test, fold.excluded_rows):
        return
    overlap = fold.test[~np.isin(fold.test, fold.excluded_rows)]
    if len(overlap):
        raise InputError(
            f"The training and test rows of {fold.name} overlap (row {dataset.source_rows[overlap[0]]}, "
            f"{len(overlap):,} in all), so its score would be a training score."
        )


def _check_groups(fold: Fold, groups: np.ndarray, sizes: np.ndarray) -> None:
    test_groups = np.unique(groups[fold.test])
    if np.isin(groups[fold.excluded_rows], test_groups).sum() < sizes[test_groups].sum():
        raise InputError(
            f"Some groups are in both the training and the test rows of {fold.name}. "
            "Give cv as a number of folds, or use a splitter that keeps groups whole."
        )


def _check_classes(
    fold: Fold, dataset: Dataset, sizes: np.ndarray, required_classes: tuple[int, ...], metric_name: str
) -> None:
    assert dataset.classes is not None
    train_counts = sizes - np.bincount(dataset.y_true[fold.excluded_rows], minlength=len(sizes))
    if np.count_nonzero(train_counts) < 2:
        only_class = format_list([dataset.classes[train_counts.argmax()]])
        raise UnusableFoldError(f"The training rows of {fold.name} are all of class {only_class}.")
    if not required_classes:
        return
    weights = None if dataset.score_weights is None else dataset.score_weights[fold.test]
    test_counts = np.bincount(dataset.y_true[fold.test], weights, minlength=len(sizes))
    for class_index in required_classes:
        if not test_counts[class_index]:
            class_size_text, groups = f"{sizes[class_index]:,} of the rows", dataset.metadata.groups
            if groups is not None:
                class_size_text = f"{len(np.unique(groups[dataset.y_true == class_index])):,} of the groups"
            raise UnusableFoldError(
                f"The test rows of {fold.name} have no {format_list([dataset.classes[class_index]])}, "
                f"which {metric_name} needs: that class is in {class_size_text}."
            )
