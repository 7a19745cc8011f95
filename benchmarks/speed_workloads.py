"""The searches that speed.py times, and the fastest other way to run each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble, linear_model
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier


@dataclass
class Workload:
    model: Any
    grid: dict
    table: Callable[[int], tuple]
    rows: int
    floor: float
    metric: str = "accuracy"
    leave_one_out: bool = False
    # Factories of estimators with built-in cross-validation, by name. Each takes the inner splitter.
    specialists: dict[str, Callable[[Any], Any]] = field(default_factory=dict)


class Unknown(ClassifierMixin, BaseEstimator):
    """A custom decision tree wrapper to which no fast path applies."""

    def __init__(self, depth=3, leaf=1):
        self.depth = depth
        self.leaf = leaf

    def fit(self, X, y):
        self.tree_ = DecisionTreeClassifier(max_depth=self.depth, min_samples_leaf=self.leaf, random_state=0)
        self.classes_ = self.tree_.fit(X, y).classes_
        return self

    def predict(self, X):
        return self.tree_.predict(X)


def select_first_best(scores):
    """Return the index of the first best mean test score, with ties at relative tolerance 1e-12."""
    means = scores["mean_test_score"]
    return int(np.argmax(np.isclose(means, means.max(), rtol=1e-12, atol=0)))


def make_classification_data(rows):
    return datasets.make_classification(rows, 20, n_informative=8, flip_y=0.05, random_state=0)


def make_regression_factory(columns):
    return lambda rows: datasets.make_regression(rows, columns, n_informative=20, noise=100, random_state=0)


def make_mixed_table(rows):
    rng = np.random.default_rng(0)
    X, y = datasets.make_classification(rows, 14, n_informative=8, flip_y=0.05, random_state=0)
    table = pd.DataFrame(np.where(rng.random((rows, 10)) < 0.05, np.nan, X[:, :10])).add_prefix("number")
    for number, levels in enumerate((3, 6, 10, 20)):
        table[f"label{number}"] = pd.qcut(X[:, 10 + number], levels, labels=False).astype(str)
    return table, y


def add_scaler(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


def add_encoder(model):
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), [f"number{index}" for index in range(10)]),
        (OneHotEncoder(handle_unknown="ignore"), [f"label{index}" for index in range(4)]),
    )
    return Pipeline([("prepare", prepare), ("model", model)])


RIDGE_ALPHAS, LASSO_ALPHAS, STRENGTHS = (
    np.logspace(-2, 4, 30),
    np.logspace(-2, 1.5, 30),
    np.logspace(-3, 2, 10),
)
KS = range(1, 40, 2)
WORKLOADS = {
    "knn": Workload(
        add_scaler(KNeighborsClassifier()), {"model__n_neighbors": KS}, make_classification_data, 4_000, 15
    ),
    "ridge": Workload(
        add_scaler(linear_model.Ridge()),
        {"model__alpha": RIDGE_ALPHAS},
        make_regression_factory(100),
        20_000,
        100,
        "neg_mean_squared_error",
        specialists={"RidgeCV": lambda cv: add_scaler(linear_model.RidgeCV(RIDGE_ALPHAS))},
    ),
    "lasso": Workload(
        add_scaler(linear_model.Lasso()),
        {"model__alpha": LASSO_ALPHAS},
        make_regression_factory(110),
        9_000,
        100,
        "neg_mean_squared_error",
        specialists={"LassoCV": lambda cv: add_scaler(linear_model.LassoCV(alphas=LASSO_ALPHAS, cv=cv))},
    ),
    "forest": Workload(
        ensemble.RandomForestClassifier(random_state=0),
        {"n_estimators": [25, 50, 100], "max_features": ["sqrt", 0.5]},
        make_classification_data,
        600,
        3,
    ),
    "boosting": Workload(
        ensemble.HistGradientBoostingClassifier(random_state=0),
        {"max_iter": [20, 40, 60, 80, 100]},
        make_classification_data,
        3_000,
        4.5,
    ),
    "svc": Workload(
        add_scaler(SVC()),
        {"model__C": [0.1, 1, 10, 100], "model__gamma": [0.01, 0.03, 0.1]},
        make_classification_data,
        1_500,
        3,
    ),
    "logistic": Workload(
        add_encoder(linear_model.LogisticRegression(max_iter=1_000)),
        {"model__C": STRENGTHS},
        make_mixed_table,
        10_000,
        5,
        specialists={
            "LogisticRegressionCV": lambda cv: add_encoder(
                linear_model.LogisticRegressionCV(Cs=STRENGTHS, cv=cv, max_iter=1_000, scoring="accuracy")
            )
        },
    ),
    "loo": Workload(
        add_scaler(linear_model.Ridge()),
        {},
        make_regression_factory(30),
        2_000,
        50,
        "neg_mean_squared_error",
        leave_one_out=True,
    ),
    "unknown": Workload(
        Unknown(), {"depth": [2, 4, 8, 16], "leaf": [1, 5, 25]}, make_classification_data, 3_000, 1.3
    ),
    "no-search": Workload(Unknown(depth=8), {}, make_classification_data, 3_000, 1),
}
