"""Run small programs under a trace."""

import linecache

import numpy as np

import truefold

PRELUDE = """\
import numpy as np, pandas as pd
from imblearn.over_sampling import SMOTE, RandomOverSampler
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split
from sklearn.naive_bayes import GaussianNB as Bayes
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.tree import DecisionTreeClassifier as Tree
from sklearn.utils import resample
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(40, 10, (120, 4)), columns=["age", "pay", "rent", "debt"])
y = (X.age + rng.normal(0, 10, 120) > 46).astype(int).rename("label")
"""
SHORTHAND = {
    "SPLIT": "a, b, c, d = train_test_split(X, y, random_state=0)",
    "SCORE": "print(Bayes().fit(a, c).score(b, d))",
    "FORECAST": "a, b, c, d = train_test_split(X, y, shuffle=False); print(Ridge().fit(a, c).score(b, d))",
}


def make_program(body):
    for placeholder, code in SHORTHAND.items():
        body = body.replace(placeholder, code)
    return PRELUDE + body


def run_program(body, **namespace):
    source = make_program(body)
    file = f"program{hash(source)}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    np.random.seed(0)
    exec(compile(source, file, "exec"), namespace)
    return namespace


def trace_program(body, **namespace):
    with truefold.trace(replay=False) as tracing:
        run_program(body, **namespace)
    assert not [skipped for skipped in tracing.unfollowed if "Internal error" in skipped.reason]
    return tracing


def get_finding_codes(tracing):
    return {finding.code for finding in tracing.findings}
