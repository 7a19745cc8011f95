"""Minimal estimators that fit in microseconds, for simulations with thousands of evaluations."""

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


def _add_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def _make_penalty(alpha, design):
    return np.diag([1e-6] + [alpha] * (design.shape[1] - 1))


class Ridge(RegressorMixin, BaseEstimator):
    def __init__(self, alpha=1e-3):
        self.alpha = alpha

    def fit(self, X, y, sample_weight=None):
        design = _add_intercept(X)
        weighted = design.T if sample_weight is None else design.T * sample_weight
        self.coef_ = np.linalg.solve(weighted @ design + _make_penalty(self.alpha, design), weighted @ y)
        return self

    def predict(self, X):
        return self.coef_[0] + X @ self.coef_[1:]


class Logistic(ClassifierMixin, BaseEstimator):
    """L2-penalized logistic regression fitted by Newton's method, on `column` or on all columns if None."""

    def __init__(self, alpha=1.0, column=None):
        self.alpha, self.column = alpha, column

    def _select_columns(self, X):
        return X if self.column is None else X[:, [self.column]]

    def fit(self, X, y, sample_weight=None):
        design, weights = (
            _add_intercept(self._select_columns(X)),
            1 if sample_weight is None else sample_weight,
        )
        penalty, self.coef_, self.classes_ = (
            _make_penalty(self.alpha, design),
            np.zeros(design.shape[1]),
            np.arange(2),
        )
        for _ in range(20):
            p = expit(design @ self.coef_)
            curvature = (design.T * (weights * p * (1 - p))) @ design + penalty
            step = np.linalg.solve(curvature, design.T @ (weights * (y - p)) - penalty @ self.coef_)
            self.coef_ += step
            if np.abs(step).max() < 0.02:
                break
        return self

    def predict_proba(self, X):
        p = expit(self.coef_[0] + self._select_columns(X) @ self.coef_[1:])
        return np.column_stack([1 - p, p])

    def predict(self, X):
        return (self.coef_[0] + self._select_columns(X) @ self.coef_[1:] > 0).astype(int)


class NearestNeighbors(ClassifierMixin, BaseEstimator):
    """A k-nearest neighbors classifier with additive smoothing of 0.5 per class."""

    def __init__(self, k=5):
        self.k = k

    def fit(self, X, y):
        self.X_, self.y_, self.classes_ = X.astype(np.float32), y.astype(np.float32), np.arange(2)
        return self

    def predict_proba(self, X):
        distances = np.square(self.X_).sum(axis=1) - 2 * X.astype(np.float32) @ self.X_.T
        near = distances <= np.partition(distances, self.k - 1)[:, [self.k - 1]]
        p = ((near @ self.y_).astype(float) + 0.5) / (near.sum(axis=1) + 1)
        return np.column_stack([1 - p, p])

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)
