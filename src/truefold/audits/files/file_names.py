"""Extract patterns and an ordering from file names, after removing the class name from them."""

import re
from collections import Counter, defaultdict

# Matches a hexadecimal hash, a number or a word.
_TOKEN_PATTERN = re.compile(r"(?=[a-f]*[0-9])(?=[0-9]*[a-f])[0-9a-f]{8,}|[0-9]+|[^\W0-9_]+")
_MAX_RARE_WORD_COUNT = 5  # a word in at most this many names is rare


def tokenize_file_names(stems: list[str], labels: list[str]) -> tuple[list[list[str]], bool]:
    """Return the tokens of each name without those of its label, and whether any label token was found."""
    token_lists = [_TOKEN_PATTERN.findall(stem.lower()) for stem in stems]
    class_rows = defaultdict(list)
    for index, label in enumerate(labels):
        class_rows[label].append(index)
    contains_label = False
    # A token in every name, such as "leaf" in leaf_rust and leaf_spot, does not identify a class.
    universal_tokens = set.intersection(*map(set, token_lists))
    for label, rows in class_rows.items():
        token_counts = Counter(
            token for index in rows for token in set(token_lists[index]) - universal_tokens
        )
        label_tokens = [
            token
            for token, count in token_counts.items()
            if count >= 0.9 * len(rows) and _is_label_token(token, label.lower())
        ]
        contains_label = contains_label or bool(label_tokens)
        for index in rows:
            token_lists[index] = _remove_tokens(token_lists[index], label_tokens)
    return token_lists, contains_label


def _is_label_token(token: str, label: str) -> bool:
    words = _TOKEN_PATTERN.findall(label)
    if token.isdecimal():
        return token.lstrip("0") in [word.lstrip("0") for word in words if word.isdecimal()]
    joined_label = "".join(words)
    return (
        token in words
        or (len(token) > 2 and token in joined_label)
        or (len(joined_label) > 2 and joined_label in token)
    )


def _remove_tokens(tokens: list[str], label_tokens: list[str]) -> list[str]:
    remaining = list(tokens)
    for token in label_tokens:
        if token in remaining:
            remaining.remove(token)
    return remaining


def extract_name_patterns(token_lists: list[list[str]], n_classes: int) -> list[str]:
    """Return the pattern of each of `token_lists`, with rare tokens masked, such as "img #" for IMG_0042.

    Very frequent numbers are not masked.
    """
    token_counts = Counter(token for name_tokens in token_lists for token in set(name_tokens))
    numeric_threshold = max(3 * n_classes, len(token_lists) / (4 * n_classes))

    def mask_rare_token(token: str) -> str:
        return (
            token
            if token_counts[token] > (numeric_threshold if token.isdecimal() else _MAX_RARE_WORD_COUNT)
            else "#"
        )

    return [re.sub("#( #)+", "#", " ".join(map(mask_rare_token, name_tokens))) for name_tokens in token_lists]


def rank_file_names(token_lists: list[list[str]], labels: list[str]) -> list[int] | None:
    """Return the rank of each name, sorted by its numbers, or None if numbering restarts in each class."""
    keys: list[tuple[int | str, ...]] = [
        tuple(int(token[:30]) for token in name_tokens if token.isdecimal()) or (-1, *name_tokens)
        for name_tokens in token_lists
    ]
    labels_by_key = defaultdict(set)
    for key, label in zip(keys, labels, strict=True):
        labels_by_key[key].add(label)
    collision_count = sum(len(labels_by_key[key]) > 1 for key in keys)
    if collision_count > 0.2 * (len(labels) - max(Counter(labels).values())):
        return None
    sorted_keys = sorted(labels_by_key, key=lambda key: [(isinstance(token, str), token) for token in key])
    rank_by_key = {key: rank for rank, key in enumerate(sorted_keys)}
    return [rank_by_key[key] for key in keys]
