"""The jobs that wide_speed.py times. Each takes a row count, generates its data and returns a callable."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import truefold
import truefold.evaluation.comparison  # to exclude import time from the measurements
import truefold.evaluation.contrast
from truefold.cli import main
from truefold.presets.base import list_preset_names

QUICK = {"checks": False, "n_jobs": 1}


def make_table(rows, columns=20, classes=2):
    """Return Gaussian features (at most ten informative) and a target, continuous if `classes` is 0."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    signal = X[:, :10] @ rng.normal(size=(min(10, columns), max(classes, 1)))
    y = (signal + 2 * rng.gumbel(size=signal.shape)).argmax(axis=1) if classes else signal[:, 0]
    return pd.DataFrame(X).add_prefix("x").assign(y=y if classes else y + rng.normal(size=rows))


def make_regression_table(rows, columns=20):
    return make_table(rows, columns, 0)


def make_wide_table(rows):
    return make_table(rows, 5 * rows)


def make_multiclass_table(rows):
    return make_table(rows, classes=200).astype({"y": str})


def make_grouped_table(rows):
    return make_table(rows).assign(
        subject=np.random.default_rng(1).integers(rows // 5, size=rows).astype(str)
    )


def make_high_cardinality_table(rows):
    return make_table(rows, 5).assign(
        shop=[f"s{n}" for n in np.random.default_rng(1).integers(rows // 4, size=rows)]
    )


def make_categorical_table(rows):
    table = make_table(rows, 40)
    return table.assign(**{name: "v" + (2 * table[name]).round().astype(str) for name in table.columns[:-1]})


def make_text_table(rows):
    table, rng = make_table(rows, 2), np.random.default_rng(1)
    words = (rng.zipf(1.2, (rows, 500)) + table[["y"]].to_numpy() * (rng.random((rows, 500)) < 0.01)) % 50_000
    return table.assign(text=[" ".join(f"w{word}" for word in row) for row in words])


def make_mostly_missing_table(rows):
    table = make_table(rows, 100)
    return table.mask(np.random.default_rng(1).random(table.shape) < 0.9).assign(y=table["y"])


def make_float32_table(rows):
    return make_table(rows).astype("float32")


def make_unscaled_table(rows):
    table = make_table(rows)
    return (table * np.logspace(0, 3, 21) + 50).assign(y=table["y"])


def make_panel(rows):
    days = pd.Timestamp("2000-01-01") + pd.to_timedelta(np.arange(rows) // 200, "D")
    return make_regression_table(rows, 10).assign(day=days, shop=[f"s{row % 200}" for row in range(rows)])


def add_scaler(model):
    return make_pipeline(StandardScaler(), model)


def make_job(table, function, model, **options):
    return lambda rows: partial(function, model, table(rows), "y", **options)


def make_evaluate_job(table, model="linear", **options):
    return make_job(table, truefold.evaluate, model, **QUICK, **options)


def make_compare_job(table, models, **options):
    return make_job(table, truefold.compare, models, **QUICK, **options)


def make_contrast_job(table, model="linear", **options):
    return make_job(table, truefold.contrast, model, **QUICK, **options)


def make_sparse_job(rows):
    rng = np.random.default_rng(0)
    X = sparse.random_array((rows, 100_000), density=3e-4, format="csr", rng=rng)
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=rows) > 0
    return partial(truefold.evaluate, "linear", X, y, **QUICK)


def make_text_job(rows, **options):
    table, model = make_text_table(rows), make_pipeline(TfidfVectorizer(), LogisticRegression())
    grid = {"tfidfvectorizer__min_df": [2, 10], "logisticregression__C": [0.1, 1, 10]}
    return partial(truefold.evaluate, model, table["text"], table["y"], search=grid, **QUICK, **options)


def make_grid_job(candidates):
    grid = {"ridge__alpha": np.logspace(-3, 3, candidates)}
    return partial(
        truefold.evaluate, add_scaler(Ridge()), make_regression_table(2_000), "y", search=grid, **QUICK
    )


def make_split_job(splitter, table=make_table):
    def make(rows):
        made = table(rows)
        return lambda: sum(1 for _ in splitter.split(made, made["y"], made.get("subject")))

    return make


def make_command_job(table, *words):
    def make(rows):
        table(rows).to_csv("table.csv", index=False, float_format="%.5f")
        return partial(main, [*words, "table.csv", "--target", "y", "--jobs", "1"])

    return make


def make_predict_job(rows):
    make_command_job(
        make_high_cardinality_table, "evaluate", "--model", "linear", "--save-model", "model.joblib"
    )(2_000)()
    Path("table.csv").write_text(make_high_cardinality_table(rows).to_csv(index=False, float_format="%.5f"))
    return partial(main, ["predict", "model.joblib", "table.csv", "--out", "out.csv"])


LOGISTIC, STRENGTHS = LogisticRegression(), {"C": np.logspace(-3, 2, 6)}
RIDGES = {f"alpha {alpha}": Ridge(alpha) for alpha in np.logspace(0, 5, 20)}
KAPPA = make_scorer(cohen_kappa_score)
NEIGHBORS = add_scaler(KNeighborsClassifier())
FORWARD, BACKWARD = truefold.ForwardSelection(5), truefold.BackwardSelection(10)

# By name: the job factory and its full size, in rows unless the name specifies another unit.
CASES = {
    **{f"{name}, small": (make_evaluate_job(make_table, name), 500) for name in list_preset_names()},
    "linear": (make_evaluate_job(make_table), 1_000_000),
    "linear, numbers": (make_evaluate_job(make_regression_table), 1_000_000),
    "boosting": (make_evaluate_job(make_table, "boosting"), 1_000_000),
    "forest": (make_evaluate_job(make_table, "forest"), 200_000),
    "knn": (make_evaluate_job(make_table, "knn"), 200_000),
    "svm": (make_evaluate_job(make_table, "svm"), 20_000),
    "svm, numbers": (make_evaluate_job(make_regression_table, "svm"), 10_000),
    "linear, five columns a row": (make_evaluate_job(make_wide_table), 1_000),
    "boosting, five columns a row": (make_evaluate_job(make_wide_table, "boosting"), 1_000),
    "linear, 200 classes": (make_evaluate_job(make_multiclass_table), 50_000),
    "forest, 200 classes": (make_evaluate_job(make_multiclass_table, "forest"), 50_000),
    "linear, five rows a group": (make_evaluate_job(make_grouped_table, groups="subject"), 500_000),
    "linear, four rows a label": (make_evaluate_job(make_high_cardinality_table), 200_000),
    "linear, 40 label columns": (make_evaluate_job(make_categorical_table), 100_000),
    "linear, 500 words a row": (make_evaluate_job(make_text_table), 10_000),
    "boosting, 500 words a row": (make_evaluate_job(make_text_table, "boosting"), 10_000),
    "linear, 90% blank": (make_evaluate_job(make_mostly_missing_table), 100_000),
    "boosting, 90% blank": (make_evaluate_job(make_mostly_missing_table, "boosting"), 100_000),
    "linear, 200 series": (make_evaluate_job(make_panel, time="day"), 1_000_000),
    "linear, sparse": (make_sparse_job, 100_000),
    "logistic, float32": (make_evaluate_job(make_float32_table, LOGISTIC, search=STRENGTHS), 200_000),
    "logistic, unscaled": (make_evaluate_job(make_unscaled_table, LOGISTIC, search=STRENGTHS), 20_000),
    "logistic, unscaled, no shortcuts": (
        make_evaluate_job(make_unscaled_table, LOGISTIC, search=STRENGTHS, shortcuts=False),
        20_000,
    ),
    "TF-IDF search": (make_text_job, 2_000),
    "TF-IDF search, no shortcuts": (partial(make_text_job, shortcuts=False), 2_000),
    "logistic, 100 repeats": (
        make_evaluate_job(make_table, LOGISTIC, search=STRENGTHS, cv=truefold.KFold(5, 100)),
        2_000,
    ),
    "ridge, leave-one-out": (
        make_evaluate_job(make_regression_table, add_scaler(Ridge()), cv="loo"),
        100_000,
    ),
    "linear, leave-one-out": (make_evaluate_job(make_regression_table, cv="loo"), 200),
    "ridge, grid of this size": (make_grid_job, 100_000),
    "all named class metrics": (
        make_evaluate_job(make_table, LOGISTIC, metric=["auc", "ap", "f1", "mcc", "log_loss", "brier"]),
        1_000_000,
    ),
    "AUC of 200 classes": (
        make_evaluate_job(make_multiclass_table, LOGISTIC, metric=["roc_auc_ovr", "f1_macro"]),
        100_000,
    ),
    "a scorer": (make_evaluate_job(make_table, LOGISTIC, metric=KAPPA), 1_000_000),
    "median error": (make_evaluate_job(make_regression_table, Ridge(), metric="medae"), 1_000_000),
    "forward selection, ridge": (
        make_evaluate_job(partial(make_regression_table, columns=200), Ridge(), search=FORWARD),
        50_000,
    ),
    "backward selection, knn": (make_evaluate_job(make_table, NEIGHBORS, search=BACKWARD), 2_000),
    "evolution, logistic": (
        make_evaluate_job(make_table, LOGISTIC, search=truefold.EvolutionarySelection()),
        5_000,
    ),
    "compare presets": (make_compare_job(make_table, None), 5_000),
    "compare 20 ridges": (make_compare_job(make_regression_table, RIDGES), 200_000),
    "compare 6 by AUC, in groups": (
        make_compare_job(
            make_grouped_table, [LogisticRegression(C=C) for C in STRENGTHS["C"]], groups="subject"
        ),
        500_000,
    ),
    "contrast": (make_contrast_job(make_grouped_table, groups="subject"), 200_000),
    "contrast, 200 series": (make_contrast_job(make_panel, time="day"), 200_000),
    "AIC": (make_job(make_table, truefold.information_criteria, LOGISTIC), 1_000_000),
    "AIC, 200 classes": (make_job(make_multiclass_table, truefold.information_criteria, LOGISTIC), 50_000),
    "KFold, five rows a group": (make_split_job(truefold.KFold(10), make_grouped_table), 1_000_000),
    "WalkForward, 100 folds": (make_split_job(truefold.WalkForward(100, time="day"), make_panel), 1_000_000),
    "command evaluate": (make_command_job(make_table, "evaluate", "--model", "linear"), 500_000),
    "command compare": (
        make_command_job(make_table, "compare", "--model", "linear", "--model", "boosting"),
        100_000,
    ),
    "command contrast": (
        make_command_job(make_high_cardinality_table, "contrast", "--model", "linear"),
        100_000,
    ),
    "command predict": (make_predict_job, 1_000_000),
}
