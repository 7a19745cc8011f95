"""Each leaky program is replayed, and compared with a leakage-free reference written in scikit-learn."""

import random
import runpy
from textwrap import dedent

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import truefold
from truefold.cli import main

PRELUDE = """
import numpy as np, pandas as pd
from scipy import sparse, stats
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampler_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.compose import *
from sklearn.datasets import make_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import *
from sklearn.feature_selection import *
from sklearn.impute import *
from sklearn.linear_model import *
from sklearn.metrics import *
from sklearn.model_selection import (
    GridSearchCV, GroupKFold, KFold, RandomizedSearchCV, StratifiedKFold, TimeSeriesSplit,
    cross_val_predict, cross_val_score, cross_validate, train_test_split,
)
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import *
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import *
from sklearn.utils import resample, shuffle

rng = np.random.default_rng(0)
X, y = make_classification(160, 30, weights=[0.7], flip_y=0.2, random_state=0)
X = X * rng.uniform(0.5, 5, 30)
groups = np.arange(160) // 8
knn, linear = KNeighborsClassifier(3), LogisticRegression()

def split(*arrays, **options):
    return train_test_split(*arrays, random_state=1, **options)

def score_holdout(model, metric=accuracy_score, **options):
    a, b, c, d = split(X, y, **options)
    return metric(d, model.fit(a, c).predict(b))

def score_folds(model, **options):
    return cross_val_score(model, X, y, **options).mean()
"""
FRAME = """
X = pd.DataFrame(X[:, :5], columns=list("abcde"), index=rng.permutation(160) + 7)
X.loc[rng.random(160) < 0.3, "a"] = np.nan
y = pd.Series(y, X.index, name="label")
"""
TEXT = """
X = [" ".join(f"w{word}" for word in rng.integers(300, size=12)) for _ in y]
"""
REGRESSION_DATA = "X, y = make_regression(160, 60, noise=150, random_state=0)"
SCORED = "\na, b, c, d = split(Z, y)\nbefore = knn.fit(a, c).score(b, d)"
SELECTED = "Z = SelectKBest(k=4).fit_transform(X, y)\n"
PREDICTED = SELECTED + "a, b, c, d = split(Z, y)\ny_pred = knn.fit(a, c).predict(b)\n"
SELECTING = "make_pipeline(SelectKBest(k=4), linear)"
GRID = "{'n_neighbors': [1, 3, 9]}"
INNER_GRID = "{'kneighborsclassifier__n_neighbors': [1, 3, 9]}"

# The data, the leaky program, and the leakage-free reference score.
CASES = {
    "a scaler": (
        "",
        "Z = StandardScaler().fit_transform(X)" + SCORED,
        "score_holdout(make_pipeline(StandardScaler(), knn))",
    ),
    "a scaling function": (
        "", "Z = minmax_scale(X)" + SCORED, "score_holdout(make_pipeline(MinMaxScaler(), knn))"
    ),
    "a manual score": (
        "",
        SELECTED + "a, b, c, d = split(Z, y)\nbefore = (linear.fit(a, c).predict(b) == d).mean()",
        f"score_holdout({SELECTING})",
    ),
    "the folds' predictions, scored manually": (
        "",
        SELECTED + "y_pred = cross_val_predict(linear, Z, y, cv=2)\nbefore = np.mean(y_pred == y)",
        f"accuracy_score(y, cross_val_predict({SELECTING}, X, y, cv=2))",
    ),
    "a manual RMSE": (
        REGRESSION_DATA,
        "a, b, c, d = split(scale(X), y)\nbefore = np.sqrt(np.mean((d - Ridge().fit(a, c).predict(b)) ** 2))",
        "score_holdout(make_pipeline(StandardScaler(), Ridge()), root_mean_squared_error)",
    ),
    "a chain": (
        "",
        "Z = "
        "SelectKBest(k=2).fit_transform(PCA(9).fit_transform(RobustScaler().fit(X).transform(X)), "
        "y)" + SCORED,
        "score_holdout(make_pipeline(RobustScaler(), PCA(9), SelectKBest(k=2), knn))",
    ),
    "a stateless step, in the chain": (
        "",
        SELECTED + "Z = PolynomialFeatures().fit_transform(Z)" + SCORED,
        "score_holdout(make_pipeline(SelectKBest(k=4), PolynomialFeatures(), knn))",
    ),
    "a pipeline fitted first": (
        "",
        "Z = make_pipeline(StandardScaler(), SelectKBest(k=4)).fit_transform(X, y)" + SCORED,
        "score_holdout(make_pipeline(StandardScaler(), SelectKBest(k=4), knn))",
    ),
    "a leakage-free step after a leaky one": (
        "",
        SELECTED + "a, b, c, d = split(Z, y)\ns = StandardScaler()\nknn.fit(s.fit_transform(a), c)\n"
        "before = knn.score(s.transform(b), d)",
        "score_holdout(make_pipeline(SelectKBest(k=4), StandardScaler(), knn))",
    ),
    "a fit on the parent, after the split": (
        "",
        "a, b, c, d = split(X, y)\ns = SelectKBest(k=4).fit(X, y)\n"
        "before = linear.fit(s.transform(a), c).score(s.transform(b), d)",
        f"score_holdout({SELECTING})",
    ),
    "a mask": (
        "",
        "Z = X[:, SelectKBest(k=4).fit(X, y).get_support()]" + SCORED,
        "score_holdout(make_pipeline(SelectKBest(k=4), knn))",
    ),
    "the first components": (
        "", "Z = PCA().fit_transform(X)[:, :3]" + SCORED, "score_holdout(make_pipeline(PCA(3), knn))"
    ),
    "rows with identical outputs": (
        "X = (X > 0).astype(int)",
        "Z = SelectKBest(chi2, k=2).fit_transform(X, y)" + SCORED,
        "score_holdout(make_pipeline(SelectKBest(chi2, k=2), knn))",
    ),
    "some columns of an array": (
        "",
        "Z = X.copy()\nZ[:, 1:9] = StandardScaler().fit_transform(Z[:, 1:9])" + SCORED,
        "score_holdout(make_pipeline(make_column_transformer((StandardScaler(), slice(1, 9)), "
        "remainder='passthrough'), knn))",
    ),
    "some columns of a frame": (
        FRAME,
        "Z = X.copy()\nZ[['a']] = SimpleImputer().fit_transform(Z[['a']])\n"
        "Z[['a', 'c']] = MinMaxScaler().fit_transform(Z[['a', 'c']])" + SCORED,
        "score_holdout(make_pipeline(make_column_transformer((make_pipeline(SimpleImputer(), "
        "MinMaxScaler()), ['a', 'c']), "
        "remainder='passthrough'), knn))",
    ),
    "a model that names columns": (
        FRAME,
        "Z = pd.DataFrame(KNNImputer().fit_transform(X), columns=X.columns)\n"
        "knn = make_pipeline(make_column_transformer((StandardScaler(), ['a', 'e'])), knn)" + SCORED,
        "score_holdout(make_pipeline(KNNImputer(), make_column_transformer((StandardScaler(), [0, 4])), "
        "knn))",
    ),
    "text": (
        TEXT,
        "Z = SelectKBest(chi2, k=30).fit_transform(TfidfVectorizer().fit_transform(X), y)\n"
        "before = cross_val_score(MultinomialNB(), Z, y, scoring='roc_auc').mean()",
        "score_folds(make_pipeline(TfidfVectorizer(), SelectKBest(chi2, k=30), MultinomialNB()), "
        "scoring='roc_auc')",
    ),
    "text made dense": (
        TEXT,
        "Z = CountVectorizer(max_features=40).fit_transform(X).toarray()\nknn = GaussianNB()" + SCORED,
        "score_holdout(make_pipeline(CountVectorizer(max_features=40), "
        "FunctionTransformer(lambda X: X.toarray()), "
        "GaussianNB()))",
    ),
    "text beside numbers": (
        "numbers = X[:, 0]" + TEXT + "X = pd.DataFrame({'text': X, 'size': numbers})",
        "Z = sparse.hstack([TfidfVectorizer().fit_transform(X['text']), "
        "StandardScaler().fit_transform(X[['size']])])\n"
        "before = cross_val_score(linear, Z.tocsr(), y, scoring='neg_log_loss').mean()",
        "score_folds(make_pipeline(make_column_transformer((TfidfVectorizer(), 'text'), "
        "(StandardScaler(), ['size'])), "
        "linear), scoring='neg_log_loss')",
    ),
    "slices": (
        "X_train, X_test, y_train, y_test = X[:100], X[100:], y[:100], y[100:]",
        SELECTED + "before = linear.fit(Z[:100], y[:100]).score(Z[100:], y[100:])",
        f"{SELECTING}.fit(X_train, y_train).score(X_test, y_test)",
    ),
    "three partitions": (
        "a, X_test, c, y_test = split(X, y)\nX_train, _, y_train, _ = split(a, c)",
        SELECTED + "a, b, c, d = split(Z, y)\na, _, c, _ = split(a, c)\n"
        "before = linear.fit(a, c).score(b, d)",
        f"{SELECTING}.fit(X_train, y_train).score(X_test, y_test)",
    ),
    "a loop over folds": (
        "cv = StratifiedKFold(4, shuffle=True, random_state=2)",
        SELECTED + "scores = []\nfor a, b in cv.split(Z, y):\n"
        "    scores.append(roc_auc_score(y[b], linear.fit(Z[a], y[a]).predict_proba(Z[b])[:, 1]))\n"
        "before = np.mean(scores)",
        f"score_folds({SELECTING}, cv=cv, scoring='roc_auc')",
    ),
    "a loop that walks forward": (
        "",
        SELECTED + "cv = TimeSeriesSplit(3).split(Z)\n"
        "before = np.mean([linear.fit(Z[a], y[a]).score(Z[b], y[b]) for a, b in cv])",
        f"score_folds({SELECTING}, cv=TimeSeriesSplit(3))",
    ),
    "groups, and several metrics": (
        "",
        SELECTED + "scores = cross_validate(linear, Z, y, groups=groups, cv=GroupKFold(4), "
        "scoring=['f1', 'recall'])\n"
        "before = scores['test_f1'].mean()",
        f"score_folds({SELECTING}, cv=GroupKFold(4), groups=groups, scoring='f1')",
    ),
    "pooled predictions": (
        "",
        SELECTED + "before = log_loss(y, cross_val_predict(linear, Z, y, method='predict_proba'))",
        f"log_loss(y, cross_val_predict({SELECTING}, X, y, method='predict_proba'))",
    ),
    "a metric with options, and named classes": (
        "y = np.array(['no', 'yes'])[y]",
        SELECTED + "a, b, c, d = split(Z, y)\n"
        "before = f1_score(d, linear.fit(a, c).predict(b), pos_label='yes')",
        f"score_holdout({SELECTING}, lambda *pair: f1_score(*pair, pos_label='yes'))",
    ),
    "predictions first": (
        REGRESSION_DATA,
        "Z = SelectKBest(f_regression, k=9).fit_transform(X, y)\na, b, c, d = split(Z, y)\n"
        "before = r2_score(Ridge().fit(a, c).predict(b), d)",
        "score_holdout(make_pipeline(SelectKBest(f_regression, k=9), Ridge()), lambda a, b: r2_score(b, a))",
    ),
    "a threshold": (
        "X_train, X_test, y_train, y_test = split(X, y)",
        SELECTED + "a, b, c, d = split(Z, y)\n"
        "before = f1_score(d, linear.fit(a, c).predict_proba(b)[:, 1] > 0.3)",
        f"f1_score(y_test, {SELECTING}.fit(X_train, y_train).predict_proba(X_test)[:, 1] > 0.3)",
    ),
    "a report": (
        "",
        SELECTED + "a, b, c, d = split(Z, y)\n"
        "before = classification_report(d, linear.fit(a, c).predict(b), output_dict=True)['accuracy']",
        f"score_holdout({SELECTING})",
    ),
    "oversampling": (
        "",
        "Z, t = SMOTE(random_state=3).fit_resample(X, y)\n"
        "a, b, c, d = split(Z, t, stratify=t, test_size=0.4)\n"
        "before = f1_score(d, knn.fit(a, c).predict(b))",
        "score_holdout(make_sampler_pipeline(SMOTE(random_state=3), knn), f1_score, stratify=y, "
        "test_size=0.4)",
    ),
    "steps around oversampling": (
        "",
        SELECTED + "Z, y = RandomOverSampler(random_state=3).fit_resample(Z, y)\nZ = scale(Z)" + SCORED,
        "score_holdout(make_sampler_pipeline(SelectKBest(k=4), RandomOverSampler(random_state=3), "
        "StandardScaler(), knn))",
    ),
    "leakage-free oversampling after a leak": (
        "",
        SELECTED + "a, b, c, d = split(Z, y)\n"
        "before = knn.fit(*SMOTE(random_state=3).fit_resample(a, c)).score(b, d)",
        "score_holdout(make_sampler_pipeline(SelectKBest(k=4), SMOTE(random_state=3), knn))",
    ),
    "oversampling, then folds": (
        "",
        "before = cross_val_score(knn, *SMOTE(random_state=3).fit_resample(X, y), cv=4, "
        "scoring='recall').mean()",
        "score_folds(make_sampler_pipeline(SMOTE(random_state=3), knn), cv=4, scoring='recall')",
    ),
    "oversampling, then a loop": (
        "cv = KFold(3, shuffle=True, random_state=0)",
        "Z, t = SMOTE(random_state=3).fit_resample(X, y)\n"
        "before = np.mean([knn.fit(Z[a], t[a]).score(Z[b], t[b]) for a, b in cv.split(Z)])",
        "score_folds(make_sampler_pipeline(SMOTE(random_state=3), knn), cv=cv)",
    ),
    "oversampling, then three partitions": (
        "X_train, b, y_train, d = split(X, y)\n_, X_test, _, y_test = split(b, d, test_size=0.5)",
        "a, b, c, d = split(*SMOTE(random_state=3).fit_resample(X, y))\n"
        "_, b, _, d = split(b, d, test_size=0.5)\n"
        "before = knn.fit(a, c).score(b, d)",
        "make_sampler_pipeline(SMOTE(random_state=3), knn).fit(X_train, y_train).score(X_test, y_test)",
    ),
    "oversampling, a split, then folds": (
        "full_data = X, y\nX, _, y, _ = split(X, y)",
        "a, b, c, d = split(*SMOTE(random_state=3).fit_resample(*full_data))\n"
        "before = cross_val_score(knn, a, c).mean()",
        "score_folds(make_sampler_pipeline(SMOTE(random_state=3), knn))",
    ),
    "two samplers": (
        "over, under = SMOTE(sampling_strategy=0.8, random_state=3), RandomUnderSampler(random_state=3)",
        "Z, y = under.fit_resample(*over.fit_resample(X, y))" + SCORED,
        "score_holdout(make_sampler_pipeline(over, under, knn))",
    ),
    "oversampling, then a shuffle": (
        "",
        "Z, y = shuffle(*SMOTE(random_state=3).fit_resample(X, y), random_state=0)" + SCORED,
        "score_holdout(make_sampler_pipeline(SMOTE(random_state=3), knn))",
    ),
    "oversampling, and a fit on all rows": (
        "",
        "Z, y = SMOTE(random_state=3).fit_resample(X, y)\na, b, c, d = split(Z, y)\n"
        "before = knn.fit(Z, y).score(b, d)",
        "score_holdout(make_sampler_pipeline(SMOTE(random_state=3), knn))",
    ),
    "leakage-free undersampling after a leak": (
        "under = RandomUnderSampler(random_state=3)",
        SELECTED + "a, b, c, d = split(Z, y)\nbefore = knn.fit(*under.fit_resample(a, c)).score(b, d)",
        "score_holdout(make_sampler_pipeline(SelectKBest(k=4), under, knn))",
    ),
    "one column at a time": (
        FRAME + "X = X.drop(columns='a')",
        "Z = X.copy()\nfor name in Z:\n"
        "    Z[name] = MinMaxScaler().fit_transform(Z[name].to_numpy()[:, None])" + SCORED,
        "score_holdout(make_pipeline(MinMaxScaler(), knn))",
    ),
    "missing values filled by pandas, then dummies": (
        FRAME + "X['kind'] = rng.choice(['p', 'p', 'q', 'r', None], 160)\n"
        "X['kind'] = X['kind'].fillna(np.nan)",
        "Z = X.copy()\nZ['a'] = Z['a'].fillna(Z['a'].median())\n"
        "Z['kind'] = Z['kind'].fillna(Z['kind'].mode()[0])\n"
        "Z = StandardScaler().fit_transform(pd.get_dummies(Z))" + SCORED,
        "score_holdout(make_pipeline(make_column_transformer((SimpleImputer(strategy='median'), "
        "list('abcde')), "
        "(make_pipeline(SimpleImputer(strategy='most_frequent'), OneHotEncoder()), ['kind'])), "
        "StandardScaler(), knn))",
    ),
    "a target encoder": (
        "X = pd.DataFrame({'town': rng.integers(50, size=160).astype(str), 'size': X[:, 0]})\n"
        "encoder = TargetEncoder(cv=KFold(4))",
        "Z = X.copy()\nZ[['town']] = encoder.fit(X[['town']], y).transform(X[['town']])" + SCORED,
        "score_holdout(make_pipeline(make_column_transformer((encoder, ['town']), "
        "remainder='passthrough'), knn))",
    ),
    "unused steps": (
        "",
        "PCA(2).fit_transform(StandardScaler().fit_transform(X))\nSelectKBest(k=3).fit_transform(X, y)\n"
        "Z = MinMaxScaler().fit_transform(X)" + SCORED,
        "score_holdout(make_pipeline(MinMaxScaler(), knn))",
    ),
    "the root of the squared error": (
        REGRESSION_DATA,
        "a, b, c, d = split(PCA(9).fit_transform(X), y)\n"
        "before = np.sqrt(mean_squared_error(d, Ridge().fit(a, c).predict(b)))",
        "score_holdout(make_pipeline(PCA(9), Ridge()), root_mean_squared_error)",
    ),
    "the best of a loop": (
        "",
        "scores = [cross_val_score(KNeighborsClassifier(k), X, y, cv=3).mean() for k in (1, 3, 9)]\n"
        "before = max(scores)",
        f"score_folds(GridSearchCV(knn, {GRID}, cv=3), cv=3)",
    ),
    "best parameters with one more parameter": (
        "",
        f"best = GridSearchCV(knn, {GRID}, cv=3).fit(X, y).best_params_\n"
        "knn = KNeighborsClassifier(p=1, **best)\n"
        "Z = X" + SCORED,
        f"score_holdout(GridSearchCV(KNeighborsClassifier(p=1), {GRID}, cv=3))",
    ),
    "a second fit on the test set": (
        "",
        "a, b, c, d = split(X, y)\np = PCA(5)\n"
        "before = knn.fit(p.fit_transform(a), c).score(p.fit_transform(b), d)",
        "score_holdout(make_pipeline(PCA(5), knn))",
    ),
    "a model fitted on all rows": (
        "",
        "a, b, c, d = split(X, y)\nbefore = knn.fit(X, y).score(b, d)",
        "score_holdout(knn)",
    ),
    "a model fitted on the test set": (
        "",
        SELECTED + "a, b, c, d = split(Z, y)\nlinear.fit(a, c)\n"
        "before = linear.fit(Z[:150], y[:150]).score(b, d)",
        f"score_holdout({SELECTING})",
    ),
    "a tuning score": (
        "",
        f"before = GridSearchCV(knn, {GRID}, cv=3, scoring='f1').fit(X, y).best_score_",
        f"score_folds(GridSearchCV(knn, {GRID}, cv=3, scoring='f1'), cv=3, scoring='f1')",
    ),
    "a tuning score after a selector": (
        "",
        SELECTED + f"before = GridSearchCV(knn, {GRID}, cv=3).fit(Z, y).best_score_",
        f"score_folds(GridSearchCV(make_pipeline(SelectKBest(k=4), knn), {INNER_GRID}, cv=3), cv=3)",
    ),
    "a tuning score by groups": (
        "search = RandomizedSearchCV(linear, {'C': stats.loguniform(1e-4, 1)}, n_iter=3, cv=GroupKFold(3), "
        "random_state=0)",
        "before = search.fit(X, y, groups=groups).best_score_",
        "score_folds(search, cv=GroupKFold(3), groups=groups, params={'groups': groups})",
    ),
    "a search on all rows, then a test": (
        "",
        f"knn = GridSearchCV(knn, {GRID}, cv=3).fit(X, y).best_estimator_\nZ = X" + SCORED,
        f"score_holdout(GridSearchCV(knn, {GRID}, cv=3))",
    ),
}  # fmt: skip


def run_program(*sources):
    namespace = {}
    exec("\n".join([PRELUDE, *sources]), namespace)
    return namespace


def trace_program(tmp_path, *sources):
    path = tmp_path / "program.py"
    path.write_text("\n".join([PRELUDE, *map(dedent, sources)]))
    with truefold.trace() as trace:
        namespace = runpy.run_path(str(path))
    return trace.findings, namespace


@pytest.mark.parametrize(("data", "leaky", "reference"), CASES.values(), ids=CASES)
def test_corrected_score_and_generated_code_match_the_reference(tmp_path, data, leaky, reference):
    findings, namespace = trace_program(tmp_path, data, leaky)
    expected = run_program(data, f"after = {reference}")["after"]
    assert findings
    for finding in findings:
        assert finding.impact, finding.message
        assert finding.impact.before == pytest.approx(namespace["before"])
        assert finding.impact.after == pytest.approx(expected)
    input_names = ("X", "y", "groups", "X_train", "X_test", "y_train", "y_test")
    script_namespace = {name: value for name, value in run_program(data).items() if name in input_names}
    exec(findings[0].pipeline, script_namespace)
    assert script_namespace["score"] == pytest.approx(expected)


STEPS = ["StandardScaler()", "MinMaxScaler()", "PCA(4)", "SelectKBest(k=4)", "KNNImputer()", "Normalizer()"]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(STEPS), max_size=3), st.integers(0, 3), st.booleans())
def test_corrected_score_of_transformer_chain_matches_pipeline(
    tmp_path_factory, steps, scaler_index, as_frame
):
    steps.insert(scaler_index, "RobustScaler()")
    lines = [f"Z = {'pd.DataFrame' * as_frame}({step}.fit_transform(Z, y))" for step in steps]
    findings, _ = trace_program(tmp_path_factory.mktemp("chain"), "Z = X", *lines, SCORED)
    expected = run_program(f"after = score_holdout(make_pipeline({', '.join(steps)}, knn))")["after"]
    assert {finding.impact.after for finding in findings} == {expected}


def test_report_shows_the_original_and_corrected_scores(tmp_path, capsys):
    noise = (
        "X, y = rng.normal(size=(100, 2000)), np.arange(100) % 2\nZ = SelectKBest(k=20).fit_transform(X, y)"
    )
    (finding,), _ = trace_program(tmp_path, noise, "print(cross_val_score(linear, Z, y).mean())")
    before, after = finding.impact.before, finding.impact.after
    assert before > 0.8 > 0.65 > after
    assert finding.impact.metric == "accuracy"
    assert main(["trace", str(tmp_path / "program.py")]) == 1
    output = capsys.readouterr().out
    assert (
        f"Line {finding.trail[-1].line} gave accuracy {before:.3f}; the leakage-free score is {after:.3f}"
        in output
    )
    assert finding.pipeline in output


def test_impact_uses_best_score_if_search_is_also_scored_on_test_set(tmp_path):
    split_source = "X, b, y, d = split(X, y)"
    findings, namespace = trace_program(
        tmp_path,
        split_source,
        f"s = SelectKBest(k=4).fit(X, y)\nsearch = GridSearchCV(knn, {GRID}).fit(s.transform(X), y)",
        "search.score(s.transform(b), d)",
    )
    reference = run_program(
        split_source, f"search = GridSearchCV(make_pipeline(SelectKBest(k=4), knn), {INNER_GRID}).fit(X, y)"
    )
    assert [(finding.impact.before, finding.impact.after) for finding in findings] == [
        (namespace["search"].best_score_, pytest.approx(reference["search"].best_score_))
    ]


def test_unseeded_split_reuses_the_recorded_indices(tmp_path):
    leaky = "a, b, c, d, i, j = train_test_split(Z, y, np.arange(160))\nlinear.fit(a, c).score(b, d)"
    (finding,), namespace = trace_program(tmp_path, SELECTED, leaky)
    X, y, train, test = (namespace[name] for name in "Xyij")
    assert finding.impact.after == run_program(f"model = {SELECTING}")["model"].fit(X[train], y[train]).score(
        X[test], y[test]
    )
    assert "no fixed seed" in finding.pipeline


@pytest.mark.parametrize(
    ("leaky", "reason"),
    [
        (SELECTED + "Z = StandardScaler().fit_transform(np.tanh(Z))" + SCORED, "modified manually"),
        (PREDICTED + "d = 1 - d\nbefore = (y_pred == d).mean()", "computed manually"),
        (PREDICTED + "y_pred[:5] = 1\nbefore = (y_pred == d).mean()", "computed manually"),
        (PREDICTED + "before = (y_pred == d)[:9].mean()", "computed manually"),
        (SELECTED + "Z = np.column_stack([Z, Z[:, 0] * Z[:, 1]])" + SCORED, "modified manually"),
        ("Z = StandardScaler().fit_transform(X)\nZ[:, 0] = Z[:, 0] ** 2" + SCORED, "modified manually"),
        (FRAME + "Z = scale(X.fillna(X.groupby(y).transform('mean')))" + SCORED, "mean"),
        (FRAME + "Z = KNNImputer().fit_transform(X.assign(label=y))[:, :5]" + SCORED, "the target is among"),
        ("Z = SelectKBest(f_regression, k=4).fit_transform(X, y + X[:, 0])" + SCORED, "different target"),
        ("Z = scale(X)\nZ = np.c_[Z, linear.fit(Z, y).predict_proba(Z)[:, 1]]" + SCORED, "predictions"),
        (
            "t = pd.DataFrame(X).assign(y=y, g=groups)\nt['g'] = t['g'].map(t.groupby('g')['y'].mean())\n"
            "Z = scale(t.drop(columns='y'))" + SCORED,
            "mean",
        ),
        (
            "a, b, c, d = split(scale(X), y)\nknn.fit(a, c).set_params(n_neighbors=99).score(b, d)",
            "different score",
        ),
        ("Z, y = resample(X, y, n_samples=300, random_state=0)" + SCORED, "resample"),
        (
            SELECTED + "a, b, c, d = split(Z, y)\nm = GaussianNB().partial_fit(a, c, [0, 1])\nm.score(b, d)",
            "fitted incrementally",
        ),
        (
            SELECTED + "for a, b in KFold(110).split(Z):\n    GaussianNB().fit(Z[a], y[a]).score(Z[b], y[b])",
            "every fold",
        ),
        (
            SELECTED + "a, b, c, d = split(Z, y)\nlinear.fit(a, c, sample_weight=c + 1).score(b, d)",
            "sample_weight",
        ),
        ("X = rng.normal(size=(160, 200))\nZ = PCA(150).fit_transform(X)" + SCORED, "PCA"),
    ],
)
def test_impact_is_none_if_step_cannot_be_replayed(tmp_path, leaky, reason):
    findings, _ = trace_program(tmp_path, leaky)
    assert findings
    for finding in findings:
        assert finding.impact is None
        assert finding.pipeline is None
        assert reason in finding.message.partition("Not replayed: ")[2]


def test_replay_timeout_reports_generated_code_without_impact(tmp_path, monkeypatch):
    monkeypatch.setattr("truefold.tracing.replay.runner.TIMEOUT_SECONDS", 0)
    (finding,), _ = trace_program(tmp_path, SELECTED + SCORED)
    assert finding.impact is None
    assert "it would take" in finding.message
    assert "SelectKBest(k=4)" in finding.pipeline


COUNTED = """
import warnings
class Counted(RandomForestClassifier):
    fits = []
    def fit(self, X, y):
        self.fits.append(np.random.random())
        print("fitting")
        return super().fit(X, y)
np.random.seed(0)
Z = PCA(3).fit_transform(StandardScaler().fit_transform(X))
Z = SelectKBest(k=2).fit_transform(Z, y)
knn = Counted(3)
"""


def test_score_shared_by_findings_is_replayed_once_without_side_effects(tmp_path, capsys):
    untraced = run_program(COUNTED + SCORED)
    next_random, state, output = np.random.random(), random.getstate(), capsys.readouterr()
    findings, namespace = trace_program(tmp_path, COUNTED + SCORED)
    assert len(findings) > 1
    assert len({finding.impact for finding in findings} - {None}) == 1
    assert len(namespace["Counted"].fits) == 3  # The program, the verification and the replay.
    assert (np.random.random(), random.getstate(), capsys.readouterr()) == (next_random, state, output)
    assert np.array_equal(
        namespace["knn"].predict_proba(namespace["b"]), untraced["knn"].predict_proba(untraced["b"])
    )
    assert namespace["knn"].random_state is None
