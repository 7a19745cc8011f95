"""List the recorded applications of fitted steps, and detect columns derived from their outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from truefold.tracing.recording import RecordedCall
from truefold.tracing.replay.row_alignment import HashedTable

_TRANSFORMER_BY_FUNCTION = {
    "scale": preprocessing.StandardScaler,
    "minmax_scale": preprocessing.MinMaxScaler,
    "maxabs_scale": preprocessing.MaxAbsScaler,
    "robust_scale": preprocessing.RobustScaler,
    "power_transform": preprocessing.PowerTransformer,
    "quantile_transform": preprocessing.QuantileTransformer,
}
_MAX_CATEGORIES = 50
_IMPUTER_STRATEGIES = {"mean": "mean", "median": "median", "mode": "most_frequent"}
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_COLUMNS = 400, 100
_MIN_NON_MODAL_ROWS = 8  # With fewer rows that differ from the mode, a column could match by chance.


@dataclass(eq=False)
class StepApplication:
    """One application of a fitted step to `X`."""

    call_index: float
    call: RecordedCall
    fit_call: RecordedCall
    step: Any  # None for a model's predictions, which the replay cannot reproduce as a step.
    X: Any
    output: Any = None
    support: Any = None  # A selector's mask, if the program may have applied it by indexing.

    @cached_property
    def input_table(self) -> HashedTable:
        return HashedTable(self.X)

    @cached_property
    def output_table(self) -> HashedTable:
        if self.support is None:
            return HashedTable(self.output)
        return self.input_table.take_columns(np.flatnonzero(self.support).tolist())

    @property
    def is_fitted_on_input(self) -> bool:
        """Whether the step was fitted on the same data that it is applied to."""
        return self.call is self.fit_call or (
            self.fit_call.X is not None and HashedTable(self.fit_call.X).equals(self.input_table)
        )

    @cached_property
    def changed_columns(self) -> set[int]:
        """The indices of the output columns that equal no input column."""
        input_keys = {*self.input_table.hash_columns()}
        return {
            column_index
            for column_index, key in enumerate(self.output_table.hash_columns())
            if key not in input_keys
        }


def iter_step_applications(calls: list[RecordedCall]) -> Iterator[StepApplication]:
    """Yield the step applications in `calls`, and the encodings that may have followed an imputer."""
    for application in _iter_recorded_applications(calls):
        yield application
        if isinstance(application.step, SimpleImputer):
            yield from _iter_possible_encodings(application)


def _iter_recorded_applications(calls: list[RecordedCall]) -> Iterator[StepApplication]:
    for call_index, call in enumerate(calls):
        if call.X is None:
            continue
        fit = call.fitted_by or call
        if call.output is not None:
            if call.name in ("transform", "fit_transform") and fit.estimator is not None:
                yield StepApplication(call_index, call, fit, fit.estimator, call.X, call.output)
            elif call.name.startswith(("predict", "decision_function")):
                yield StepApplication(call_index, call, fit, None, call.X, call.output)
            elif call.name in _TRANSFORMER_BY_FUNCTION:
                options = {
                    name: option for name, option in call.options.items() if name not in ("axis", "copy")
                }
                yield StepApplication(
                    call_index,
                    call,
                    call,
                    _TRANSFORMER_BY_FUNCTION[call.name](**options),
                    call.X,
                    call.output,
                )
            elif call.fill_statistic:
                strategy = _IMPUTER_STRATEGIES[call.fill_statistic]
                yield from _iter_fillna_applications(call_index, call, SimpleImputer(strategy=strategy))
        if (support := call.support) is not None and hasattr(call.estimator, "transform"):
            partitions = (
                partition
                for earlier_call in calls[:call_index]
                if earlier_call.arrays
                for partition in earlier_call.output or ()
            )
            for X in (*partitions, call.X):
                if np.shape(X)[1:] == np.shape(support):
                    yield StepApplication(call_index, call, call, call.estimator, X, support=support)


def is_columnwise(step: Any) -> bool:
    """Return whether `step` transforms each column independently."""
    if isinstance(step, Pipeline):
        return all(is_columnwise(sub_step) for _, sub_step in step.steps)
    return type(step) in (*_TRANSFORMER_BY_FUNCTION.values(), SimpleImputer)


def _iter_possible_encodings(application: StepApplication) -> Iterator[StepApplication]:
    """Yield candidate ordinal and one-hot encodings of the text columns that `application` imputed.

    They represent `LabelEncoder` and `get_dummies` calls, which are not traced.
    """
    for column_index in sorted(application.changed_columns):
        column = application.output_table.get_column(column_index)
        if pd.api.types.is_string_dtype(column) and column.nunique() <= _MAX_CATEGORIES:
            X = column.to_frame(application.output_table.labels[column_index])
            categories = [sorted(column.unique())]
            make_one_hot = partial(preprocessing.OneHotEncoder, categories=categories, sparse_output=False)
            for step in (
                preprocessing.OrdinalEncoder(categories=categories),
                make_one_hot(drop="first"),
                make_one_hot(),
            ):
                yield StepApplication(
                    application.call_index + 0.5,
                    application.call,
                    application.fit_call,
                    step,
                    X,
                    clone(step).fit_transform(X),
                )


def _iter_fillna_applications(
    call_index: int, call: RecordedCall, imputer: SimpleImputer
) -> Iterator[StepApplication]:
    """Yield a `fillna` call as an application of `imputer`, if that gives identical values."""
    before, after = pd.DataFrame(call.X), pd.DataFrame(call.output)
    is_filled = (before.isna().sum() > after.isna().sum()).to_numpy()
    before, after = before.loc[:, is_filled], after.loc[:, is_filled]
    if is_filled.any() and HashedTable(after).equals(HashedTable(clone(imputer).fit_transform(before))):
        yield StepApplication(call_index, call, call, imputer, before, after)


def is_derived_from(table: HashedTable, sources: HashedTable) -> bool:
    """Return whether a column of `table` is a monotonic function, sum, product or ratio of `sources`."""
    rows = np.unique(np.linspace(0, len(table) - 1, _MAX_SAMPLE_ROWS).astype(int))
    derived = _to_numeric_matrix(table.take_rows(rows))
    source_values = _to_numeric_matrix(sources.take_rows(rows))
    mode_counts = np.array([np.unique(column, return_counts=True)[1].max() for column in derived.T])
    derived = derived[:, len(derived) - mode_counts >= _MIN_NON_MODAL_ROWS]
    if not (derived.size and source_values.size):
        return False
    summaries = source_values.max(axis=1), source_values.min(axis=1), source_values.std(axis=1)
    if any(
        _is_monotonic(derived, column) for column in (*source_values.T, *np.abs(source_values.T), *summaries)
    ):
        return True
    transforms = np.positive, np.square, lambda values: np.log(np.abs(values))
    return any(_is_linear(transform(derived), transform(source_values)) for transform in transforms)


def _to_numeric_matrix(table: HashedTable) -> np.ndarray:
    """Return `table` as floats, with text as integer codes and without columns that have missing values."""
    table = table.take_columns([*range(min(table.width, _MAX_SAMPLE_COLUMNS))])
    columns = [table.get_column(index) for index in range(table.width)]
    values = np.column_stack(
        [
            column.to_numpy(float, na_value=np.nan)
            if column.dtype.kind in "biuf"
            else pd.factorize(column)[0]
            for column in columns
        ]
    )
    return values[:, np.isfinite(values).all(axis=0)].astype(float)


def _is_monotonic(derived: np.ndarray, source: np.ndarray) -> bool:
    order = np.argsort(source)
    differences = np.diff(derived[order], axis=0)
    is_function = ~differences[np.diff(source[order]) == 0].any(axis=0)
    return bool((is_function & ((differences >= 0).all(axis=0) | (differences <= 0).all(axis=0))).any())


def _is_linear(derived: np.ndarray, source_values: np.ndarray) -> bool:
    derived, source_values = (
        matrix[:, np.isfinite(matrix).all(axis=0)] for matrix in (derived, source_values)
    )
    if not derived.size or 2 * source_values.shape[1] > len(derived):
        return False
    design_matrix = np.column_stack([source_values, np.ones(len(derived))])
    residuals = derived - design_matrix @ np.linalg.lstsq(design_matrix, derived, rcond=None)[0]
    return bool(((np.ptp(derived, axis=0) > 0) & (residuals.std(axis=0) < 1e-5 * derived.std(axis=0))).any())
