"""The text vectorizer fast path gives bitwise the same matrices as scikit-learn."""

import numpy as np
import pytest
from fast_path_harness import assert_matches_reference
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline

import truefold

FAST_PATH_NAME = "words counted once"


def make_reviews(seed=0):
    rng = np.random.default_rng(seed)
    words = np.array(["the", "Été", "été", "Zoo", "a", "", *(f"w{index}" for index in range(60))])
    texts = [" ".join(words[rng.zipf(1.3, rng.integers(25)) % len(words)]) for _ in range(45)]
    return texts, np.arange(45) % 2


class Recorder(ClassifierMixin, BaseEstimator):
    recorded_inputs = []  # noqa: RUF012 - shared by the copies that are fitted

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.predict(X)
        return self

    def predict(self, X):
        self.recorded_inputs.append((type(X), X.shape, X.dtype, X.indices.tolist(), X.data.tolist()))
        return np.zeros(X.shape[0], int)


TOKENIZATION = {
    "ngram_range": st.sampled_from([(1, 2), (2, 2)]),
    "analyzer": st.just("char_wb"),
    "lowercase": st.booleans(),
    "binary": st.booleans(),
    "dtype": st.just(np.float32),
    "strip_accents": st.just("unicode"),
    "stop_words": st.just("english"),
}
PRUNING = {
    "min_df": st.sampled_from([2, 0.1]),
    "max_df": st.sampled_from([12, 0.5]),
    "max_features": st.just(9),
}
WEIGHTING = {"sublinear_tf": st.booleans(), "use_idf": st.booleans(), "norm": st.sampled_from(["l1", None])}


@pytest.mark.filterwarnings("ignore:The parameter")
@pytest.mark.parametrize(
    ("vectorizer", "options"),
    [
        (CountVectorizer(), TOKENIZATION | PRUNING),
        (TfidfVectorizer(), TOKENIZATION | PRUNING | WEIGHTING),
        (HashingVectorizer(n_features=16, norm=None, alternate_sign=False), TOKENIZATION),
    ],
)
@settings(max_examples=12)
@given(data=st.data(), seed=st.integers(0, 99))
def test_vectorizer_output_is_bitwise_identical_to_reference(vectorizer, options, data, seed):
    chosen = data.draw(st.fixed_dictionaries({}, optional=options))
    model, recorded_inputs = make_pipeline(clone(vectorizer).set_params(**chosen), Recorder()), []
    for shortcuts in (False, True):
        Recorder.recorded_inputs.clear()
        result = truefold.evaluate(
            model, *make_reviews(seed), cv=2, metric="accuracy", checks=False, n_jobs=1, shortcuts=shortcuts
        )
        recorded_inputs.append(list(Recorder.recorded_inputs))
    assert recorded_inputs[0] == recorded_inputs[1]
    assert all(FAST_PATH_NAME in path["shortcuts"] for path in result.paths)


@pytest.mark.parametrize(
    ("words", "grid", "uses_fast_path"),
    [
        (TfidfVectorizer(), {"words__ngram_range": [(1, 1), (1, 2)], "words__min_df": [1, 2]}, True),
        (make_pipeline(CountVectorizer()), {"model__alpha": [0.1, 1]}, True),
        (type("Own", (CountVectorizer,), {})(), {"model__alpha": [0.1, 1]}, False),
        (CountVectorizer(), {"words__min_df": [1, 99]}, False),
        (CountVectorizer(), {"words__max_features": [5, -1]}, False),
    ],
)
def test_searches_match_the_reference_results_or_errors(words, grid, uses_fast_path):
    model = Pipeline([("words", words), ("model", MultinomialNB())])
    assert (FAST_PATH_NAME in assert_matches_reference(model, grid, *make_reviews())) == uses_fast_path
