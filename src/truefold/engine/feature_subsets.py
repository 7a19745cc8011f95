"""Share preprocessing among specs that differ only in their feature subset.

All columns are preprocessed once if each output column depends on a single input column.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

from truefold.core import dataframes
from truefold.engine.fast_path import SubsetBatch
from truefold.engine.fold_data import FoldData
from truefold.engine.fold_rows import InputSpec
from truefold.engine.pipeline_spec import SELECT_STEP_NAME, PipelineSpec, PipelineStep
from truefold.engine.tasks import FitTask
from truefold.estimators.column_restriction import is_elementwise

_SCALERS = MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
_COLUMNWISE_TRANSFORMERS = (
    *_SCALERS,
    FunctionTransformer,
    OneHotEncoder,
    Pipeline,
    SimpleImputer,
    TargetEncoder,
)
_RELAYOUT_TRANSFORMERS = ColumnTransformer, OneHotEncoder, TargetEncoder  # They change the memory layout.
_SHARED_PREPROCESSING_PATH = ("shared preprocessing",)
_MAX_CACHED_CELLS = 2**23
_FITTED_STEP_CELLS = 2**12  # The approximate memory of the fitted steps, in cells.


class PreprocessedFold(NamedTuple):
    fold_data: FoldData  # The input of the final step.
    source_columns: np.ndarray  # For each of its columns, the index of the original column.
    is_bitwise_identical: np.ndarray  # For each original column, whether all subsets are bitwise identical.


def preprocess_all_columns(
    steps: Sequence[PipelineStep], fold_data: FoldData, *, is_single_column: bool
) -> PreprocessedFold | None:
    """Apply `steps` to all columns, or return None if preprocessing a subset could give other values.

    `is_single_column` means that each subset has exactly one column.
    """
    sources = np.arange(dataframes.count_columns(fold_data.X))
    steps = [step for step in steps if not step.is_skipped]
    if not all(map(_is_columnwise, steps)) or _has_single_precision(fold_data.X):
        return None
    is_bitwise_identical = np.full(len(sources), _has_stable_summation_order(steps, fold_data.X))
    fold_data = fold_data.copy_data() if steps else fold_data
    if _is_float64_frame(fold_data.X) and all(type(step.estimator) in _SCALERS for step in steps):
        fold_data = replace(
            fold_data, X=fold_data.X.to_numpy(copy=True), test_sets=tuple(map(np.array, fold_data.test_sets))
        )
    # NumPy sums a single column in another order, and that rounding breaks ties between distances.
    if is_single_column:
        fold_data = replace(fold_data, X=_to_column_major(fold_data.X))
    with suppress(Exception):  # A step may fail on a column that no subset uses. Use the reference path then.
        for step in steps:
            fold_data = fold_data.apply_step(step)
            sources = _trace_source_columns(fold_data.fitted_steps[-1][1], sources, is_bitwise_identical)
            if dataframes.count_columns(fold_data.X) != len(sources):
                return None
        return PreprocessedFold(fold_data, sources, is_bitwise_identical)
    return None


def _has_stable_summation_order(steps: list[PipelineStep], X: dataframes.Features) -> bool:
    """Return whether a column's memory layout, and so its summation order, is the same in every subset."""
    relayout_steps = [
        step for step in steps if any(type(part) in _RELAYOUT_TRANSFORMERS for part in step.parts.values())
    ]
    if not relayout_steps:
        return True
    is_column_major = isinstance(X, pd.DataFrame) and all(
        values.to_numpy().flags.contiguous for _, values in X.items()
    )
    return relayout_steps == steps[-1:] and (
        is_column_major or (dataframes.is_table(X) and not isinstance(X, pd.DataFrame))
    )


def _is_float64_frame(X: dataframes.Features) -> bool:
    """Return whether `X` is a DataFrame whose columns are all float64."""
    return isinstance(X, pd.DataFrame) and set(X.dtypes) == {np.dtype(float)}


def _is_columnwise(step: PipelineStep) -> bool:
    """Return whether `step` transforms each column separately, as far as is known before fitting."""
    if type(step.estimator) is ColumnTransformer and step.params["sparse_threshold"] == 0:
        return True
    parts = [part for part in step.parts.values() if type(part) is not ColumnTransformer]
    # Whether the output stays sparse depends on the subset, and a model may then change its solver.
    return all(
        type(part) in _COLUMNWISE_TRANSFORMERS and not getattr(part, "sparse_output", False) for part in parts
    )


def _has_single_precision(X: dataframes.Features) -> bool:
    dtypes = dataframes.to_pandas(X).dtypes if dataframes.is_table(X) else [getattr(X, "dtype", None)]
    return any(str(dtype).lower() in ("float16", "float32") for dtype in set(dtypes))


def _to_column_major(X: dataframes.Features) -> dataframes.Features:
    if isinstance(X, pd.DataFrame):
        return pd.DataFrame(dict(X.items()))
    return np.asfortranarray(X) if isinstance(X, np.ndarray) else X


def _trace_source_columns(
    transformer: Any, inputs: np.ndarray, is_bitwise_identical: np.ndarray
) -> np.ndarray:
    """Return the original column of each output of a fitted transformer, given those of its `inputs`.

    Clear `is_bitwise_identical` for columns whose rounding may differ in a subset.
    """
    transformer_class = type(transformer)
    if transformer is None or transformer_class in (str, *_SCALERS):
        return inputs
    if transformer_class is FunctionTransformer and is_elementwise(transformer.func):
        return inputs
    if transformer_class is Pipeline:
        for _, step in transformer.steps:
            inputs = _trace_source_columns(step, inputs, is_bitwise_identical)
        return inputs
    if transformer_class is SimpleImputer:
        indicator_columns = [] if transformer.indicator_ is None else transformer.indicator_.features_
        # Appending indicator columns changes the memory layout.
        is_bitwise_identical[inputs] &= not len(indicator_columns)
        return np.append(inputs[~pd.isna(transformer.statistics_)], inputs[indicator_columns])
    if transformer_class is OneHotEncoder:
        return inputs.repeat(_count_one_hot_columns(transformer))
    if transformer_class is TargetEncoder:
        return inputs.repeat(len(transformer.encodings_) // len(inputs))
    if transformer_class is ColumnTransformer:
        return _trace_column_transformer(transformer, inputs, is_bitwise_identical)
    raise LookupError(f"{transformer_class.__name__} may mix columns")


def _count_one_hot_columns(encoder: OneHotEncoder) -> np.ndarray:
    widths = np.array([len(categories) for categories in encoder.categories_])
    for column, infrequent in enumerate(getattr(encoder, "infrequent_categories_", ())):
        widths[column] -= 0 if infrequent is None else len(infrequent) - 1
    return widths if encoder.drop_idx_ is None else widths - pd.notna(encoder.drop_idx_)


def _trace_column_transformer(
    transformer: ColumnTransformer, inputs: np.ndarray, is_bitwise_identical: np.ndarray
) -> np.ndarray:
    indices = {name: index for index, name in enumerate(getattr(transformer, "feature_names_in_", ()))}
    sources = []
    for name, part, columns in transformer.transformers_:
        outputs = transformer.output_indices_[name]
        if width := outputs.stop - outputs.start:
            keys = [columns] if isinstance(columns, str) else np.ravel(columns).tolist()
            part_inputs = inputs[[indices[key] if isinstance(key, str) else key for key in keys]]
            sources.append(
                part_inputs.repeat(width)
                if len(part_inputs) == 1
                else _trace_source_columns(part, part_inputs, is_bitwise_identical)
            )
    return np.concatenate(sources)


@dataclass(frozen=True, eq=False)
class SubsetGroup:
    """Specs that share their preprocessing, with its result."""

    preprocessed: PreprocessedFold
    specs: list[dict[PipelineStep, PipelineSpec]]  # By subset index and final step.
    column_masks: np.ndarray  # Boolean, of shape (subsets, preprocessed columns).
    drops_columns: bool
    is_bitwise_identical: np.ndarray  # For each subset, whether separate preprocessing is bitwise identical.

    @property
    def final_steps(self) -> list[PipelineStep]:
        return list(dict.fromkeys(step for specs_by_step in self.specs for step in specs_by_step))

    def build_subset_batch(self, task: FitTask, *, needs_only_predict: bool) -> SubsetBatch:
        """Return the subsets that have pending requests without `keep_predictions`."""
        requested: list[set[int]] = [set() for _ in task.folds]
        for index, specs in enumerate(self.specs):
            for spec in specs.values():
                for pending in task.pending.get(spec, ()):
                    needs_only_predict &= pending.threshold is None
                    if not pending.keep_predictions:
                        requested[pending.test_index].add(index)
        subset_indices = [np.array(sorted(indices), int) for indices in requested]
        return SubsetBatch(
            self.preprocessed.fold_data,
            self.column_masks,
            subset_indices,
            self.drops_columns,
            self.is_bitwise_identical,
            needs_only_predict,
        )

    def iter_pending_subsets(self, task: FitTask) -> Iterator[tuple[FoldData, list[PipelineSpec]]]:
        """Yield the input of the final step and the specs, for each subset that has pending requests."""
        fold_data = self.preprocessed.fold_data
        if not (
            self.drops_columns
            and fold_data.depth
            and isinstance(fold_data.X, np.ndarray)
            and fold_data.X.dtype == float
        ):
            return
        for specs, columns, is_bitwise_identical in zip(
            self.specs, self.column_masks, self.is_bitwise_identical, strict=True
        ):
            remaining = [
                spec for step, spec in specs.items() if is_bitwise_identical or not _uses_neighbors(step)
            ]
            if any(spec in task.pending for spec in remaining) and columns.any():
                X, *tests = (array.compress(columns, axis=1) for array in (fold_data.X, *fold_data.test_sets))
                skipped = tuple((step.name, None) for step in remaining[0].steps[:-1])
                yield (
                    replace(
                        fold_data,
                        X=X,
                        test_sets=tuple(tests),
                        fitted_steps=skipped,
                        fast_path_names=_SHARED_PREPROCESSING_PATH,
                    ),
                    remaining,
                )


class PreprocessingCache:
    """Keeps preprocessed folds between the rounds of a search, up to `_MAX_CACHED_CELLS`."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, PreprocessedFold | None] = {}
        self._available_cells = _MAX_CACHED_CELLS

    def get_preprocessed_fold(
        self,
        task: FitTask,
        steps: tuple[PipelineStep, ...],
        input_spec: InputSpec,
        load_fold_data: Callable[[], FoldData],
        *,
        is_single_column: bool,
    ) -> PreprocessedFold | None:
        if (key := (tuple(task.folds), steps, input_spec, is_single_column)) in self._entries:
            return self._entries[key]
        preprocessed = preprocess_all_columns(steps, load_fold_data(), is_single_column=is_single_column)
        cell_count = _FITTED_STEP_CELLS + (
            task.folds[0].size * (len(preprocessed.source_columns) + 4) if preprocessed else 0
        )
        if cell_count <= self._available_cells:
            self._entries[key], self._available_cells = preprocessed, self._available_cells - cell_count
        return preprocessed


def group_by_preprocessing(
    task: FitTask,
    specs: list[PipelineSpec],
    input_spec: InputSpec,
    load_fold_data: Callable[[], FoldData],
    cache: PreprocessingCache,
) -> Iterator[SubsetGroup]:
    """Yield the groups of `specs` that can share preprocessing. `load_fold_data` returns the raw fold."""
    groups: dict[
        tuple[bool, bool, tuple[PipelineStep, ...]], dict[tuple[int, ...], dict[PipelineStep, PipelineSpec]]
    ] = {}
    for spec in specs:
        if spec.columns:
            key = spec.steps[0].name == SELECT_STEP_NAME, len(spec.columns) == 1, spec.steps[1:-1]
            groups.setdefault(key, {}).setdefault(spec.columns, {})[spec.steps[-1]] = spec
    for (drops_columns, is_single_column, steps), by_subset in groups.items():
        if not any(spec in task.pending for by_step in by_subset.values() for spec in by_step.values()):
            continue
        if len(by_subset) > 1 and (
            preprocessed := cache.get_preprocessed_fold(
                task, steps, input_spec, load_fold_data, is_single_column=is_single_column and drops_columns
            )
        ):
            masks = np.zeros((len(by_subset), len(preprocessed.is_bitwise_identical)), bool)
            rows = np.arange(len(masks)).repeat([len(columns) for columns in by_subset])
            masks[rows, [column for columns in by_subset for column in columns]] = True
            is_bitwise_identical = masks[:, ~preprocessed.is_bitwise_identical].sum(axis=1) == 0
            yield SubsetGroup(
                preprocessed,
                list(by_subset.values()),
                masks[:, preprocessed.source_columns],
                drops_columns,
                is_bitwise_identical,
            )


def _uses_neighbors(step: PipelineStep) -> bool:
    """Return whether `step` runs a neighbour search, whose distance ties are sensitive to rounding."""
    return any(name.endswith(("n_neighbors", "radius")) for name in step.params)
