"""Generated source code rebuilds an equivalent estimator or splitter."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_imblearn_pipeline
from lightgbm import LGBMClassifier
from scipy import stats
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.datasets import load_iris
from sklearn.ensemble import VotingClassifier
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupShuffleSplit,
    LeaveOneOut,
    PredefinedSplit,
    RandomizedSearchCV,
    RepeatedStratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from truefold.tracing.replay.source_printer import SourcePrinter, SourceUnavailableError

X, y = load_iris(return_X_y=True, as_frame=True)
LOSS = make_scorer(log_loss, greater_is_better=False, response_method="predict_proba", labels=[0, 1, 2])
COLUMNS = [("it's", StandardScaler(), make_column_selector("petal")), ('"x"\n', "passthrough", slice(0, 1))]
MODELS = [
    make_pipeline(SelectKBest(chi2, k=np.int64(2)), FunctionTransformer(np.log1p), GaussianNB()),
    make_pipeline(FunctionTransformer(lambda X: X**2), GaussianNB(priors=np.array([0.5, 0.25, 0.25]))),
    Pipeline([("columns", ColumnTransformer(COLUMNS)), ("model", LogisticRegression(C=np.inf, tol=0.1))]),
    make_imblearn_pipeline(SMOTE(sampling_strategy={0: 70}, random_state=0), GaussianNB()),
    VotingClassifier([("a", GaussianNB()), ("b", DecisionTreeClassifier(random_state=1))], voting="soft"),
    MLPClassifier((3,), tol=1, random_state=0),
    GaussianProcessClassifier(2 * RBF(3), optimizer=None),
    GridSearchCV(GaussianNB(), {"var_smoothing": np.logspace(-3, 0, 4)}, scoring=LOSS, cv=3),
    RandomizedSearchCV(GaussianNB(), {"var_smoothing": stats.uniform(0, scale=2)}, n_iter=2, random_state=0),
    XGBClassifier(n_estimators=3, max_depth=2),
    LGBMClassifier(n_estimators=3, verbose=-1),
]
SPLITTERS = [
    RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=4),
    GroupShuffleSplit(2, test_size=0.3, random_state=0),
    TimeSeriesSplit(3, gap=2),
    PredefinedSplit(np.arange(150) % 3),
    LeaveOneOut(),
]


def rebuild_from_source(value):
    printer, namespace = SourcePrinter(), {}
    source = printer.format_value(value, "value = ")
    assert not any("._" in line for line in printer.format_imports())
    exec("\n".join([*printer.format_imports(), source]), namespace)
    return namespace["value"]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_estimator_source_round_trip_preserves_predictions(model):
    assert np.array_equal(
        rebuild_from_source(model).fit(X, y).predict_proba(X), model.fit(X, y).predict_proba(X)
    )


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize("splitter", SPLITTERS, ids=lambda splitter: type(splitter).__name__)
def test_splitter_source_round_trip_preserves_splits(splitter):
    actual, expected = (
        [test.tolist() for _, test in cv.split(X, y, np.arange(150) % 9)]
        for cv in (rebuild_from_source(splitter), splitter)
    )
    assert actual == expected


def test_closure_raises_source_unavailable_error():
    power = 2
    with pytest.raises(SourceUnavailableError):
        SourcePrinter().format_value(FunctionTransformer(lambda X: X**power))
