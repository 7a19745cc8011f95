"""Merge labels that differ only in letter case or spacing."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

from truefold.io.write import unescape_formula

MAX_LABELS = 500
MAX_LABEL_LENGTH = 100
_SHORT_ANSWERS = [{"y", "n"}, {"t", "f"}, {"m", "f"}, {"yes", "no"}]


def find_label_variants(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each variant of a label to its most frequent form. `counts` holds the labels' frequencies."""
    variant_groups = _group_variants(sorted(counts, key=lambda label: -counts[label]))
    are_answers = any(set(variant_groups) <= pair for pair in _SHORT_ANSWERS)
    replacements = {}
    for key, (canonical, *variants) in variant_groups.items():
        # Case is significant in short codes (aa, Aa, AA) unless the variant is rare.
        is_word = are_answers or key in ("no", "ok") or sum(map(str.isalpha, key)) > 2
        has_regular_case = is_word and all(map(_has_regular_case, (canonical, *variants)))
        for variant in variants:
            if (
                has_regular_case
                or variant.split() == canonical.split()
                or 10 * counts[variant] <= counts[canonical]
            ):
                replacements[variant] = canonical
    return replacements


def find_class_variants(counts: Mapping[str, int]) -> dict[str, str]:
    """Return the subset of `find_label_variants` that cannot be distinct classes.

    Letter case is ignored in booleans (yes, no), and in a word whose variant is rare or that is one of
    several words with variants. It distinguishes codes such as `Aa` and `AA`, or `CD8a` and `CD8A`.
    """
    variants = find_label_variants(counts)
    keys = set(map(_normalize_label, counts))
    are_answers = any(len(keys & pair) == 2 for pair in _SHORT_ANSWERS)
    is_systematic = len(set(variants.values())) > 1

    def is_same_class(variant: str, canonical: str) -> bool:
        key = _normalize_label(canonical)
        if variant.split() == canonical.split() or (
            are_answers and any(key in pair for pair in _SHORT_ANSWERS)
        ):
            return True
        is_word = len(set(key)) > 2 and not any(map(str.isdigit, key)) and _has_regular_case(variant)
        return is_word and (is_systematic or 4 * counts[variant] <= counts[canonical])

    return {
        variant: canonical for variant, canonical in variants.items() if is_same_class(variant, canonical)
    }


def match_known_labels(labels: Sequence[str], known_labels: Sequence[str]) -> dict[str, str]:
    """Map each new label that is a variant of exactly one of `known_labels` to that label."""
    variant_groups = _group_variants(known_labels)
    # A spreadsheet strips the zeros from a code such as 007.
    for label in filter(str.isdecimal, known_labels):
        if label.startswith("0"):
            variant_groups[label.lstrip("0") or "0"].append(label)
    unknown = set(labels) - set(known_labels)
    return {
        label: variants[0]
        for label in labels
        if label in unknown and len(variants := variant_groups[_normalize_label(label)]) == 1
    }


def _normalize_label(label: str) -> str:
    normalized = unicodedata.normalize("NFKC", unescape_formula(label))
    return " ".join(normalized.casefold().split()).removesuffix(".")


def _group_variants(labels: Sequence[str]) -> dict[str, list[str]]:
    variant_groups = defaultdict(list)
    for label in labels:
        variant_groups[_normalize_label(label)].append(label)
    return variant_groups


def _has_regular_case(label: str) -> bool:
    return all(
        word.islower() or word.isupper() or word.istitle() or not word.isalpha() for word in label.split()
    )
