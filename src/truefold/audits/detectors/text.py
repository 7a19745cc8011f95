"""Find the words of a text column that are associated with the target."""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from truefold.audits.context import TableSample
from truefold.core.tokenization import get_unspaced_options, join_unspaced_tokens
from truefold.io.column_inference import sample_distinct_texts

_MIN_Z_SCORE = 5  # high enough that selecting words on all rows does not inflate the score
_MAX_WORDS = 25
_MAX_TEXT_LENGTH = 1_000


def find_predictive_words(sample: TableSample, column_index: int) -> tuple[list[str], np.ndarray]:
    """Return the predictive words by decreasing z-score, and their indicator matrix (rows by words)."""
    texts = (
        sample.table[sample.names[column_index]].astype("string").fillna("").str.slice(0, _MAX_TEXT_LENGTH)
    )
    vectorizer = CountVectorizer(binary=True, min_df=5, **get_unspaced_options(sample_distinct_texts(texts)))
    try:
        indicators = vectorizer.fit_transform(texts)
    except ValueError:  # no word is in five rows
        return [], np.zeros((len(texts), 0))  # no word reaches min_df
    frequencies = np.ravel(indicators.mean(axis=0))
    standard_errors = (
        np.sqrt(np.outer(frequencies * (1 - frequencies), np.square(sample.centered_target).sum(axis=0)))
        + 1e-12
    )
    z_scores = (np.abs(indicators.T @ sample.centered_target) / standard_errors).max(axis=1)
    selected = [index for index in np.argsort(-z_scores)[:_MAX_WORDS] if z_scores[index] > _MIN_Z_SCORE]
    words = [join_unspaced_tokens(ngram) for ngram in vectorizer.get_feature_names_out()[selected]]
    return words, indicators[:, selected].toarray().astype(float)
