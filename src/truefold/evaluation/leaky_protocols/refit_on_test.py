"""Scale the test set with its own statistics."""

from collections.abc import Iterator
from typing import Any

from sklearn import preprocessing
from sklearn.base import BaseEstimator, TransformerMixin, clone

from truefold.evaluation.contrast import LeakyProtocol, ReferenceEvaluation
from truefold.evaluation.report_data.pipeline_diagram import LeakLocation

ORDER = 2
_SCALERS = (
    preprocessing.MaxAbsScaler, preprocessing.MinMaxScaler, preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer, preprocessing.RobustScaler, preprocessing.StandardScaler,
)  # fmt: skip


class _RefittingScaler(TransformerMixin, BaseEstimator):
    """A wrapper that refits `scaler` on the input of each `transform` call."""

    def __init__(self, scaler: Any) -> None:
        self.scaler = scaler

    def fit(self, X: Any, y: Any = None) -> "_RefittingScaler":
        self.fitted_ = clone(self.scaler).fit(X)
        return self

    def transform(self, X: Any) -> Any:
        return clone(self.scaler).fit_transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return self.fitted_.get_feature_names_out(input_features)


def iter_protocols(reference: ReferenceEvaluation) -> Iterator[LeakyProtocol]:
    """Yield one protocol that refits every scaler, if there is one and the test sets have several rows."""
    scalers = {
        path: transformer.estimator
        for path, transformer in reference.transformers.items()
        if isinstance(transformer.estimator, _SCALERS)
    }
    if scalers and all(len(fold.test) > 1 for fold in reference.plan.splits.outer):
        yield LeakyProtocol(
            "refit-on-test",
            "refitting the scaler on the test set",
            lambda: reference.score_with_replacements(
                list(scalers), lambda scaler: _RefittingScaler(clone(scaler))
            ),
            location=LeakLocation.from_steps(scalers.values()),
        )
