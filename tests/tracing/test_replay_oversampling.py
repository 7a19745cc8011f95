"""Manual oversampling is replayed, and compared with a reference that oversamples only the training set."""

import sys

import pytest
from test_replay import run_program, trace_program

import truefold

DATA = """
X = pd.DataFrame(X[:, :4], columns=list("abcd"), index=rng.permutation(160))
y = pd.Series(y, X.index, name="y")

def score_reference(model, a, b, c, d, ratio=1, keep=False):
    t = pd.DataFrame(a).assign(y=c.to_numpy())
    minority, majority = t[t.y == 1], t[t.y == 0]
    sample_count = round(ratio * len(majority)) - keep * len(minority)
    sampled = minority.sample(sample_count, replace=True, random_state=3)
    t = pd.concat([t if keep else majority, sampled])
    return roc_auc_score(d, model.fit(t.drop(columns="y"), t.y).predict_proba(b)[:, 1])

def score_reference_folds(model, **options):
    pairs = StratifiedKFold(2).split(X, y)
    return np.mean(
        [score_reference(model, X.iloc[a], X.iloc[b], y.iloc[a], y.iloc[b], **options) for a, b in pairs]
    )
"""
TABLE = "t = X.assign(y=y)\n"
OVERSAMPLE = (
    "u = pd.concat([resample(t[t.y == 1], n_samples=(t.y == 0).sum(), random_state=3), t[t.y == 0]])\n"
)
SHUFFLE = "u = u.sample(frac=1, random_state=0).reset_index(drop=True)\n"
COLUMNS = "Z, w = u.drop(columns='y'), u.y\n"
SCORE = """a, b, c, d = train_test_split(Z, w, random_state=1)
before = roc_auc_score(d, knn.fit(a, c).predict_proba(b)[:, 1])"""

# The data, the leaky program, and the leakage-free reference score.
CASES = {
    "shuffled and scaled": (
        "",
        TABLE + OVERSAMPLE + SHUFFLE + COLUMNS + "Z = scale(Z)\n" + SCORE,
        "score_reference(make_pipeline(StandardScaler(), knn), *split(X, y))",
    ),
    "a selector first": (
        "",
        "t = pd.DataFrame(SelectKBest(k=2).fit_transform(X, y), X.index).assign(y=y)\n"
        + OVERSAMPLE + COLUMNS + SCORE,
        "(lambda a, b, c, d, s: score_reference(knn, s.fit_transform(a, c), s.transform(b), c, d))"
        "(*split(X, y), SelectKBest(k=2))",
    ),
    "dummies for rows that were not sampled": (
        "t = X.assign(kind=rng.choice(list('pqr'), 160), y=y)\nX = pd.get_dummies(t.drop(columns='y'))",
        OVERSAMPLE + "u = pd.get_dummies(u)\n" + COLUMNS + SCORE,
        "score_reference(knn, *split(X, y))",
    ),
    "added to the originals, then folds": (
        "",
        TABLE + "extra = t[t.y == 1].sample(40, replace=True, random_state=3)\n"
        "u = pd.concat([t, extra], ignore_index=True)\n" + COLUMNS
        + "before = cross_val_score(knn, Z, w, cv=2, scoring='roc_auc').mean()",
        "score_reference_folds(knn, ratio=(y.sum() + 40) / (y == 0).sum(), keep=True)",
    ),
    "a search on arrays": (
        "knn = GridSearchCV(knn, {'n_neighbors': [9]}, cv=2)",
        "A, B = X.values, y.values\n"
        "u, v = resample(A[B == 1], B[B == 1], n_samples=(B == 0).sum(), random_state=3)\n"
        "Z, w = np.vstack([A[B == 0], u]), np.hstack([B[B == 0], v])\n" + SCORE,
        "score_reference(KNeighborsClassifier(9), *split(X, y))",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("data", "leaky", "reference"), CASES.values(), ids=CASES)
def test_corrected_score_matches_and_generated_code_is_standalone(
    tmp_path, monkeypatch, data, leaky, reference
):
    reference_namespace = run_program(DATA, data, f"after = {reference}")
    findings, _ = trace_program(tmp_path, DATA, data, leaky)
    assert "resample-before-split" in {finding.code for finding in findings}
    for finding in findings:
        assert finding.impact, finding.message
        assert finding.impact.after == pytest.approx(reference_namespace["after"])
    for name in [name for name in sys.modules if name.startswith(("imblearn", "truefold"))]:
        monkeypatch.setitem(sys.modules, name, None)
    script_namespace = {"X": reference_namespace["X"], "y": reference_namespace["y"]}
    exec(findings[0].pipeline, script_namespace)
    assert script_namespace["score"] == pytest.approx(reference_namespace["after"])


@pytest.mark.parametrize(
    ("leaky", "reason"),
    [
        (OVERSAMPLE + "u = u[u.a < 1]\n" + COLUMNS + SCORE, "not whole classes"),
        (OVERSAMPLE + "u['a'] = np.tanh(u.a)\n" + COLUMNS + SCORE, "omitted some rows"),
        (OVERSAMPLE + "u = pd.concat([u, t[t.y == 0]])\n" + COLUMNS + SCORE, "not found in one table"),
        (
            "t['k'] = groups\n"
            + OVERSAMPLE
            + "u['k'] = u.k.map(u.groupby('k').y.mean())\n"
            + COLUMNS
            + SCORE,
            "mean by group",
        ),
        (
            "t = t.sort_values('y')\n"
            + OVERSAMPLE
            + SHUFFLE
            + COLUMNS
            + "cross_val_score(knn, Z, w, cv=KFold(2))",
            "sorted by class",
        ),
    ],
)
def test_impact_is_none_if_oversampling_cannot_be_inverted(tmp_path, leaky, reason):
    findings, _ = trace_program(tmp_path, DATA, TABLE, leaky)
    assert findings
    for finding in findings:
        assert finding.impact is None
        assert reason in finding.message.partition("Not replayed: ")[2]


def test_impact_is_correct_or_none_if_source_code_is_unavailable():
    namespace = run_program(
        DATA, "after = score_reference(make_pipeline(StandardScaler(), knn), *split(X, y))"
    )
    with truefold.trace() as trace:
        exec(TABLE + OVERSAMPLE + COLUMNS + "Z = scale(Z.values)\n" + SCORE, namespace)
    assert trace.findings
    for finding in trace.findings:
        assert finding.impact is None or finding.impact.after == pytest.approx(namespace["after"])
