"""Tokenize each text once for all folds. The vocabulary still depends only on a fold's training rows."""

import threading
from collections import Counter
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)

from truefold.core.dataset import Dataset
from truefold.engine.fast_path import is_positive_integer
from truefold.fast_paths.arrays import make_csr_matrix

VECTORIZERS = CountVectorizer, HashingVectorizer, TfidfVectorizer
_TFIDF_PARAMS = "norm", "use_idf", "smooth_idf", "sublinear_tf"
_POST_TOKENIZATION_PARAMS = {"binary", "dtype", "max_df", "max_features", "min_df", *_TFIDF_PARAMS}
_MAX_CACHE_BYTES = 2**28  # Above this, no cache is created for further tokenizer settings.
_BYTES_PER_TOKEN = 150


class _TokenCache:
    """For one tokenizer configuration, each text's (token id, count) pairs in order of first occurrence."""

    def __init__(self, vectorizer: Any) -> None:
        self._analyzer, self._lock = vectorizer.build_analyzer(), threading.Lock()
        self._counts_by_text: dict[str, bytes] = {}
        self._token_ids: dict[str, int] = {}
        self._hashed_width, self._column_indices = getattr(vectorizer, "n_features", None), np.empty(0, int)

    @property
    def nbytes(self) -> int:
        with self._lock:
            return sum(map(len, self._counts_by_text.values())) + _BYTES_PER_TOKEN * len(self._token_ids)

    def count_tokens(self, texts: list[str], dtype: Any) -> tuple[Any, np.ndarray]:
        """Return a (texts, known tokens) count matrix, and each token's output column index."""
        with self._lock:
            rows = [
                self._counts_by_text[text] if text in self._counts_by_text else self._tokenize_text(text)
                for text in texts
            ]
            if len(self._column_indices) < len(self._token_ids):
                self._column_indices = self._compute_column_indices(list(self._token_ids))
            column_indices = self._column_indices
        token_ids, counts = np.frombuffer(b"".join(rows), np.int32).reshape(-1, 2).T
        indptr = np.cumsum([0, *map(len, rows)]) // 8
        return make_csr_matrix(counts.astype(dtype), token_ids, indptr, len(column_indices)), column_indices

    def _compute_column_indices(self, tokens: list[str]) -> np.ndarray:
        """Return each token's alphabetical rank, or its hash column for a HashingVectorizer."""
        if self._hashed_width is None:
            return np.argsort(sorted(range(len(tokens)), key=tokens.__getitem__))
        hasher = FeatureHasher(self._hashed_width, input_type="string")
        return hasher.transform([token] for token in tokens).indices

    def _tokenize_text(self, text: str) -> bytes:
        counts, token_ids = Counter(self._analyzer(text)), self._token_ids
        pairs = [[token_ids.setdefault(token, len(token_ids)) for token in counts], list(counts.values())]
        self._counts_by_text[text] = np.array(pairs, np.int32).T.tobytes()
        return self._counts_by_text[text]


_token_caches: WeakKeyDictionary[Dataset, dict[str, _TokenCache]] = WeakKeyDictionary()


def vectorize_texts(vectorizer: Any, text_sets: list[Any], dataset: Dataset) -> list[Any] | None:
    """Fit on `text_sets[0]` and transform all `text_sets`, or return None if that is unsupported."""
    texts = [text for X in text_sets for text in (X.tolist() if hasattr(X, "tolist") else X)]
    is_1d = all(isinstance(X, list) or getattr(X, "ndim", 0) == 1 for X in text_sets)
    if not (
        is_1d
        and _is_supported_vectorizer(vectorizer)
        and pd.api.types.infer_dtype(texts, skipna=False) == "string"
    ):
        return None
    params = vectorizer.get_params()
    cache_key = repr({name: value for name, value in params.items() if name not in _POST_TOKENIZATION_PARAMS})
    if dataset not in _token_caches:
        _token_caches.clear()  # A result keeps its dataset alive, and must not keep the tokens too.
    caches = _token_caches.setdefault(dataset, {})
    if cache_key not in caches and sum(cache.nbytes for cache in list(caches.values())) > _MAX_CACHE_BYTES:
        return None
    # A reference fit raises scikit-learn's errors and warnings about the parameters.
    unpruned = {"min_df": 1, "max_df": 1.0} if "min_df" in params else {}
    reference_vectorizer = clone(vectorizer).set_params(**unpruned).fit([max(texts, key=len)])
    counts, column_indices = caches.setdefault(cache_key, _TokenCache(reference_vectorizer)).count_tokens(
        texts, vectorizer.dtype
    )
    end_indices = np.cumsum([len(X) for X in text_sets])
    count_matrices = [counts[end - len(X) : end] for X, end in zip(text_sets, end_indices, strict=True)]
    return (_hash_counts if type(vectorizer) is HashingVectorizer else _apply_vocabulary)(
        vectorizer, count_matrices, column_indices
    )


def _is_supported_vectorizer(vectorizer: Any) -> bool:
    """Return whether `vectorizer` has supported parameters and no user-defined callables."""
    callbacks = vectorizer.analyzer, vectorizer.preprocessor, vectorizer.tokenizer, vectorizer.strip_accents
    if vectorizer.input != "content" or any(map(callable, callbacks)):
        return False
    if type(vectorizer) is HashingVectorizer:
        return vectorizer.norm is None and not (vectorizer.binary or vectorizer.alternate_sign)
    bounds = vectorizer.min_df, vectorizer.max_df
    is_valid = all(
        is_positive_integer(bound) or (isinstance(bound, float) and 0 <= bound <= 1) for bound in bounds
    )
    return is_valid and vectorizer.vocabulary is None and np.dtype(vectorizer.dtype).itemsize >= 4


def _hash_counts(
    vectorizer: HashingVectorizer, count_matrices: list[Any], column_indices: np.ndarray
) -> list[Any]:
    hashed = [
        make_csr_matrix(matrix.data, column_indices[matrix.indices], matrix.indptr, vectorizer.n_features)
        for matrix in count_matrices
    ]
    for matrix in hashed:
        matrix.sum_duplicates()
    return hashed


def _apply_vocabulary(
    vectorizer: Any, count_matrices: list[Any], column_indices: np.ndarray
) -> list[Any] | None:
    """Restrict the counts to the sorted training vocabulary and apply TF-IDF; None if it is empty."""
    train, *test_sets = count_matrices
    if vectorizer.binary:
        for matrix in count_matrices:
            matrix.data.fill(1)
    # scikit-learn orders a row's tokens by first occurrence in the corpus, which affects rounding.
    token_ids = pd.unique(train.indices)
    train = train[:, token_ids].sorted_indices()
    sort_order = np.argsort(column_indices[token_ids])
    kept = sort_order[_prune_vocabulary(vectorizer, train, sort_order)]
    if not len(kept):
        return None
    matrices = [train[:, kept], *(test[:, token_ids[kept]].sorted_indices() for test in test_sets)]
    if type(vectorizer) is CountVectorizer:
        return matrices
    tfidf = TfidfTransformer(**{name: getattr(vectorizer, name) for name in _TFIDF_PARAMS}).fit(matrices[0])
    return [tfidf.transform(matrix, copy=False) for matrix in matrices]


def _prune_vocabulary(vectorizer: Any, counts: Any, sort_order: np.ndarray) -> np.ndarray:
    """Return the alphabetical ranks of the tokens that pass `min_df`, `max_df` and `max_features`."""
    min_count, max_count = (
        bound if isinstance(bound, Integral) else bound * counts.shape[0]
        for bound in (vectorizer.min_df, vectorizer.max_df)
    )
    document_counts = np.bincount(counts.indices)[sort_order]
    kept = np.flatnonzero((min_count <= document_counts) & (document_counts <= max_count))
    if len(kept) > (vectorizer.max_features or np.inf):
        term_counts = np.asarray(counts.sum(axis=0)).ravel()[sort_order[kept]]
        kept = np.sort(kept[(-term_counts).argsort()[: vectorizer.max_features]])
    return kept
