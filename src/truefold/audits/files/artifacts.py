"""Detect file metadata, such as size, format or date, that predicts the label.

A fast association test screens each metadata column, so that a clean dataset needs no model fit.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from truefold.audits.files.metadata import FileMetadata
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import quote_value

_MIN_Z_SCORE = 3.3
_MAX_LAG = 12  # neighbours on each side
_MIN_CLASS_ASSOCIATION, _MIN_CLASS_SIZE = 0.5, 10
# Thresholds on the skill score, which is 0 for the baseline and 1 for a perfect score.
_WARNING_SKILL, _ERROR_SKILL = 0.3, 0.8
_COMPRESSED_NOTE_SKILL, _COMPRESSED_WARNING_SKILL = 0.6, 0.75  # a compressed image's size depends on content
_MIN_ASSOCIATION, _MIN_COMPRESSED_ASSOCIATION = 0.05, 0.25  # fractions of the label variance
_COMPRESSED_FORMATS = {"JPEG", "PNG", "WEBP", "GIF"}
_UNITS = {"size": " bytes", "width": " px", "height": " px", "duration": " s", "rate": " Hz"}
_MAX_EXAMPLE_CLASSES, _MAX_EXAMPLE_FILES = 3, 2


class LabelAssociation(NamedTuple):
    explained_fraction: float  # of the label variance; 0 if not statistically significant
    dominant_class: int | None  # a class that is much more predictable than the others


def compute_dense_ranks(values: list[Any]) -> np.ndarray:
    """Return the rank of each value among the distinct values. None has rank -1."""
    rank_by_value = {value: rank for rank, value in enumerate(sorted(set(values) - {None}))}
    return np.array([rank_by_value.get(value, -1) for value in values])


def estimate_label_association(ranks: np.ndarray, y_true: np.ndarray, seed: int) -> LabelAssociation:
    """Estimate the association of `ranks` with `y_true`, from the class agreement of adjacent files.

    The files are sorted by `ranks`, and the agreement is measured in excess of chance.
    """
    file_count, class_sizes = len(y_true), np.bincount(y_true)
    sorted_labels = y_true[np.lexsort([np.random.default_rng(seed).random(file_count), ranks])]
    chance_rate = (class_sizes - 1) / (file_count - 1)
    best = LabelAssociation(0, None)
    for max_lag in {1, int(np.clip(class_sizes.min() // 5, 1, _MAX_LAG))}:
        lags = range(1, max_lag + 1)
        match_counts = sum(
            np.bincount(
                sorted_labels[lag:][sorted_labels[lag:] == sorted_labels[:-lag]], minlength=len(class_sizes)
            )
            for lag in lags
        )
        pair_counts = sum(file_count - lag for lag in lags) * class_sizes / file_count
        class_scores = (match_counts / pair_counts - chance_rate) / (1 - chance_rate)
        fraction = float(np.average(class_scores, weights=class_sizes * (1 - chance_rate)))
        if fraction > max(
            best.explained_fraction, _MIN_Z_SCORE / np.sqrt(pair_counts.sum() * (len(class_sizes) - 1))
        ):
            top_class = int(np.argmax(class_scores * (class_sizes >= _MIN_CLASS_SIZE)))
            is_dominant = class_sizes[top_class] >= _MIN_CLASS_SIZE and class_scores[top_class] > max(
                _MIN_CLASS_ASSOCIATION, 1.5 * fraction
            )
            best = LabelAssociation(fraction, top_class if is_dominant else None)
    return best


class ArtifactCheck(NamedTuple):
    """A group of metadata columns that is tested and reported together."""

    name: str  # also a value of `allow`
    columns: tuple[str, ...]
    reaches_model: bool  # whether it affects the decoded content, which is the model's input
    explanation: str
    fix: str


_UNIFORM_COLLECTION_FIX = "Collect and preprocess every class in the same way"
_SOURCE_BIAS_EXPLANATION = (
    "The classes may come from different sources or sessions, which a model can detect."
)
ARTIFACT_CHECKS = (
    ArtifactCheck(
        "dimensions", ("width", "height"), True,
        "After resizing, a model can detect this as blur or distortion.",
        f"{_UNIFORM_COLLECTION_FIX}, at one resolution and aspect ratio.",
    ),
    ArtifactCheck(
        "duration", ("duration",), True,
        "A model can detect this from the input length or the padding.",
        "Trim the clips of every class to the same length.",
    ),
    ArtifactCheck(
        "format", ("format", "mode", "compression", "rate", "channels", "bits"), True,
        "An encoding leaves artefacts in the content, which a model can learn.",
        f"{_UNIFORM_COLLECTION_FIX}, in one format.",
    ),
    ArtifactCheck(
        "size", ("size",), False,
        "The cause may be their content, or how each class was saved.",
        f"{_UNIFORM_COLLECTION_FIX}, and exclude file sizes from the features.",
    ),
    ArtifactCheck(
        "date", ("date", "taken"), False,
        _SOURCE_BIAS_EXPLANATION,
        "Test on files of every class from the same period.",
    ),
    ArtifactCheck(
        "name", ("name",), False,
        _SOURCE_BIAS_EXPLANATION,
        "Exclude file names from the features, and test on files of every class from the same source.",
    ),
    ArtifactCheck(
        "order", ("order", "row"), False,
        "Adjacent files may come from the same session, which a model can learn.",
        "Exclude file names and positions from the features, and hold out whole sessions.",
    ),
)  # fmt: skip


def detect_artifacts(metadata: FileMetadata, allowed: Collection[str], seed: int) -> Iterator[Finding]:
    """Yield a finding for each check that is not `allowed` and whose columns predict the label.

    A predictive file size is merged into the finding of its probable cause, if there is one.
    """
    findings: dict[str, Finding] = {}
    for check in ARTIFACT_CHECKS:
        columns = [name for name in check.columns if name in metadata.columns and name not in allowed]
        if check.name == "size" and {*allowed} & {"dimensions", "width", "height", "duration"}:
            continue  # the size follows from a property that the user allowed
        if check.name not in allowed and (finding := _run_artifact_check(check, columns, metadata, seed)):
            findings[check.name] = finding
    cause = next(
        (check.name for check in ARTIFACT_CHECKS if check.reaches_model and check.name in findings), None
    )
    if cause and findings.pop("size", None):
        cause_finding = findings[cause]
        message = f"{cause_finding.message} The files' size predicts it too."
        findings[cause] = replace(cause_finding, message=message, columns=(*cause_finding.columns, "size"))
    yield from findings.values()


def _run_artifact_check(
    check: ArtifactCheck, columns: list[str], metadata: FileMetadata, seed: int
) -> Finding | None:
    """Return a finding if `columns` predict the label significantly better than the baseline."""
    classes, y_true = np.unique(metadata.labels, return_inverse=True)
    ranks = {name: compute_dense_ranks(metadata.columns[name]) for name in columns}
    is_compressed_size = check.name == "size" and not _COMPRESSED_FORMATS.isdisjoint(
        metadata.columns["format"]
    )
    associations = {
        name: estimate_label_association(codes, y_true, seed)
        for name, codes in ranks.items()
        if codes.min() < codes.max()
    }
    predictive_columns = [
        name
        for name, (fraction, dominant_class) in sorted(
            associations.items(), key=lambda item: -item[1].explained_fraction
        )
        if (
            fraction >= _MIN_COMPRESSED_ASSOCIATION
            if is_compressed_size
            else fraction >= _MIN_ASSOCIATION or dominant_class is not None
        )
    ]
    if not predictive_columns:
        return None
    from truefold.audits.files.scoring import score_against_baseline

    dominant_class = None if is_compressed_size else associations[predictive_columns[0]].dominant_class
    impact = score_against_baseline(
        {name: ranks[name] for name in predictive_columns},
        y_true if dominant_class is None else (y_true == dominant_class).astype(int),
        seed,
    )
    skill = (impact.before - impact.after) / (1 - impact.after)
    if (
        skill < (_COMPRESSED_NOTE_SKILL if is_compressed_size else _WARNING_SKILL)
        or not impact.interval
        or impact.interval[0] <= 0
    ):
        return None
    is_intentional = set(predictive_columns) <= metadata.intentional_columns
    if is_intentional or (is_compressed_size and skill < _COMPRESSED_WARNING_SKILL):
        severity = Severity.NOTE
    else:
        severity = Severity.ERROR if check.reaches_model and skill >= _ERROR_SKILL else Severity.WARNING
    top_column = predictive_columns[0]
    example_classes = _select_example_classes(ranks[top_column], y_true, dominant_class)
    examples = "; ".join(
        f"{quote_value(classes[y_true[rows[0]]])} {_format_typical_value(top_column, metadata, rows)}"
        for rows in example_classes
    )
    target_text = (
        "the label" if dominant_class is None else f"the class {quote_value(classes[dominant_class])}"
    )
    explanation = (
        "This is harmless unless it is an input of the model." if is_intentional else check.explanation
    )
    evidence = tuple(
        {"path": metadata.files[index].path, "label": metadata.files[index].label}
        | {name: _format_metadata_value(name, metadata.columns[name][index]) for name in predictive_columns}
        for rows in example_classes
        for index in rows[len(rows) // 2 :][:_MAX_EXAMPLE_FILES]
    )
    return Finding(
        "file-artefact",
        severity,
        f"The files' {check.name} alone can predict {target_text} (typical {top_column}: {examples}). "
        f"{explanation}",
        f"{check.fix} If new files will differ in the same way, pass --allow {check.name}.",
        tuple(predictive_columns),
        tuple(str(example["path"]) for example in evidence),
        impact=impact,
        evidence=evidence,
    )


def _select_example_classes(
    ranks: np.ndarray, y_true: np.ndarray, dominant_class: int | None
) -> list[list[int]]:
    """Return the file indices of the classes that differ most, each list sorted by `ranks`."""
    order = np.argsort(ranks, kind="stable")
    class_rows = [order[y_true[order] == class_index].tolist() for class_index in range(y_true.max() + 1)]
    ranked = sorted(range(len(class_rows)), key=lambda class_index: ranks[class_rows[class_index]].mean())
    selected = [*([] if dominant_class is None else [dominant_class]), ranked[0], ranked[-1], *ranked]
    return [class_rows[class_index] for class_index in list(dict.fromkeys(selected))[:_MAX_EXAMPLE_CLASSES]]


def _format_typical_value(name: str, metadata: FileMetadata, rows: list[int]) -> str:
    """Format the median (for strings, the mode) of column `name` over `rows`, which are sorted by it."""
    values, typical_index = metadata.columns[name], rows[len(rows) // 2]
    if isinstance(values[typical_index], str):
        mode = Counter(values[index] for index in rows).most_common(1)[0][0]
        typical_index = next(index for index in rows if values[index] == mode)
    return (
        quote_value(metadata.files[typical_index].stem)
        if name in ("name", "order")
        else _format_metadata_value(name, values[typical_index])
    )


def _format_metadata_value(name: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or "none"
    if name in ("date", "taken"):
        timestamp = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=float(np.clip(value, -6e10, 2e11)))
        return f"{timestamp:%Y-%m-%d %H:%M}"
    return (f"{value:,}" if isinstance(value, int) else f"{value:.4g}") + _UNITS.get(name, "")
