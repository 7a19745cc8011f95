"""Predict the half-width of the interval that `test` will give, before any model exists."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.predictions import Predictions
from truefold.holdout.source import SourceTable
from truefold.metrics.intervals import SamplingDesign, compute_interval
from truefold.metrics.registry import resolve_metrics

_Z_95 = 1.96
_MAX_FIT_ROWS, _MAX_FIT_COLUMNS = 5_000, 50
_MAX_CLASSES = 20


@dataclass(frozen=True)
class Margin:
    """The expected half-width of the test score's 95% confidence interval.

    Attributes:
        metric: "accuracy", "roc_auc" or "rmse".
        size: The half-width: an upper bound for accuracy and ROC AUC, and a fraction of the score for RMSE.
    """

    metric: str
    size: float


def estimate_margin(source: SourceTable, rows: dict[str, np.ndarray]) -> Margin:
    """Estimate the half-width of the test score's 95% confidence interval, accounting for clustered rows."""
    dataset = source.dataset
    if dataset is None:
        # Without a target, nothing shows how periods differ, and the rows of a group count as one.
        test, sampling = rows["test"], SamplingDesign(source.metadata.clusters)
        size = _compute_multiplier(np.ones((len(test), 1)), test, sampling) / np.sqrt(4 * len(test))
        return Margin("accuracy", min(size, 0.5))
    test = source.select_scored_rows(rows["test"])
    sampling, y_true = SamplingDesign(dataset.metadata.clusters, dataset.metadata.time), dataset.y_true[test]
    if not dataset.n_classes:
        return Margin(
            "rmse", _estimate_rmse_margin(dataset, source.select_scored_rows(rows["train"]), test, sampling)
        )
    metric, variance = "accuracy", 1 / (4 * len(test))
    if dataset.n_classes == 2:
        pair_count = np.bincount(y_true, minlength=2).prod()
        metric, variance = "roc_auc", (len(test) + 1) / (12 * pair_count) if pair_count else np.inf
    # A classifier's errors are about as clustered as the classes are.
    indicators = y_true[:, None] == np.argsort(-np.bincount(y_true))[:_MAX_CLASSES]
    multiplier = _compute_multiplier(indicators - indicators.mean(axis=0), test, sampling)
    return Margin(metric, min(multiplier * np.sqrt(variance), 0.5))


def _compute_multiplier(terms: np.ndarray, test: np.ndarray, sampling: SamplingDesign) -> float:
    """Return the factor that converts the i.i.d. standard error to the half-width of a 95% interval.

    The factor accounts for the clusters of `sampling`. `terms` has one row for each index in `test`.
    """
    if _has_one_group(sampling, test):
        return np.inf
    if not (clusterings := sampling.list_clusterings(test)):
        return _Z_95
    design_effect = max(_compute_design_effect(terms, clusters) for clusters in clusterings)
    few_groups_factor = sampling.adjust_for_group_count(test).inflation / sampling.inflation
    degrees_of_freedom = min(clusters.max() for clusters in clusterings)
    return float(stdtrit(degrees_of_freedom, 0.975) * np.sqrt(design_effect * few_groups_factor))


def _has_one_group(sampling: SamplingDesign, test: np.ndarray) -> bool:
    return sampling.groups is not None and len(np.unique(sampling.groups[test])) == 1


def _compute_design_effect(terms: np.ndarray, clusters: np.ndarray) -> float:
    """Return the factor, at least 1, by which `clusters` raise the variance of the sum of `terms`."""
    row_variance = np.square(terms).sum()
    cluster_variance = sum(np.square(np.bincount(clusters, column)).sum() for column in terms.T)
    return max(1.0, cluster_variance / row_variance) if row_variance else 1.0


def _estimate_rmse_margin(
    dataset: Dataset, train: np.ndarray, test: np.ndarray, sampling: SamplingDesign
) -> float:
    """Return the half-width of the RMSE's confidence interval, as a fraction of the RMSE.

    The estimate assumes i.i.d. normal errors. If `sampling` has clusters, it is at least the half-width
    measured on the residuals of a linear model.
    """
    independent_margin = _Z_95 / np.sqrt(2 * len(test))
    if _has_one_group(sampling, test):  # Another group's errors could span the range of the target.
        return float(np.ptp(dataset.y_true) / dataset.y_true.std())
    if not sampling.list_clusterings(test):
        return independent_margin
    (rmse,), y_true = resolve_metrics("rmse", dataset), dataset.y_true[test]
    predictions = Predictions(test, y_true, predicted=_predict_with_ridge(dataset, train, test))
    if not (score := rmse(predictions)):
        return independent_margin
    low, high = compute_interval(
        rmse, [predictions], sampling.adjust_for_single_split(len(test)).adjust_for_group_count(test)
    )
    return max(independent_margin, (high - low) / (2 * score))


def _predict_with_ridge(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Fit ridge regression on the numeric columns of the `train` rows, and predict the `test` rows.

    The residuals exclude any trend that the features explain, which would overstate their clustering.
    """
    train = train[:: 1 + len(train) // _MAX_FIT_ROWS]
    numeric = dataframes.to_pandas(dataset.features).select_dtypes(["number", "bool"], exclude="timedelta")
    X = (
        numeric.iloc[np.append(train, test), :_MAX_FIT_COLUMNS]
        .astype(float)
        .replace([np.inf, -np.inf], np.nan)
    )
    training_rows = X[: len(train)]
    X = np.nan_to_num(((X - training_rows.mean()) / training_rows.std()).to_numpy(), posinf=0, neginf=0)
    X_train, X_test = np.split(X, [len(train)])
    y, mean = dataset.y_true[train], dataset.y_true[train].mean()
    coefficients = np.linalg.solve(X_train.T @ X_train + np.eye(X.shape[1]), X_train.T @ (y - mean))
    return mean + X_test @ coefficients
