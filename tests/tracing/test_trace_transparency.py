"""A traced program gets the same results, output and warnings, and the libraries are restored."""

import inspect
import pickle
import random
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from traced_programs import get_finding_codes, run_program, trace_program

import truefold

SIDE_EFFECT_PROGRAM = """
import pickle, random
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score
X["lag"] = X.pay.shift().fillna(X.pay.mean())
X, y = SMOTE().fit_resample(scale(X), y)
a, b, c, d = train_test_split(X, y)
model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1)).fit(a, c)
print(model.score(b, d), precision_score(d, d * 0), hasattr(model, "transform"), random.random())
print(cross_val_score(Tree(), X, y, cv=KFold(2, shuffle=True)), np.random.rand())
saved = pickle.dumps((model, model.predict, accuracy_score))
"""


def capture_side_effects(capsys, replay=None):
    random.seed(0)
    with warnings.catch_warnings(record=True) as warning_records:
        warnings.simplefilter("always")
        if replay is None:
            namespace = run_program(SIDE_EFFECT_PROGRAM)
        else:
            with truefold.trace(replay=replay) as tracing:
                namespace = run_program(SIDE_EFFECT_PROGRAM)
            assert tracing.findings
    assert b"truefold" not in namespace["saved"]
    warning_details = [
        (record.category, str(record.message), record.filename, record.lineno) for record in warning_records
    ]
    predictions = pickle.loads(namespace["saved"])[1](namespace["b"]).tolist()
    return capsys.readouterr(), warning_details, predictions, np.random.rand(), random.random()


@pytest.mark.parametrize("replay", [False, True])
def test_results_output_warnings_and_random_state_are_unchanged(capsys, replay):
    untraced = capture_side_effects(capsys)
    assert untraced[1] and capture_side_effects(capsys, replay) == untraced


def get_library_state():
    classes = (
        BaseEstimator,
        GaussianNB,
        Pipeline,
        StandardScaler,
        KFold,
        GridSearchCV,
        pd.DataFrame,
        pd.Series,
    )
    functions = train_test_split, metrics.accuracy_score
    attribute_ids = [
        {name: id(value) for name, value in vars(base).items()} for cls in classes for base in cls.__mro__
    ]
    return attribute_ids, [(function.__code__, dict(vars(function))) for function in functions]


def test_patched_libraries_are_restored_after_exception():
    run_program("SPLIT\nSCORE")
    before = get_library_state()
    with pytest.raises(ZeroDivisionError), truefold.trace(replay=False) as tracing:
        assert get_library_state() != before
        run_program("X = scale(X)\nSPLIT\nSCORE\n1 / 0")
    assert get_library_state() == before
    assert get_finding_codes(tracing) == {"fit-before-split"}


def test_previously_imported_functions_are_traced_with_unchanged_signatures():
    X, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2
    signatures = inspect.signature(train_test_split), inspect.signature(GaussianNB().fit)
    with truefold.trace(replay=False) as tracing:
        a, b, c, d = train_test_split(StandardScaler().fit_transform(X), y)
        metrics.accuracy_score(d, GaussianNB().fit(a, c).predict(b))
        assert (inspect.signature(train_test_split), inspect.signature(GaussianNB().fit)) == signatures
    assert get_finding_codes(tracing) == {"fit-before-split"}


def test_library_error_propagates():
    with pytest.raises(ValueError, match="inconsistent numbers"):
        trace_program("Bayes().fit(X, y[:5])")


def test_nested_traces_report_separately():
    with truefold.trace(replay=False) as outer:
        inner = trace_program("X = scale(X)\nSPLIT\nSCORE")
        run_program("SPLIT\na, c = X, y\nSCORE")
    assert (get_finding_codes(inner), get_finding_codes(outer)) == (
        {"fit-before-split"},
        {"train-test-overlap"},
    )
