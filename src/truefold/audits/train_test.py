"""Compare a training table with a separate test table: duplicates, shared groups and distribution shift."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from truefold.audits.ablation import AblationResult
from truefold.audits.auxiliary_table import AlignedTestTable, get_column_or_none
from truefold.audits.candidates import NEGLIGIBLE_EFFECT, LeakageFix, LeakCandidate, convert_to_note
from truefold.audits.checks import duplicates, near_duplicates
from truefold.audits.context import AuditContext, FeatureType, sample_balanced_rows
from truefold.audits.detection import DetectionResult, make_audit_context
from truefold.audits.detectors.groups import assign_singleton_groups
from truefold.audits.surrogate import FULL_CONFIG, SurrogateModel
from truefold.core.dataset import Dataset, SampleMetadata
from truefold.core.errors import InputError
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import format_list, quote_value
from truefold.core.serialization import to_jsonable
from truefold.evaluation.inputs import SeparatedInputs
from truefold.io import to_times
from truefold.io.column_inference import extract_code_part
from truefold.metrics.comparison import ScoredPredictions
from truefold.metrics.intervals import compute_interval
from truefold.splits.oversampling import combine_ids

_MAX_ROWS_PER_TABLE = FULL_CONFIG.max_rows // 2
_MAX_REPORTED_COLUMNS = 4
_SHIFT_NOTE_AUC, _SHIFT_WARNING_AUC = 0.6, 0.85  # minimum adversarial ROC AUC for each severity
_MIN_TEST_ROWS = 20
_NEGLIGIBLE_FRACTION, _LARGE_FRACTION = 0.02, 0.05  # of the test rows


@dataclass(frozen=True, eq=False)
class StackedTables:
    """The training rows followed by the test rows, as one audit context."""

    context: AuditContext
    is_test: np.ndarray
    has_target: bool
    unused_columns: tuple[Any, ...]  # ids, and leaky columns that would mask the effect of leaked test rows

    @classmethod
    def from_tables(
        cls, train: AuditContext, test: AlignedTestTable, leaks: tuple[Any, ...]
    ) -> "StackedTables":
        training_dataset, has_target = train.dataset, test.y_true is not None
        table = pd.concat([train.table[test.features.columns], test.features], ignore_index=True)
        y_true: np.ndarray = (
            np.zeros(len(table)) if test.y_true is None else np.append(training_dataset.y_true, test.y_true)
        )
        classes = training_dataset.classes if has_target else None
        stacked_dataset = Dataset(
            features=table,
            target=y_true if classes is None else classes[y_true],
            y_true=y_true,
            classes=classes,
            positive=training_dataset.positive if has_target else None,
            metadata=SampleMetadata(len(table), None if classes is None else y_true),
            weights=None,
            source_rows=np.append(training_dataset.source_rows, test.rows),
            role_columns=training_dataset.role_columns,
        )
        context = make_audit_context(stacked_dataset, train.allowed_columns, train.seed)
        # Ids may repeat in the stacked table, since each table may number its rows from 1.
        ids = [
            name
            for name in table
            if name in {*train.column_types.id_columns, *context.column_types.id_columns}
        ]
        context = replace(context, column_types=replace(context.column_types, id_columns=ids))
        return cls(context, np.arange(len(table)) >= len(training_dataset), has_target, (*leaks, *ids))

    def score_test_subsets(
        self, masks: list[np.ndarray], cluster_ids: np.ndarray | None = None
    ) -> list[ScoredPredictions]:
        """Return the holdout score on the test rows of each of `masks`.

        Training rows that share `cluster_ids` with a test row are sampled separately, so that they are kept.
        """
        if not self.has_target:
            raise InputError("the test table has no target")
        test, is_train = self._sample_rows(self.is_test & masks[0]), ~self.is_test
        is_related = is_train & (False if cluster_ids is None else np.isin(cluster_ids, cluster_ids[test]))
        train = np.union1d(
            self._sample_rows(is_related), self._sample_rows(is_train & ~is_related, FULL_CONFIG.max_rows)
        )
        surrogate = SurrogateModel(self.context, FULL_CONFIG, np.append(train, test))
        return [surrogate.score_holdout(self.unused_columns, train, test[mask[test]]) for mask in masks]

    def run_adversarial_validation(
        self, fix: LeakageFix, is_duplicate: np.ndarray
    ) -> tuple[float, list[Any] | None]:
        """Return the ROC AUC of a classifier that distinguishes training rows from test rows.

        Also return its most important columns if the ROC AUC is above chance.
        """
        origin, column_types = self.is_test.astype(int), self.context.column_types
        origin_dataset = replace(
            self.context.dataset, target=origin, y_true=origin, classes=np.arange(2), positive=1
        )
        origin_dataset = replace(origin_dataset, metadata=SampleMetadata(len(origin), origin))
        dates = [name for name, column_type in column_types.types.items() if column_type == FeatureType.DATE]
        fix = fix.drop_columns(*column_types.id_columns, *dates, *self.context.allowed_columns)
        context = replace(self.context, dataset=origin_dataset, fix=fix)
        is_usable = np.isin(np.arange(len(origin)), context.rows) & ~is_duplicate
        rows = np.append(
            self._sample_rows(is_usable & ~self.is_test), self._sample_rows(is_usable & self.is_test)
        )
        scores = SurrogateModel(context, FULL_CONFIG, rows).evaluate_fix(LeakageFix(fix.drop, fix.groups))
        lower_bound, _ = compute_interval(scores.metric, scores.repeats, scores.sampling)
        if lower_bound <= 0.5:
            return scores.score, None
        sample = context.make_sample(rows).drop_columns(fix.drop)
        top_indices = sample.select_top_columns(
            _MAX_REPORTED_COLUMNS, max(sample.correlation_ratios.max() / 4, 0.005)
        )
        return scores.score, [sample.names[index] for index in top_indices]

    def attach_evidence(
        self, finding: Finding, is_leaked: np.ndarray, cluster_ids: np.ndarray | None
    ) -> Finding:
        """Return `finding` with some leaked test rows as evidence, paired by `cluster_ids`."""
        examples = rows = np.flatnonzero(is_leaked)[:4]
        if cluster_ids is not None:
            rows = np.ravel([(row, np.argmax(cluster_ids == cluster_ids[row])) for row in examples[:2]])
        columns = [name for name in finding.columns if name in self.context.table]
        records = self.context.make_finding("", finding.severity, "", "", columns=columns, rows=rows).evidence
        omitted_column = None if self.has_target else self.context.target_name
        evidence = tuple(
            {"table": "test" if self.is_test[row] else "training"}
            | {name: value for name, value in record.items() if name != omitted_column}
            for row, record in zip(rows, records, strict=True)
        )
        source_rows = self.context.dataset.source_rows[examples].tolist()
        return replace(finding, rows=tuple(source_rows), evidence=evidence)

    def summarize_columns(self, names: list[Any], is_duplicate: np.ndarray) -> tuple[dict[str, Any], ...]:
        """Return the mean or most frequent value of each column of `names` in each table."""
        masks = {"training": ~self.is_test, "test": self.is_test & ~is_duplicate}
        return tuple(
            {"column": str(name)}
            | {
                table_name: _summarize_column(self.context.table[name][rows])
                for table_name, rows in masks.items()
            }
            for name in names
        )

    def _sample_rows(self, mask: np.ndarray, size: int = _MAX_ROWS_PER_TABLE) -> np.ndarray:
        return sample_balanced_rows(self.context.dataset, np.flatnonzero(mask), size, self.context.seed)


def _summarize_column(values: pd.Series) -> str:
    non_missing = values.dropna()
    parts = [f"{1 - len(non_missing) / len(values):.0%} missing"] if len(non_missing) < len(values) else []
    if len(non_missing) and non_missing.dtype.kind in "iuf":
        parts.insert(0, f"mean {non_missing.mean():.4g}, sd {non_missing.std(ddof=0):.3g}")
    elif len(non_missing):
        frequencies = non_missing.value_counts(normalize=True)
        parts.insert(0, f"{frequencies.iloc[0]:.0%} {to_jsonable(frequencies.index[0])}")
    return ", ".join(parts)


@dataclass
class TrainTestReport:
    """The outcome of `compare_train_test`. `passed` and `skipped_checks` are keyed by finding code."""

    findings: list[Finding]
    notes: list[str]
    passed: dict[str, str] = field(default_factory=dict)
    skipped_checks: dict[str, str] = field(default_factory=dict)


def compare_train_test(
    detection: DetectionResult, inputs: SeparatedInputs, test: AlignedTestTable
) -> TrainTestReport:
    """Check `test` for duplicates of training rows, shared groups and distribution shift."""
    confirmed = [ablation.candidate for ablation in detection.ablations.confirmed]
    leaks = LeakageFix.from_candidates(
        candidate for candidate in confirmed if not candidate.fix.changes_folds
    ).drop
    stacked = StackedTables.from_tables(detection.context, test, leaks)
    result = TrainTestReport([], list(test.notes))
    if not stacked.has_target:
        result.notes.append("The test table has no target, so its score is not measured.")
    group_column, groups = _find_groups(detection, inputs, test) or (None, None)
    observation_keys = _find_observation_keys(detection, inputs, test, groups)
    duplicate_candidates = list(_iter_duplicate_candidates(stacked, observation_keys))
    is_leaked = np.zeros(len(stacked.is_test), bool)
    for candidate, is_duplicate in duplicate_candidates:
        result.findings += _iter_duplicate_findings(stacked, candidate, is_duplicate, is_leaked)
        is_leaked |= is_duplicate
    fix = LeakageFix.from_candidates(candidate for candidate, _ in duplicate_candidates)
    if groups is not None:
        result.findings += _iter_shared_group_findings(stacked, group_column, groups, is_leaked)
        fix = replace(fix, groups=groups)
    if (stacked.is_test & ~is_leaked).sum() < _MIN_TEST_ROWS:
        result.skipped_checks["shift"] = f"at least {_MIN_TEST_ROWS} non-duplicate test rows are required"
        return result
    # Group and time columns are expected to differ between two correctly split tables.
    expected = LeakageFix.from_candidates(
        candidate for candidate in confirmed if candidate.fix.changes_folds
    ).drop
    auc, names = stacked.run_adversarial_validation(fix.drop_columns(*expected), is_leaked)
    if names is None or auc < _SHIFT_NOTE_AUC:
        result.passed["shift"] = f"no distribution shift detected (adversarial ROC AUC {auc:.2f})"
    else:
        result.findings.append(_build_shift_finding(stacked, detection, is_leaked, auc, names))
    return result


def _find_observation_keys(
    detection: DetectionResult, inputs: SeparatedInputs, test: AlignedTestTable, groups: np.ndarray | None
) -> np.ndarray | None:
    """Return an id for the (group, time) combination of each stacked row, or None if neither is available.

    A column is used only if both tables have it.
    """
    keys = [] if groups is None else [groups]
    if (test_time := get_column_or_none(test.table, inputs.names.get("time"))) is not None:
        training_time = inputs.values["time"].iloc[detection.context.dataset.source_rows]
        with suppress(InputError, TypeError):  # the test table's times are unreadable, or of another type
            times = np.concatenate([to_times(values, "time") for values in (training_time, test_time)])
            keys.append(pd.factorize(times)[0])
    return combine_ids(*keys) if keys else None


def _iter_duplicate_candidates(
    stacked: StackedTables, keys: np.ndarray | None
) -> Iterator[tuple[LeakCandidate, np.ndarray]]:
    """Yield the exact and near-duplicate candidates, each with a mask of the affected test rows.

    Rows that differ in `keys` are not exact duplicates.
    """
    is_all_missing = stacked.context.table[stacked.is_test].isna().all()
    ignored = *stacked.context.column_types.id_columns, *is_all_missing.index[is_all_missing]
    candidates: list[LeakCandidate] = []
    for check in (duplicates.check, near_duplicates.check):
        fix = replace(LeakageFix.from_candidates(candidates).drop_columns(*ignored), groups=keys)
        for candidate in check(replace(stacked.context, fix=fix)):
            if isinstance(candidate, LeakCandidate):
                cluster_ids, is_duplicate = candidate.fix.duplicate_ids, candidate.fix.is_synthetic
                if cluster_ids is not None:
                    is_duplicate = np.isin(cluster_ids, cluster_ids[~stacked.is_test])
                yield candidate, stacked.is_test & np.asarray(is_duplicate)
                candidates.append(candidate)


def _iter_duplicate_findings(
    stacked: StackedTables, candidate: LeakCandidate, is_duplicate: np.ndarray, is_reported: np.ndarray
) -> Iterator[Finding]:
    if (is_new := is_duplicate & ~is_reported).any():
        code = candidate.finding.code
        relation = "are also in" if code == "duplicates" else "are noisy or synthetic copies of rows in"
        finding = Finding(
            code,
            Severity.ERROR,
            f"{is_new.sum():,} of {stacked.is_test.sum():,} test rows {relation} the training table.",
            "Split the rows before duplicating or oversampling, or remove these rows from the test table.",
        )
        yield _measure_impact(stacked, finding, is_new, is_reported, candidate.fix.duplicate_ids)


def _find_groups(
    detection: DetectionResult, inputs: SeparatedInputs, test: AlignedTestTable
) -> tuple[object, np.ndarray] | None:
    """Return the group column and the group id of each stacked row, or None if either table lacks it."""
    name, part, training_values = inputs.names.get("groups"), inputs.group_part, inputs.values.get("groups")
    if training_values is not None:
        training_values = training_values.iloc[detection.context.dataset.source_rows]
    for ablation in detection.ablations.confirmed:
        if ablation.candidate.group_key is not None:
            name, part = ablation.candidate.group_key
            column = detection.context.table[name]
            training_values = extract_code_part(column, part) if part else column
    if training_values is None or (test_values := get_column_or_none(test.table, name)) is None:
        return None
    values = pd.concat([training_values, extract_code_part(test_values, part) if part else test_values])
    return name, assign_singleton_groups(pd.factorize(values.astype("string"))[0])


def _iter_shared_group_findings(
    stacked: StackedTables, name: object, groups: np.ndarray, is_duplicate: np.ndarray
) -> Iterator[Finding]:
    if (is_shared := stacked.is_test & ~is_duplicate & np.isin(groups, groups[~stacked.is_test])).any():
        finding = Finding(
            "shared-groups",
            Severity.WARNING,
            f"{is_shared.sum():,} of {stacked.is_test.sum():,} test rows belong to groups of "
            f"{quote_value(name)} that are also in the training table. "
            "Will the model predict for new groups?",
            "If so, split again by group, for example with scikit-learn's GroupShuffleSplit.",
            (str(name),),
        )
        yield _measure_impact(stacked, finding, is_shared, is_duplicate, groups)


def _measure_impact(
    stacked: StackedTables,
    finding: Finding,
    is_leaked: np.ndarray,
    is_excluded: np.ndarray,
    cluster_ids: np.ndarray | None,
) -> Finding:
    """Return `finding` with the test scores with and without the rows `is_leaked`.

    The rows `is_excluded` are in neither score.
    """
    finding = stacked.attach_evidence(finding, is_leaked, cluster_ids)
    leaked_fraction = is_leaked[stacked.is_test].mean()
    candidate = LeakCandidate(finding, LeakageFix(), "", min_inflation=0.01)
    try:
        ablation = AblationResult(
            candidate, *stacked.score_test_subsets([~is_excluded, ~is_excluded & ~is_leaked], cluster_ids)
        )
    except InputError:  # no target, or too few other test rows
        return (
            finding
            if leaked_fraction >= _NEGLIGIBLE_FRACTION
            else convert_to_note(finding, "So few rows have a negligible effect on the score.")
        )
    # If most test rows are leaked, too few remain for a significant difference.
    if (
        ablation.is_confirmed
        or leaked_fraction > 0.5
        or (leaked_fraction > _LARGE_FRACTION and ablation.score_inflation > candidate.min_inflation)
    ):
        return ablation.to_finding()
    return convert_to_note(ablation.to_finding(), NEGLIGIBLE_EFFECT)


def _build_shift_finding(
    stacked: StackedTables,
    detection: DetectionResult,
    is_duplicate: np.ndarray,
    auc: float,
    names: list[object],
) -> Finding:
    """Return the shift finding. Its impact compares the cross-validated score with the test score."""
    finding = Finding(
        "shift",
        Severity.WARNING if auc >= _SHIFT_WARNING_AUC else Severity.NOTE,
        f"A classifier distinguishes test rows from training rows with a ROC AUC of {auc:.2f}"
        f"{f', mostly by {format_list(names)}' if names else ''}. "
        "Cross-validation does not account for this distribution shift.",
        "Train on rows that are representative of the test rows, or --drop the columns that differ for a "
        "reason unrelated to the target.",
        tuple(map(str, names)),
        evidence=stacked.summarize_columns(names, is_duplicate),
    )
    fix = LeakageFix.from_candidates(ablation.candidate for ablation in detection.ablations.confirmed)
    absent = set(detection.context.table.columns) - set(stacked.context.table.columns)
    try:
        (test_scores,) = stacked.score_test_subsets([~is_duplicate])
        cv_scores = detection.surrogate.evaluate_fix(fix.drop_columns(*absent, *stacked.unused_columns))
    except InputError:
        return finding
    ablation = AblationResult(LeakCandidate(finding, fix, ""), cv_scores, test_scores)
    finding = ablation.to_finding()
    return replace(finding, severity=Severity.WARNING) if ablation.is_confirmed else finding
