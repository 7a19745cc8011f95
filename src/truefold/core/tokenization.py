"""Tokenize text in scripts that put no spaces between words."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

# Han and kana: a word has about 2 characters.
_IDEOGRAPHS = "\u3005\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
# Thai, Lao, Tibetan, Burmese and Khmer: a word has about 4 code points.
_ABUGIDAS = "\u0e01-\u0fff\u1000-\u109f\u1780-\u17ff"
_UNSPACED = _IDEOGRAPHS + _ABUGIDAS
_IDEOGRAPH, _ABUGIDA, _UNSPACED_CHARACTER = (
    re.compile(f"[{characters}]") for characters in (_IDEOGRAPHS, _ABUGIDAS, _UNSPACED)
)
_URL = re.compile(r"\w+://\S+")
_MAX_COUNTED_CHARACTERS = 1_000
_MIN_UNSPACED_FRACTION = 0.01


def estimate_word_count(text: str) -> float:
    """Estimate the number of words at the start of `text`. A URL is one word in any script."""
    text = text[:_MAX_COUNTED_CHARACTERS]
    spaced_count = len(text.split())
    if text.isascii() or _URL.fullmatch(text):
        return spaced_count
    unspaced_count = len(_IDEOGRAPH.findall(text)) / 2 + len(_ABUGIDA.findall(text)) / 4
    return max(spaced_count, unspaced_count + len(_UNSPACED_CHARACTER.sub(" ", text).split()))


def get_unspaced_options(texts: Sequence[str]) -> dict[str, Any]:
    """Return vectorizer options for `texts`, or {} if they separate their words with spaces.

    Each character of an unspaced script is a token, and so is each word of any other script.
    N-grams of those tokens replace a word segmenter.
    """

    def contains_script(pattern: re.Pattern[str]) -> bool:
        matches = [not text.isascii() and pattern.search(text) is not None for text in texts]
        return bool(matches) and bool(np.mean(matches) >= _MIN_UNSPACED_FRACTION)

    if not contains_script(_UNSPACED_CHARACTER):
        return {}
    return {
        "token_pattern": rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+",
        "ngram_range": (1, 3 if contains_script(_ABUGIDA) else 2),
    }


def join_unspaced_tokens(ngram: str) -> str:
    """Remove the spaces that a vectorizer puts between the characters of an n-gram."""
    return re.sub(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])", "", ngram)
