"""A fast tree ensemble that measures the effect of a leakage fix on the score."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mode
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.model_selection import KFold as RowFolds
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from truefold.audits.candidates import LeakageFix
from truefold.audits.context import (
    AuditContext,
    FeatureType,
    TableSample,
    sample_balanced_rows,
    sample_whole_clusters,
)
from truefold.audits.detectors.text import find_predictive_words
from truefold.core.candidates import Candidate
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.folds import Fold
from truefold.core.predictions import Predictions, concatenate_predictions
from truefold.engine.engine import Engine
from truefold.metrics.comparison import ScoredPredictions
from truefold.metrics.intervals import SamplingDesign
from truefold.metrics.registry import resolve_metrics
from truefold.splits.base import Splitter
from truefold.splits.nested import BoundSplitter
from truefold.splits.rules.kfold import KFold
from truefold.splits.rules.walk_forward import WalkForward
from truefold.splits.validation import check_folds

_CODE_LENGTH = 16
_MAX_PERMUTED_CELLS = 100_000
_TARGET_ENCODING_THRESHOLD = 12
_MAX_UNCODED_CLASSES = 200


class OutputCodeForest(ClassifierMixin, BaseEstimator):
    """A forest for very many classes, for which an ordinary forest would store too many values per node.

    The trees are fitted to short random codes of the classes. Each leaf votes for its most frequent class.
    """

    def __init__(self, n_estimators: int, random_state: int | None = None) -> None:
        self.n_estimators, self.random_state = n_estimators, random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> "OutputCodeForest":
        self.classes_, labels = np.unique(y, return_inverse=True)
        codes = np.random.default_rng(0).normal(size=(len(self.classes_), _CODE_LENGTH))
        self.forest_ = ExtraTreesRegressor(
            self.n_estimators, max_features=0.5, random_state=self.random_state
        )
        leaves = self.forest_.fit(X, codes[labels]).apply(X)
        self.votes_ = np.zeros((self.n_estimators, leaves.max() + 1), int)
        for votes, leaf in zip(self.votes_, leaves.T, strict=True):
            pairs = pd.Series(leaf * len(codes) + labels).value_counts().index.to_numpy()
            leaf_ids, mode_indices = np.unique(pairs // len(codes), return_index=True)
            votes[leaf_ids] = pairs[mode_indices] % len(codes)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        votes = self.votes_[np.arange(self.n_estimators), self.forest_.apply(X)]
        return self.classes_[mode(votes, axis=1).mode]


@dataclass(frozen=True)
class SurrogateConfig:
    """The size limits of a surrogate model."""

    max_rows: int
    max_features: int  # with more, features are selected inside each fold
    n_splits: int
    n_estimators: int
    max_bins: int
    max_boosted_classes: int  # boosting fits one tree per class, so more classes use a forest


FULL_CONFIG = SurrogateConfig(
    max_rows=6_000, max_features=60, n_splits=5, n_estimators=40, max_bins=255, max_boosted_classes=4
)
SCREENING_CONFIG = SurrogateConfig(
    max_rows=1_500, max_features=30, n_splits=3, n_estimators=12, max_bins=32, max_boosted_classes=2
)


class SurrogateModel:
    """Scores fixes on one fixed sample of rows, in which the groups or duplicate clusters are complete."""

    def __init__(
        self, context: AuditContext, config: SurrogateConfig, rows: np.ndarray | None = None
    ) -> None:
        self._context, self._config = context, config
        self.rows = _sample_surrogate_rows(context, config.max_rows) if rows is None else rows
        dataset = context.dataset
        name = {0: "r2", 2: "roc_auc"}.get(dataset.n_classes, "accuracy")
        (self.metric,) = resolve_metrics(name, dataset)
        self._score_cache: dict[Any, ScoredPredictions] = {}

    @cached_property
    def _encoded_features(self) -> tuple[np.ndarray, list[Any], np.ndarray]:
        """The feature matrix, the source column of each feature, and a mask of those to target-encode."""
        return _encode_features(self._context.make_sample(self.rows))

    def evaluate_fix(self, fix: LeakageFix, shuffled_like: LeakageFix | None = None) -> ScoredPredictions:
        """Return the cross-validated score with `fix` applied.

        With `shuffled_like`, the folds have the sizes of that fix's walk-forward folds, but random rows.
        """
        row_fix, shuffle = shuffled_like or fix, shuffled_like is not None
        key = (
            frozenset(fix.drop),
            shuffle,
            *map(id, (row_fix.groups, row_fix.time, row_fix.duplicate_ids, row_fix.is_synthetic)),
        )
        if key not in self._score_cache:
            self._score_cache[key] = self._cross_validate(row_fix, fix.drop, shuffle=shuffle)
        return self._score_cache[key]

    def _cross_validate(self, fix: LeakageFix, drop: tuple[Any, ...], *, shuffle: bool) -> ScoredPredictions:
        kept = np.arange(len(self.rows))
        if fix.is_synthetic is not None:
            kept = kept[~fix.is_synthetic[self.rows]]
        full_dataset = replace(fix, is_synthetic=None).apply_to_rows(self._context.dataset)
        dataset, model = self._build_dataset_and_model(full_dataset, kept, drop)
        splitter, folds = self._make_folds(dataset)
        scored = self._predict_folds(dataset, model, _reshuffle_folds(folds, dataset) if shuffle else folds)
        metric = self.metric.to_walk_forward() if splitter.is_walk_forward else self.metric
        if shuffle and not dataset.n_classes:  # both R² scores must use the same target variance
            fold_indices = np.zeros(len(dataset), int)
            for fold_index, fold in enumerate(folds):
                fold_indices[fold.test] = fold_index
            scored = scored._replace(fold=fold_indices[scored.rows])
        sampling = SamplingDesign(
            full_dataset.metadata.clusters, None if shuffle else full_dataset.metadata.time
        )
        return self._score_predictions(metric, scored._replace(rows=self.rows[kept][scored.rows]), sampling)

    def score_holdout(self, drop: tuple[Any, ...], train: np.ndarray, test: np.ndarray) -> ScoredPredictions:
        """Return the score of one split. `train` and `test` are row indices into the dataset."""
        dataset, model = self._build_dataset_and_model(self._context.dataset, np.arange(len(self.rows)), drop)
        fold = Fold.from_indices(
            len(dataset), np.searchsorted(self.rows, train), np.searchsorted(self.rows, test)
        )
        fold = fold.rename("the split")
        check_folds(
            [fold], dataset, required_classes=self.metric.required_classes, metric_name=self.metric.name
        )
        scored = self._predict_folds(dataset, model, [fold])
        return self._score_predictions(
            self.metric, scored._replace(rows=self.rows[scored.rows]), SamplingDesign(inflation=1)
        )

    def score_two_versions(self, drop: tuple[Any, ...]) -> tuple[ScoredPredictions, ScoredPredictions]:
        """Train on the first half of the rows, and return the scores on each half.

        The second half must hold another version of the same records, in the same order.
        """
        dataset, model = self._build_dataset_and_model(self._context.dataset, np.arange(len(self.rows)), drop)
        half = len(dataset) // 2
        _, folds = self._make_folds(dataset.take(np.arange(half)))
        folds = [
            Fold.from_indices(2 * half, fold.train, np.append(fold.test, fold.test + half)) for fold in folds
        ]
        scored = self._predict_folds(dataset, model, folds)
        first, second = (
            self._score_predictions(
                self.metric,
                predictions._replace(rows=predictions.rows % half),
                SamplingDesign(dataset.metadata.groups),
            )
            for predictions in (scored.take(scored.rows < half), scored.take(scored.rows >= half))
        )
        return first, second

    def compute_permutation_importance(self, drop: tuple[Any, ...], names: list[Any]) -> np.ndarray:
        """Return the mean change in a fitted model's predictions when each column of `names` is permuted."""
        dataset, model = self._build_dataset_and_model(self._context.dataset, np.arange(len(self.rows)), drop)
        fitted, _ = self._make_engine(dataset, model).fit_on_all_rows(Candidate())
        rng = np.random.default_rng(self._context.seed)
        row_count = np.clip(_MAX_PERMUTED_CELLS // dataset.features.shape[1], 20, 300)
        X = rng.permutation(dataset.features)[:row_count]
        source_columns = [column for column in self._encoded_features[1] if column not in drop]
        X_permuted = rng.permutation(X)
        permuted_inputs = [
            np.where([column == name for column in source_columns], X_permuted, X) for name in names
        ]
        predictions = getattr(fitted, "predict_proba", fitted.predict)(np.vstack([X, *permuted_inputs]))
        differences = (predictions := predictions.reshape(len(names) + 1, -1))[1:] - predictions[0]
        return (
            differences != 0 if dataset.n_classes > _MAX_UNCODED_CLASSES else np.square(differences)
        ).mean(axis=1)

    def _score_predictions(
        self, metric: Any, scored: Predictions, sampling: SamplingDesign
    ) -> ScoredPredictions:
        with np.errstate(invalid="ignore", divide="ignore"):
            score = metric(scored)
        if not np.isfinite(score):
            raise InputError("no test fold contains both classes")
        return ScoredPredictions(score, metric, [scored], sampling)

    def _build_dataset_and_model(
        self, full_dataset: Dataset, kept: np.ndarray, drop: tuple[Any, ...]
    ) -> tuple[Dataset, Any]:
        """Return the encoded dataset of `self.rows[kept]` without the columns `drop`, and a pipeline."""
        values, source_columns, is_categorical = self._encoded_features
        used = np.flatnonzero([column not in drop for column in source_columns])
        X = values[np.ix_(kept, used)] if len(used) else np.zeros((len(kept), 1))
        dataset = replace(
            full_dataset, features=np.empty((len(full_dataset), 0)), target=full_dataset.y_true
        ).take(self.rows[kept])
        classes = np.arange(full_dataset.n_classes) if full_dataset.n_classes else None
        dataset = replace(dataset, features=X, classes=classes, weights=None, score_weights=None)
        return dataset, _build_pipeline(dataset, np.flatnonzero(is_categorical[used]), self._config)

    def _make_folds(self, dataset: Dataset) -> tuple[BoundSplitter, list[Fold]]:
        """Return the splitter with the largest valid number of folds, and those folds."""

        def make_validated_folds(splitter: Splitter) -> tuple[BoundSplitter, list[Fold]]:
            folds = [fold.rename("a fold") for fold in splitter.make_folds(dataset.metadata)]
            check_folds(
                folds,
                replace(dataset, classes=self._context.dataset.classes),
                required_classes=(),
                metric_name="",
            )
            return BoundSplitter(splitter, dataset.metadata), folds

        seed = self._context.seed
        if dataset.metadata.time is None:
            splitters: list[Splitter] = [KFold(n, seed=seed) for n in range(self._config.n_splits, 1, -1)]
        else:  # the test period starts late, so that the first fold has enough training rows
            splitters = [WalkForward(n, test_share=0.6, seed=seed) for n in (3, 2, 1)]
        for splitter in splitters[:-1]:
            with suppress(InputError):
                return make_validated_folds(splitter)
        return make_validated_folds(splitters[-1])

    def _make_engine(self, dataset: Dataset, model: Any) -> Engine:
        # This metric is defined on every fold. `self.metric` is computed later, on the pooled predictions.
        metrics = resolve_metrics("accuracy" if dataset.n_classes else "mse", dataset)
        # The target encoder's internal folds may ignore groups and time: they use only training rows.
        unconstrained_splitter = BoundSplitter(
            KFold(), replace(dataset.metadata, groups=None, time=None, families=None)
        )
        return Engine(dataset, model, metrics, splitter=unconstrained_splitter, seed=self._context.seed)

    def _predict_folds(self, dataset: Dataset, model: Any, folds: list[Fold]) -> Predictions:
        results = self._make_engine(dataset, model).score_folds(folds, keep_predictions=True)
        return concatenate_predictions(
            [result.predictions for result in results if result.predictions is not None]
        )


def _sample_surrogate_rows(context: AuditContext, size: int) -> np.ndarray:
    """Return about `size` row indices, sampling entire groups or duplicate clusters unless they are large."""
    dataset, metadata = context.dataset, context.metadata
    cluster_ids = metadata.groups if metadata.groups is not None else metadata.families
    if len(dataset) <= size or cluster_ids is None or np.bincount(cluster_ids).mean() > size / 60:
        return sample_balanced_rows(dataset, np.arange(len(dataset)), size, context.seed)
    return sample_whole_clusters(np.arange(len(dataset)), cluster_ids, size, context.seed)


def _encode_features(sample: TableSample) -> tuple[np.ndarray, list[Any], np.ndarray]:
    """Impute missing values below each column's minimum, and replace text by word indicators."""
    non_text_indices = np.flatnonzero(sample.types != FeatureType.TEXT)
    values = sample.values[:, non_text_indices]
    source_columns = [sample.names[column_index] for column_index in non_text_indices]
    cardinalities = np.nan_to_num(np.fmax.reduce(values, axis=0)) + 1
    is_categorical = (
        (sample.types[non_text_indices] == FeatureType.CATEGORICAL)
        & (cardinalities > _TARGET_ENCODING_THRESHOLD)
        & (cardinalities < 0.6 * len(values))
    )
    minimums = np.nan_to_num(np.fmin.reduce(values, axis=0))
    blocks = [np.where(np.isnan(values), minimums - 1 - np.abs(minimums), values)]
    for column_index in np.flatnonzero(sample.types == FeatureType.TEXT).tolist():
        words, indicators = find_predictive_words(sample, column_index)
        blocks.append(indicators)
        source_columns += [sample.names[column_index]] * len(words)
    return (
        np.hstack(blocks),
        source_columns,
        np.append(is_categorical, np.zeros(len(source_columns) - len(is_categorical), bool)),
    )


def _build_pipeline(dataset: Dataset, categorical_indices: np.ndarray, config: SurrogateConfig) -> Any:
    steps = []
    has_many_classes = dataset.n_classes > config.max_boosted_classes
    if len(categorical_indices) and not has_many_classes:
        target_type = {0: "continuous", 2: "binary"}.get(dataset.n_classes, "multiclass")
        encoder = TargetEncoder(target_type=target_type, cv=RowFolds(4, shuffle=True, random_state=0))
        steps.append(ColumnTransformer([("labels", encoder, categorical_indices)], remainder="passthrough"))
    if dataset.features.shape[1] > config.max_features:
        steps.append(SelectKBest(f_classif if dataset.n_classes else f_regression, k=config.max_features))
    if has_many_classes:
        n_estimators = config.n_estimators // 2 + 5
        is_coded = dataset.n_classes > _MAX_UNCODED_CLASSES
        return make_pipeline(
            *steps,
            OutputCodeForest(n_estimators)
            if is_coded
            else ExtraTreesClassifier(n_estimators, max_features=0.5),
        )
    booster_class = HistGradientBoostingClassifier if dataset.n_classes else HistGradientBoostingRegressor
    model = booster_class(
        max_iter=config.n_estimators,
        learning_rate=min(0.35, 6 / config.n_estimators),
        max_leaf_nodes=config.n_estimators // 2 + 4,
        min_samples_leaf=int(np.clip(len(dataset) // 40, 3, 10)),
        max_bins=config.max_bins,
        l2_regularization=1,
        early_stopping=False,
    )
    return make_pipeline(*steps, model)


def _reshuffle_folds(folds: list[Fold], dataset: Dataset) -> list[Fold]:
    """Return shuffled folds with the same union of test rows and the same training sizes as `folds`."""
    rng, metadata = np.random.default_rng(0), dataset.metadata
    cluster_ids = next(
        (ids for ids in (metadata.groups, metadata.families) if ids is not None), np.arange(len(dataset))
    )
    test_rows = np.concatenate([fold.test for fold in folds])
    random_ranks = rng.permutation(cluster_ids.max() + 1)[cluster_ids]
    shuffled_folds = []
    for fold, test in zip(
        folds, np.array_split(test_rows[np.argsort(random_ranks[test_rows])], len(folds)), strict=True
    ):
        available_rows = rng.permutation(np.flatnonzero(~np.isin(cluster_ids, cluster_ids[test])))
        shuffled_folds.append(
            Fold.from_indices(len(dataset), np.sort(available_rows[: fold.n_train]), np.sort(test))
        )
    return shuffled_folds
