"""Small programs as input for the checker, which never runs them."""

import json
import re

PRELUDE = """\
import matplotlib.pyplot as plt, numpy as np, pandas as pd
from imblearn.over_sampling import SMOTE
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, mean_squared_error, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
df = pd.read_csv("rows.csv")
X, y = df.drop(columns="label"), df["label"]
"""
SCALE = "X = StandardScaler().fit_transform(X)"
SPLIT = "X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)"
FIT = "model = LogisticRegression().fit(X_train, y_train)"
SCORE = "print(accuracy_score(y_test, model.predict(X_test)))"
FORECAST = "a, b, c, d = train_test_split(X, y, shuffle=False)\nprint(Ridge().fit(a, c).score(b, d))"
LEAKY = f"{PRELUDE}{SCALE}\n{SPLIT}\n{FIT}\n{SCORE}\n"
CLEAN = LEAKY.replace(SCALE, "X = np.log(X)")
LEAK_LINE = LEAKY.split("\n").index(SCALE) + 1
_SHORTHAND = {"SPLIT": SPLIT, "FIT_AND_SCORE": f"{FIT}\n{SCORE}", "FORECAST": FORECAST}


def make_program(body):
    return PRELUDE + re.sub("|".join(_SHORTHAND), lambda match: _SHORTHAND[match[0]], body)


def make_notebook(*sources, language="python"):
    """Return notebook JSON as Jupyter saves it, with a Markdown cell before the code cells `sources`."""
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["# Study"]}] + [
        {"cell_type": "code", "metadata": {}, "outputs": [], "source": source.splitlines(keepends=True)}
        for source in sources
    ]
    metadata = {"kernelspec": {"language": language, "name": language}}
    return json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}, indent=1)
