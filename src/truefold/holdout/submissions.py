"""Load the models and prediction files to score, and detect a model that was trained on the scored rows."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.formatting import format_count, format_list, quote_value
from truefold.core.hashing import TrainingRowSketch, compute_row_hashes
from truefold.core.predictions import Predictions
from truefold.evaluation.inputs import normalize_label
from truefold.evaluation.result import Result, get_scoring_spec
from truefold.holdout.directory import SplitDirectory
from truefold.io import Schema, find_column, read_predictions
from truefold.io.model_file import SavedModel, ScoringSpec, load_model

_NOT_COUNTED = "Not counted as a test-set evaluation."
_FALSE_POSITIVE_RATE = 1e-4
_FILE_SUFFIXES = ".csv", ".tsv", ".txt", ".gz", ".xlsx", ".parquet"
_PROBA_COLUMN_PATTERN = re.compile(r"proba[_ -](.+)", re.IGNORECASE | re.DOTALL)


class Submission(NamedTuple):
    """The predictions of one model or file for the scored rows."""

    name: str
    predictions: Predictions
    digests: dict[str, Any]  # identify these predictions in the ledger
    notes: tuple[str, ...]
    training_overlap: float | None  # the fraction of these rows that trained the model; None without a record
    scoring: ScoringSpec | None  # of the model's evaluation


class _RawPredictions(NamedTuple):
    """The output of a model or a file for every row of a partition, before validation."""

    table: pd.DataFrame
    notes: tuple[str, ...] = ()
    decision: np.ndarray | None = None  # high for the second class
    training_overlap: float | None = None
    scoring: ScoringSpec | None = None


def load_submissions(
    directory: SplitDirectory, partition: str, labels: Dataset, models: Any, predictions: Any
) -> list[Submission]:
    """Return a uniquely named submission for each of `models` and `predictions`."""
    submissions: dict[str, Submission] = {}
    for input_type, argument in (("model", models), ("predictions", predictions)):
        for name, source in _iter_named_inputs(argument, input_type):
            try:
                raw = (
                    _predict_with_model(source, directory, partition, labels)
                    if input_type == "model"
                    else _load_predictions(source, labels)
                )
                aligned = _align_predictions(
                    raw, labels, directory.metadata.partitions[partition].rows, partition
                )
            except InputError as error:
                cause = str(error) if name in str(error) else f"{name}: {error}"
                raise InputError(f"{cause} {_NOT_COUNTED}" if partition == "test" else cause) from error
            digests = _compute_digests(aligned, labels)
            if directory.original:  # Its ledger identifies predictions by the rows that were sealed.
                sealed = directory.original.load_labels(partition)
                digests = _compute_digests(
                    _align_predictions(raw, sealed, len(raw.table), partition), sealed
                ) | {"all_rows": digests}
            numbered = (f"{name} ({suffix})" for suffix in itertools.count(2))
            unique_name = next(
                title for title in itertools.chain([name], numbered) if title not in submissions
            )
            submissions[unique_name] = Submission(
                unique_name, aligned, digests, raw.notes, raw.training_overlap, raw.scoring
            )
    if not submissions:
        raise InputError("There is nothing to score: give a model or predictions.")
    return list(submissions.values())


def _compute_digests(predictions: Predictions, labels: Dataset) -> dict[str, Any]:
    """Return the hashes that identify `predictions` in the ledger.

    `labels` must have the split's positive class, even if another class is scored as positive.
    """
    confidence = predictions.decision if predictions.proba is None else predictions.proba
    if predictions.proba is not None and labels.positive is not None:
        confidence = predictions.proba[:, labels.positive]  # a file may omit the other column
    return {"predicted": _hash_values(predictions.predicted), "confidence": _hash_values(confidence)}


def _hash_values(values: np.ndarray | None) -> str | None:
    """Hash `values` in single precision, so that the digest is unchanged by a file round trip."""
    if values is None:
        return None
    rounded = values.astype("<f4") + 0  # -0.0 is 0.0
    return hashlib.sha256(rounded.tobytes()).hexdigest()[:16]


def _iter_named_inputs(argument: Any, input_type: str) -> Iterator[tuple[str, Any]]:
    if isinstance(argument, Mapping):
        yield from ((str(name), source) for name, source in argument.items())
    elif argument is not None:
        is_collection = isinstance(argument, list | tuple) and (
            input_type == "model" or not any(map(_is_scalar_prediction, argument))
        )
        for source in argument if is_collection else [argument]:
            # Only the base name is recorded, since the ledger may be shared or moved.
            yield Path(source).name if isinstance(source, str | os.PathLike) else input_type, source


def _is_scalar_prediction(item: Any) -> bool:
    """Return whether a list's `item` is one row's prediction, and not a path or an array of predictions."""
    if isinstance(item, str):
        return not (os.path.isfile(item) or item.endswith(_FILE_SUFFIXES))
    return np.isscalar(item)


def _predict_with_model(
    source: Any, directory: SplitDirectory, partition: str, labels: Dataset
) -> _RawPredictions:
    if isinstance(source, Result):
        model = _extract_corrected_model(source)
    elif isinstance(source, str | os.PathLike):
        model = load_model(Path(source).expanduser())
    elif hasattr(source, "predict"):
        model = SavedModel(source, None)
    else:
        raise InputError(f"A model must be a file or a fitted estimator, not {type(source).__name__}.")
    table, notes = directory.read_partition(partition, model.schema), model.notes
    overlap = None
    if model.training_rows:
        overlap = _estimate_training_overlap(
            model.training_rows, table.iloc[labels.source_rows], directory, partition, model.schema
        )
    if model.schema is None:
        table = _drop_role_columns(model.estimator, table, directory)
    X = model.select_features(table)
    if model.schema is None and not directory.has_stored_types and isinstance(X, pd.DataFrame):
        notes += _describe_ambiguous_columns(X)
    return _RawPredictions(
        model.predict(table),
        notes,
        _compute_decision_scores(model.estimator, X, labels),
        overlap,
        model.scoring,
    )


def _extract_corrected_model(result: Result) -> SavedModel:
    """Return the model that `--save-model` would write, which has the confirmed leaks removed."""
    corrected = result.without_errors or result
    X = corrected._plan.dataset.features
    trained = TrainingRowSketch.from_table(dataframes.to_pandas(X)) if dataframes.is_table(X) else None
    return SavedModel(corrected.model, None, training_rows=trained, scoring=get_scoring_spec(corrected))


def _drop_role_columns(estimator: Any, table: pd.DataFrame, directory: SplitDirectory) -> pd.DataFrame:
    """Return `table` without the group and time columns if `estimator` was fitted without them.

    This is inferred from `n_features_in_`, and only if `estimator` has no `feature_names_in_`.
    """
    if hasattr(estimator, "feature_names_in_"):
        return table
    without_roles = table.drop(columns=[directory.metadata.groups, directory.metadata.time], errors="ignore")
    return without_roles if getattr(estimator, "n_features_in_", None) == without_roles.shape[1] else table


def _describe_ambiguous_columns(table: pd.DataFrame) -> tuple[str, ...]:
    """Return a note on the columns of `table` whose dtype depends on the parser: dates and digit strings."""
    ambiguous = [
        name for name, values in table.items() if values.dtype.kind == "M" or _has_digit_strings(values)
    ]
    if not ambiguous:
        return ()
    return (
        f"The model got {format_list(ambiguous)} as truefold reads them: dates as dates, and codes as text. "
        "If it was trained on another reading, score its predictions instead.",
    )


def _has_digit_strings(values: pd.Series) -> bool:
    sample = values.dropna().head(100)
    return len(sample) > 0 and all(isinstance(value, str) and value.isdecimal() for value in sample)


def _compute_decision_scores(estimator: Any, X: Any, labels: Dataset) -> np.ndarray | None:
    """Return the decision scores of a binary classifier without probabilities, such as an SVM; else None."""
    has_decision_only = hasattr(estimator, "decision_function") and not hasattr(estimator, "predict_proba")
    if (
        labels.classes is None
        or not has_decision_only
        or not labels.n_classes == len(estimator.classes_) == 2
    ):
        return None
    decision = _parse_finite_numbers(pd.Series(np.ravel(estimator.decision_function(X)), name="decision"))
    return decision if _find_class_index(estimator.classes_[1], labels.classes) == 1 else -decision


def _load_predictions(source: Any, labels: Dataset) -> _RawPredictions:
    if isinstance(source, str | os.PathLike):
        has_text_labels = labels.classes is not None and labels.classes.dtype == object
        table = read_predictions(source, has_text_labels=has_text_labels)
        return _RawPredictions(table.frame, table.notes)
    if dataframes.is_table(source):
        return _RawPredictions(dataframes.to_pandas(source))
    values = np.asarray(source, object if isinstance(source, list | tuple) else None)
    if values.ndim == 0 or values.size != len(values):
        raise InputError(
            "predictions must be a file, a table with a prediction column, or one value per row."
        )
    return _RawPredictions(pd.DataFrame({"prediction": values.ravel()}))


def _align_predictions(raw: _RawPredictions, labels: Dataset, row_count: int, partition: str) -> Predictions:
    """Validate `raw` and return the predictions of the scored rows, with classes as indices."""
    table, rows = raw.table, labels.source_rows
    if len(table) != row_count:
        raise InputError(
            f"Found {format_count(len(table), 'prediction')} "
            f"for the {row_count:,} rows of the {partition} set."
        )
    column = table[find_column(list(table.columns), "prediction")]
    template = Predictions(np.arange(len(labels)), labels.y_true)
    if labels.classes is None:
        return template._replace(predicted=_parse_finite_numbers(column)[rows])
    if column.isna().any():
        raise InputError(f"The prediction is missing in row {column.isna().argmax()}.")
    codes, distinct = pd.factorize(column)
    predicted = np.array([_find_class_index(label, labels.classes) for label in distinct])[codes]
    proba = _parse_probabilities(table, labels.classes)
    return template._replace(
        predicted=predicted[rows],
        proba=None if proba is None else proba[rows],
        decision=None if raw.decision is None else raw.decision[rows],
    )


def _parse_finite_numbers(values: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    if not np.isfinite(numbers).all():
        raise InputError(
            f"Column {quote_value(values.name)} has no finite number in row {np.isfinite(numbers).argmin()}."
        )
    return numbers


def _find_class_index(label: Any, classes: np.ndarray) -> int:
    """Return the index of `label` in `classes`, ignoring differences in formatting."""
    for normalize in (str, normalize_label, lambda value: normalize_label(value).lstrip("'0") or "0"):
        normalized = [normalize(value) for value in classes.tolist()]
        if normalized.count(normalize(label)) == 1:
            return normalized.index(normalize(label))
    number = pd.to_numeric(str(label), errors="coerce")
    hint = f" Probabilities go in a column such as proba_{classes[-1]}." if 0 < number < 1 else ""
    if number % 1 > 0 and classes.dtype.kind in "iuf":
        hint += " To score a regression model, split with --task regression and the same seed."
    raise InputError(
        f"The label {quote_value(label)} is unknown: the classes are {format_list(classes)}.{hint}"
    )


def _parse_probabilities(table: pd.DataFrame, classes: np.ndarray) -> np.ndarray | None:
    matches = {name: _PROBA_COLUMN_PATTERN.fullmatch(str(name)) for name in table.columns}
    columns = {_find_class_index(match[1], classes): name for name, match in matches.items() if match}
    if not columns:
        return None
    proba = np.zeros((len(table), len(classes)))
    for label, name in columns.items():
        proba[:, label] = _parse_finite_numbers(table[name])
    if len(classes) == 2 and len(columns) == 1:
        (class_index,) = columns
        proba[:, 1 - class_index] = 1 - proba[:, class_index]
    tolerance = min(0.01 * len(classes), 0.1)
    is_invalid = ((proba < 0) | (proba > 1 + 1e-6)).any(axis=1) | (np.abs(proba.sum(axis=1) - 1) > tolerance)
    if is_invalid.any():
        raise InputError(
            f"The probabilities in row {is_invalid.argmax()} are not from 0 to 1 with a sum of 1."
        )
    return proba


def _estimate_training_overlap(
    trained: TrainingRowSketch,
    table: pd.DataFrame,
    directory: SplitDirectory,
    partition: str,
    schema: Schema | None,
) -> float:
    """Return the fraction of the rows of `table` that are in `trained`, or 0 if chance explains the matches.

    Rows with few distinct values recur in independent samples.
    """
    if not set(trained.columns) <= set(table.columns):
        return 0
    hashes, counts = np.unique(compute_row_hashes(table[trained.columns]), return_counts=True)
    duplicate_count = counts[counts > 1].sum()
    # An upper bound on the duplicate rate within the partition also bounds chance matches with other rows.
    duplicate_rate = min(1, (duplicate_count + 3 + 3 * np.sqrt(duplicate_count)) / len(table))
    match_rate = 1 - (1 - duplicate_rate) ** max(1, trained.size / len(table))
    unique_hashes = hashes[counts == 1]
    if not _is_above_chance(match_rate, trained.test_membership(unique_hashes)):
        return 0
    for earlier in ("train", "validation") if partition == "test" else ("train",):
        with suppress(InputError):  # A missing or modified partition excludes no row.
            unique_hashes = np.setdiff1d(
                unique_hashes, compute_row_hashes(directory.read_partition(earlier, schema)[trained.columns])
            )
    is_seen = trained.test_membership(unique_hashes)
    return float(is_seen.mean()) if _is_above_chance(match_rate, is_seen) else 0


def _is_above_chance(match_rate: float, is_seen: np.ndarray) -> bool:
    return bool(binom.sf(is_seen.sum() - 1, len(is_seen), match_rate) < _FALSE_POSITIVE_RATE)
