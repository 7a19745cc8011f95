"""Select a fold's training rows and, for early stopping, its validation rows."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np

from truefold.core.dataset import Dataset
from truefold.core.early_stopping import EarlyStopping
from truefold.engine.pipeline_spec import PipelineSpec
from truefold.estimators.early_stopping import ValidationSpec, get_best_iteration
from truefold.splits.nested import BoundSplitter

_MIN_ROWS_FOR_SMALL_FOLDS = 25  # With fewer rows, half of them form the validation set.


class InputSpec(NamedTuple):
    """How a fold's data is prepared for the first step. Only recipes with equal specs share steps."""

    is_pairwise: bool = False
    drops_zero_weights: bool = False
    validation: ValidationSpec | None = None


def get_input_spec(
    spec: PipelineSpec, dataset: Dataset, splitter: BoundSplitter, *, is_preset: bool
) -> InputSpec:
    """Return how the rows of a fold must be prepared for `spec`."""
    if spec.is_pairwise:  # The final model needs a column for every row.
        return InputSpec(is_pairwise=True)
    *transformers, final_step = spec.flat_steps
    validation = final_step.validation_spec
    if validation and not validation.is_required:
        has_structure = splitter.is_walk_forward or splitter.metadata.groups is not None
        validation = validation if has_structure and len(dataset) > validation.row_threshold else None
    drops_zero_weights = dataset.weights is not None and bool(
        is_preset
        or (validation and final_step.weight_route.keywords)
        or any(step.has_unweighted_transformer for step in (*transformers, final_step))
    )
    return InputSpec(False, drops_zero_weights, validation)


def select_rows(
    input_spec: InputSpec, rows: np.ndarray, dataset: Dataset, splitter: BoundSplitter
) -> tuple[np.ndarray, np.ndarray | None]:
    """Split `rows` into (training, validation) indices. The latter is None without early stopping."""
    stops_early = input_spec.validation is not None and len(rows) > input_spec.validation.row_threshold
    if input_spec.drops_zero_weights and dataset.weights is not None:
        rows = rows[dataset.weights[rows] != 0]
    if input_spec.validation is None or not stops_early:
        return rows, None
    return _split_validation_set(rows, input_spec.validation.size, dataset, splitter)


def _split_validation_set(
    rows: np.ndarray, size: float, dataset: Dataset, splitter: BoundSplitter
) -> tuple[np.ndarray, np.ndarray]:
    """Hold out one fold of `splitter`, so that the validation set respects groups, time and duplicates."""
    groups = splitter.metadata.groups
    unit_count = len(rows) if groups is None else len(np.unique(groups[rows]))
    fold_count = round((1 if size < 1 else len(rows)) / size)
    fold_count = min(fold_count, unit_count) if len(rows) >= _MIN_ROWS_FOR_SMALL_FOLDS else 2
    folds = splitter.make_nonempty_folds(rows, max(2, fold_count))
    fold = folds[-1]
    if not dataset.n_classes:
        return rows[fold.train], rows[fold.test]
    labels = dataset.y_true[rows]
    if not splitter.is_walk_forward:  # The last fold among those that leave the most classes to train on.
        fold = max(reversed(folds), key=lambda fold: len(np.unique(labels[fold.train])))
    # A booster cannot compute its loss on a class that it is not trained on.
    return rows[fold.train], rows[fold.test[np.isin(labels[fold.test], labels[fold.train])]]


def describe_early_stopping(
    model: Any, spec: PipelineSpec, splitter: BoundSplitter, training_count: int, validation_count: int | None
) -> EarlyStopping | None:
    """Describe the early stopping of the fitted `model`.

    `validation_count` is None if no validation set was passed to `fit`.
    """
    validation_spec = spec.flat_steps[-1].validation_spec
    if validation_spec is None or (best_iteration := get_best_iteration(model)) is None:
        return None
    split = "random" if splitter.metadata.strata is None else "stratified"
    if validation_count is None:  # The estimator called train_test_split itself.
        validation_count = (
            ceil(validation_spec.size * training_count)
            if validation_spec.size < 1
            else int(validation_spec.size)
        )
        training_count -= validation_count
    elif splitter.is_walk_forward:
        split = "latest rows"
    elif splitter.metadata.groups is not None:
        split = "by group"
    return EarlyStopping(split, training_count, validation_count, best_iteration)
