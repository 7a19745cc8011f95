"""The pipeline steps of truefold that a fitted model can contain.

Saved models refer to these by name, so the names and their behaviour are a stored format.
"""

import warnings
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
    clone,
)
from sklearn.model_selection import KFold, check_cv
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from truefold.core import dataframes

# The default `na_values` of pandas.read_csv, apart from the empty string.
PANDAS_NA_LABELS = (
    "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>", "N/A",
    "NA", "NULL", "NaN", "None", "n/a", "nan", "null",
)  # fmt: skip


def to_pandas(X: dataframes.Features) -> pd.DataFrame:
    """Convert a Polars or Arrow table, or an array of mixed values, to a DataFrame."""
    return dataframes.to_pandas(X)


def date_parts(values: pd.Series, spelling: str | None = None) -> np.ndarray:
    """Return the days since 1970, and the sines and cosines of the phase in the year, week and day.

    `spelling` is the `pd.to_datetime` format of text `values`.
    """
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    dates = pd.to_datetime(values, format=spelling, utc=True)
    days = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(float) / 86_400
    angles = 2 * np.pi * np.column_stack([days / 365.2425 % 1, days // 1 % 7 / 7, days % 1])
    return np.column_stack([days, np.sin(angles), np.cos(angles)])


class HoldConstant(TransformerMixin, BaseEstimator):
    """Replaces `columns` with a constant, so that later steps learn nothing from them.

    Dropping them would break a pipeline that selects columns by name, and shift one that selects by index.
    A DataFrame passed to `transform` may lack them.
    """

    def __init__(self, columns: tuple[Any, ...] = ()) -> None:
        self.columns = columns

    def fit(self, X: dataframes.Features, y: Any = None) -> "HoldConstant":
        if sparse.issparse(X):
            self.kept_ = np.isin(np.arange(X.shape[1]), self.columns, invert=True)
            return self
        table = dataframes.to_pandas(X)
        self.names_ = list(table.columns)
        # An observed value preserves the column's dtype, and is valid input for later steps.
        self.cells_ = {name: table[name].iloc[[table[name].notna().argmax()]] for name in self.columns}
        return self

    def transform(self, X: dataframes.Features) -> dataframes.Features:
        if sparse.issparse(X):
            return (X @ sparse.diags(self.kept_.astype(X.dtype), dtype=X.dtype)).tocsr()
        zero_indices = np.zeros(dataframes.count_rows(X), int)
        if isinstance(X, pd.DataFrame):
            X = X.copy()
            for name, cell in sorted(self.cells_.items(), key=lambda item: self.names_.index(item[0])):
                if name not in X:
                    X.insert(min(self.names_.index(name), X.shape[1]), name, 0)
                X[name] = cell.iloc[zero_indices].set_axis(X.index)
            return X
        values = {name: cell.tolist()[0] for name, cell in self.cells_.items()}
        if dataframes.is_table(X):
            table = nw.from_native(X)
            constant_columns = [
                nw.lit(value, table.schema[name]).alias(name) for name, value in values.items()
            ]
            return table.with_columns(constant_columns).to_native()
        X = np.array(X, object if isinstance(X, list | pd.Series) else None)
        X.reshape(len(X), -1)[:, list(values)] = list(values.values())
        return X


class KeepColumns(TransformerMixin, BaseEstimator):
    """Selects `columns`: by name from a table, and by index from any other container."""

    def __init__(self, columns: tuple[Any, ...] = ()) -> None:
        self.columns = columns

    def fit(self, X: dataframes.Features, y: Any = None) -> "KeepColumns":
        names = dataframes.get_column_names(X)
        self.positions_ = [names.index(name) for name in self.columns]
        return self

    def transform(self, X: dataframes.Features) -> dataframes.Features:
        if isinstance(X, pd.DataFrame):
            return X[list(self.columns)]
        if dataframes.is_table(X):
            return nw.from_native(X).select(self.columns).to_native()
        return X.tocsr()[:, self.positions_] if sparse.issparse(X) else np.take(X, self.positions_, axis=1)


class NumberedLabels(ClassifierMixin, BaseEstimator):
    """Encodes arbitrary labels as 0, 1, 2... for a classifier that requires those."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: dataframes.Features, y: Any, **params: Any) -> "NumberedLabels":
        self.classes_, y_encoded = np.unique(y, return_inverse=True)
        if "eval_set" in params:
            params["eval_set"] = [(x, np.searchsorted(self.classes_, y)) for x, y in params["eval_set"]]
        if "eval_y" in params:
            params["eval_y"] = np.searchsorted(self.classes_, params["eval_y"])
        self.estimator_ = clone(self.estimator).fit(X, y_encoded, **params)
        return self

    def predict(self, X: dataframes.Features) -> np.ndarray:
        return self.classes_[np.asarray(self.estimator_.predict(X), int)]

    @available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), "predict_proba"))
    def predict_proba(self, X: dataframes.Features) -> np.ndarray:
        return self.estimator_.predict_proba(X)

    @available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), "decision_function"))
    def decision_function(self, X: dataframes.Features) -> np.ndarray:
        return self.estimator_.decision_function(X)


class MissingLabelCheck(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Warns if missing values may be labels, such as "NA", that pandas.read_csv parsed as missing.

    The check runs only after a fit on at least `min_rows` rows. This disables it in cross-validation, where
    the training and test rows were parsed in the same way.
    """

    def __init__(self, min_rows: int = 0) -> None:
        self.min_rows = min_rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False  # the output never depends on the training rows
        return tags

    def fit(self, X: pd.DataFrame | pd.Series, y: Any = None) -> "MissingLabelCheck":
        validate_data(self, X, skip_check_array=True)
        columns = pd.DataFrame(X).items() if len(X) >= self.min_rows else ()
        self.labels_ = [sorted(set(values[values.isin(PANDAS_NA_LABELS)])) for _, values in columns]
        return self

    def transform(self, X: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
        for (name, values), labels in zip(
            pd.DataFrame(X).items(), getattr(self, "labels_", ()), strict=False
        ):
            if labels and values.hasnans and not values.isin(PANDAS_NA_LABELS).any():
                warnings.warn(
                    f"Column {name!r} has missing values, which are predicted as empty cells. In training it "
                    f"had the labels {labels}, which pandas.read_csv also reads as missing. To keep them, "
                    "pass keep_default_na=False, na_values=[''] to read_csv.",
                    stacklevel=2,
                )
        return X


class WeightedTargetEncoder(TransformerMixin, BaseEstimator):
    """Encodes each category by its weighted mean target minus the overall mean, or 0 if unseen.

    `fit_transform` encodes each fold of `cv` from the other folds. Centering on their own mean keeps a
    trend between blocks of time out of the encoding. `smooth` is the weight of the overall mean, in
    rows of average weight. A column gives one output for each class, or `max_outputs` random
    projections of them if there are more classes than that.
    """

    def __init__(
        self,
        is_classification: bool = False,
        smooth: float = 0.5,
        max_outputs: int = 64,
        cv: Any = 5,
        random_state: int | None = None,
    ) -> None:
        self.is_classification = is_classification
        self.smooth = smooth
        self.max_outputs = max_outputs
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "WeightedTargetEncoder":
        self._fit_encodings(X, y, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
        codes, targets, weights = self._fit_encodings(X, y, sample_weight)
        encoded = np.zeros((len(targets), len(codes), targets.shape[1]))
        cv = self.cv
        if isinstance(cv, int):
            cv = KFold(min(cv, len(targets)), shuffle=True, random_state=self.random_state)
        for train, test in check_cv(cv).split(targets):
            train_weights = weights * np.bincount(train, minlength=len(weights))
            for index, column in enumerate(codes):
                encoded[test, index] = self._compute_encoding(column, targets, train_weights)[column[test]]
        return encoded.reshape(len(targets), -1)

    def transform(self, X: Any) -> np.ndarray:
        columns = zip(pd.DataFrame(X).items(), self.categories_, self.encodings_, strict=True)
        return np.hstack(
            [encoding[categories.get_indexer(values)] for (_, values), categories, encoding in columns]
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        names = range(len(self.encodings_)) if input_features is None else input_features
        outputs = range(self.encodings_[0].shape[1])
        return np.array([f"{name}_{output}" for name in names for output in outputs], object)

    def _fit_encodings(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """Return the category codes of each column, the target matrix and weights with mean 1."""
        targets = self._encode_classes(y) if self.is_classification else np.asarray(y, float).reshape(-1, 1)
        weights = np.ones(len(targets)) if sample_weight is None else np.asarray(sample_weight, float)
        weights = weights / weights.mean()
        factorized = [pd.factorize(values, use_na_sentinel=False) for _, values in pd.DataFrame(X).items()]
        codes, self.categories_ = zip(*factorized, strict=True)
        self.encodings_ = [self._compute_encoding(column, targets, weights) for column in codes]
        return codes, targets, weights

    def _encode_classes(self, y: Any) -> np.ndarray:
        # Numbered by first occurrence, so that renaming a class changes nothing.
        indices, classes = pd.factorize(np.ravel(y))
        if len(classes) > self.max_outputs:
            rng = np.random.default_rng(self.random_state)
            return rng.normal(size=(len(classes), self.max_outputs))[indices]
        return np.eye(len(classes))[indices, int(len(classes) == 2) :]

    def _compute_encoding(self, codes: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the encoding matrix: a row for each category, and a final row of zeros for unseen ones."""
        shape = codes.max() + 2, len(codes)
        membership = sparse.csr_array((weights, (codes, np.arange(len(codes)))), shape=shape)
        totals, sums = membership.sum(axis=1)[:, None], membership @ targets
        return (sums - totals * sums.sum(axis=0) / (totals.sum() or 1)) / (totals + self.smooth)


class WeightedTargetScaler(RegressorMixin, BaseEstimator):
    """Fits `regressor` to a target standardized by its weighted mean and variance."""

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(self, X: dataframes.Features, y: Any, sample_weight: Any = None) -> "WeightedTargetScaler":
        y = np.asarray(y, float)
        self.mean_ = np.average(y, weights=sample_weight)
        self.scale_ = np.sqrt(np.average((y - self.mean_) ** 2, weights=sample_weight)) or 1.0
        scaled = (y - self.mean_) / self.scale_
        self.regressor_ = clone(self.regressor).fit(X, scaled, sample_weight=sample_weight)
        return self

    def predict(self, X: dataframes.Features) -> np.ndarray:
        return self.regressor_.predict(X) * self.scale_ + self.mean_


class _WeightedNeighbors(BaseEstimator):
    """Averages the targets of the `n_neighbors` nearest rows by their sample weights."""

    def __init__(self, n_neighbors: int = 5) -> None:
        self.n_neighbors = n_neighbors

    def _fit_neighbors(self, X: dataframes.Features, sample_weight: Any) -> None:
        weights = (
            np.ones(dataframes.count_rows(X)) if sample_weight is None else np.asarray(sample_weight, float)
        )
        self.weights_ = np.maximum(weights, np.finfo(float).tiny)  # no neighborhood sums to 0
        self.neighbors_ = NearestNeighbors(n_neighbors=self.n_neighbors).fit(X)

    def _compute_votes(self, X: dataframes.Features) -> sparse.csr_array:
        """Return the weight of each training row for each row of `X`. Each row sums to 1."""
        return normalize(self.neighbors_.kneighbors_graph(X) @ sparse.diags_array(self.weights_), "l1")


class WeightedNeighborsRegressor(RegressorMixin, _WeightedNeighbors):
    """A k-nearest-neighbors regressor that supports `sample_weight`."""

    def fit(self, X: dataframes.Features, y: Any, sample_weight: Any = None) -> "WeightedNeighborsRegressor":
        self._fit_neighbors(X, sample_weight)
        self.targets_ = np.asarray(y, float)
        return self

    def predict(self, X: dataframes.Features) -> np.ndarray:
        return self._compute_votes(X) @ self.targets_


class WeightedNeighborsClassifier(ClassifierMixin, _WeightedNeighbors):
    """A k-nearest-neighbors classifier that supports `sample_weight`."""

    def fit(self, X: dataframes.Features, y: Any, sample_weight: Any = None) -> "WeightedNeighborsClassifier":
        self._fit_neighbors(X, sample_weight)
        self.classes_, indices = np.unique(y, return_inverse=True)
        self.targets_ = sparse.eye_array(len(self.classes_), format="csr")[indices]
        return self

    def predict_proba(self, X: dataframes.Features) -> np.ndarray:
        return (self._compute_votes(X) @ self.targets_).toarray().clip(max=1)

    def predict(self, X: dataframes.Features) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
