"""Compute the baseline of the validation or test set from the files of a split directory."""

from dataclasses import replace

import numpy as np
import pandas as pd

from truefold.core.dataset import Dataset, SampleMetadata
from truefold.core.errors import InputError
from truefold.core.folds import Fold
from truefold.evaluation.estimates import compare_with_reference
from truefold.evaluation.reference import parse_reference
from truefold.holdout.directory import SplitDirectory
from truefold.io import to_times
from truefold.io.model_file import ScoringSpec
from truefold.io.schema import ColumnKind, ColumnSchema, Schema
from truefold.metrics.baselines import Baseline, BaselinePredictors
from truefold.metrics.comparison import ScoredPredictions
from truefold.metrics.forecasts import ForecastTimeline
from truefold.metrics.intervals import Interval
from truefold.metrics.series import find_series
from truefold.splits.rules.walk_forward import parse_span

_COLUMN_TYPES: dict[str, ColumnKind] = {"b": "boolean", "O": "text"}


def compare_with_baseline(
    directory: SplitDirectory,
    partition: str,
    labels: Dataset,
    model: ScoredPredictions,
    interval: Interval,
    spec: ScoringSpec | None,
) -> Baseline:
    """Return the baseline on the rows of `labels`, and whether `model` outperforms it, given `interval`.

    If the training file was changed or removed, the constant is fitted on `labels` itself.
    `spec` is the model's evaluation, whose gap and baseline column apply here too.
    """
    try:
        train_indices, dataset, timeline = _load_baseline_data(directory, partition, labels)
    except InputError:
        train_indices, dataset, timeline = np.arange(len(labels)), labels, None
        if labels.metadata.time is not None:
            timeline = _make_timeline(
                directory, directory.read_partition(partition, None).iloc[labels.source_rows]
            )
    if timeline is not None and spec is not None:
        timeline = replace(timeline, gap=parse_span("gap", spec.gap))
    fold = Fold.from_indices(len(dataset), train_indices, np.arange(len(labels)))
    trivial = BaselinePredictors(dataset, [fold], model.metric, model.sampling, timeline)
    baseline = trivial.compare_model(model, interval)
    if dataset is labels and baseline.strategy and not baseline.is_forecast:
        baseline = baseline._replace(strategy=f"{baseline.strategy}, fitted on the {partition} set")
    if spec is None or spec.baseline_column not in directory.feature_schema.names:
        return baseline
    values = directory.read_partition(partition, None)[spec.baseline_column].to_numpy()[labels.source_rows]
    try:
        predictions = parse_reference(labels, values, np.arange(len(labels)), [model.metric])
    except InputError as error:
        raise InputError(f"The model's baseline, {spec.baseline_name}: {error}") from error
    reference = ScoredPredictions(model.metric(predictions), model.metric, [predictions], model.sampling)
    return compare_with_reference(model, interval, baseline, reference, str(spec.baseline_name))


def _load_baseline_data(
    directory: SplitDirectory, partition: str, labels: Dataset
) -> tuple[np.ndarray, Dataset, ForecastTimeline | None]:
    """Return the training row indices, the dataset and the timeline (or None) for fitting the baseline.

    The dataset contains the rows of `labels`, followed by those of the preceding partitions.
    """
    partitions, timeline = {partition: (labels.source_rows, labels.y_true)}, None
    partitions["train"] = _read_training_targets(directory, labels)
    if labels.metadata.time is not None:
        if partition == "test" and "validation" in directory.metadata.partitions:
            validation = directory.load_labels("validation")
            partitions["validation"] = validation.source_rows, validation.y_true
        tables = [directory.read_partition(name, None).iloc[rows] for name, (rows, _) in partitions.items()]
        timeline = _make_timeline(directory, pd.concat(tables, ignore_index=True))
    y_encoded, weights = np.concatenate([values for _, values in partitions.values()]), labels.score_weights
    if weights is not None:
        weights = np.append(weights, np.full(len(y_encoded) - len(labels), weights.mean()))
    dataset = replace(
        labels,
        features=np.empty((len(y_encoded), 0)),
        target=y_encoded if labels.classes is None else labels.classes[y_encoded],
        y_true=y_encoded,
        metadata=SampleMetadata(len(y_encoded)),
        source_rows=np.arange(len(y_encoded)),
        score_weights=weights,
    )
    return len(labels) + np.arange(len(partitions["train"][1])), dataset, timeline


def _read_training_targets(directory: SplitDirectory, labels: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the row indices and encoded targets of the training file's rows that have a target."""
    target, summary = directory.target, np.array(directory.metadata.target_summary)
    column_type = (
        "number" if labels.classes is None else _COLUMN_TYPES.get(labels.classes.dtype.kind, "number")
    )
    candidates = []
    # The directory does not record the target's decimal mark, but it records the mean or the class prior.
    for decimal in (".", ",") if column_type == "number" else (None,):
        try:
            values = directory.read_partition("train", Schema((ColumnSchema(target, column_type, decimal),)))[
                target
            ]
        except InputError:
            continue
        rows = np.flatnonzero(values.notna())
        y_encoded = labels.encode(values.iloc[rows].to_numpy())
        if labels.n_classes:
            rows, y_encoded = rows[y_encoded >= 0], y_encoded[y_encoded >= 0]
        if not len(rows):
            continue
        observed = (
            np.bincount(y_encoded, minlength=len(summary)) / len(y_encoded)
            if labels.n_classes
            else y_encoded.mean()
        )
        if np.allclose(observed, summary, rtol=1e-9, atol=0):
            return rows, y_encoded
        candidates.append((np.abs(observed - summary).sum(), rows, y_encoded))
    if not candidates:
        raise InputError(f"The training file has no readable target {target!r}.")
    _, rows, y_encoded = min(candidates, key=lambda candidate: candidate[0])
    if labels.n_classes and labels.metadata.time is None:
        is_kept = _subsample_to_prior(y_encoded, summary)
        return rows[is_kept], y_encoded[is_kept]
    return rows, y_encoded


def _subsample_to_prior(y_true: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return a mask that subsamples `y_true` to the class frequencies `prior`, to reverse oversampling."""
    counts = np.bincount(y_true, minlength=len(prior))
    total = np.min(counts / np.where(prior > 0, prior, np.inf), where=counts * prior > 0, initial=len(y_true))
    return pd.Series(y_true).groupby(y_true).cumcount().to_numpy() < np.rint(total * prior)[y_true]


def _make_timeline(directory: SplitDirectory, table: pd.DataFrame) -> ForecastTimeline:
    time_column, group_column = directory.metadata.time, directory.metadata.groups
    assert time_column is not None
    time = to_times(table[time_column], time_column)
    groups = None if group_column is None else pd.factorize(table[group_column], use_na_sentinel=False)[0]
    features = table.drop(columns=[time_column, group_column], errors="ignore")
    return ForecastTimeline(time, series=find_series(features, time, groups))
