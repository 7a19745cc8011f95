"""Run the table checks until they find nothing new, then measure each leak candidate by ablation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from truefold.audits.ablation import (
    AblationSummary,
    find_important_features,
    iter_forecast_findings,
    run_ablation,
)
from truefold.audits.candidates import LeakageFix, LeakCandidate, SkippedCheck
from truefold.audits.context import AuditContext, ColumnTypeInfo
from truefold.audits.surrogate import FULL_CONFIG, SurrogateModel
from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.discovery import import_submodules
from truefold.core.findings import Finding, ImportantFeatures, Severity
from truefold.metrics.comparison import ScoredPredictions

_MIN_ROWS = 20
_MAX_PASSES = 3
# The fixes for these codes cannot reveal a leak to an earlier check, so they need no further pass.
_NON_MASKING_CODES = {"id-leak", "shared-groups", "time-order"}


@dataclass(frozen=True)
class DetectionResult:
    """The outcome of `detect_leaks`."""

    context: AuditContext
    surrogate: SurrogateModel
    ablations: AblationSummary
    notes: list[Finding]
    skipped_checks: dict[str, str]  # the reason, by finding code
    important_features: ImportantFeatures | None


def load_table_checks() -> dict[str, ModuleType]:
    """Return the check modules by finding code, in execution order."""
    modules = [
        item for item in import_submodules("truefold.audits.checks").items() if hasattr(item[1], "check")
    ]
    return {
        name.replace("_", "-"): module for name, module in sorted(modules, key=lambda item: item[1].ORDER)
    }


def get_uncheckable_reason(dataset: Dataset) -> str | None:
    """Return why the checks cannot run on `dataset`, or None if they can."""
    X = dataset.features
    if len(dataset) < _MIN_ROWS:
        return f"with fewer than {_MIN_ROWS} rows, any pattern may be due to chance"
    if sparse.issparse(X) or len(getattr(X, "shape", ())) > 2 or _has_list_like_cells(X):
        return "the checks require a dense table of scalar values"
    is_square = isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.shape == (len(X), len(X))
    return "X is a kernel or distance matrix" if is_square and np.allclose(X[0], X[:, 0]) else None


def _has_list_like_cells(X: dataframes.Features) -> bool:
    """Return whether the first rows of `X` have list-like cells."""
    head = X.head(_MIN_ROWS) if isinstance(X, pd.DataFrame) else dataframes.take(X, np.arange(_MIN_ROWS))
    if isinstance(head, list):
        return any(map(is_list_like, head))
    table = dataframes.to_pandas(head)
    is_object = [dtype.kind == "O" and not isinstance(dtype, pd.StringDtype) for dtype in table.dtypes]
    return any(map(is_list_like, table.loc[:, is_object].to_numpy().flat))


def make_audit_context(
    dataset: Dataset, allowed_columns: Any, seed: int, *, duplicates_checked: bool = False
) -> AuditContext:
    table = dataframes.to_pandas(dataset.features)
    return AuditContext(
        dataset,
        table,
        ColumnTypeInfo.from_dataset(dataset, table),
        frozenset(allowed_columns),
        seed,
        duplicates_checked,
    )


def detect_leaks(
    context: AuditContext, *, unused: Sequence[Any] = (), declared: Sequence[LeakCandidate] = ()
) -> DetectionResult:
    """Run all checks, and measure their candidates with a surrogate model.

    `unused` are columns that the user's model already excludes. `declared` are candidates for the groups and
    time that the user specified, which need no detection.
    """
    candidates, check_findings, skipped_checks = _run_checks(context, list(declared))
    candidates = [
        candidate
        for candidate in candidates
        if candidate.fix.changes_folds or set(candidate.fix.drop) - set(unused)
    ]
    surrogate = SurrogateModel(context.apply_candidates(candidates), FULL_CONFIG)

    def score_without(removed: list[LeakCandidate], restored: LeakCandidate | None) -> ScoredPredictions:
        fix = LeakageFix.from_candidates(removed).drop_columns(*unused)
        if restored is None or restored.fix.time is None:
            return surrogate.evaluate_fix(fix)
        # Walk-forward folds have fewer training rows. Match their size, or that would count as inflation.
        return surrogate.evaluate_fix(
            fix,
            LeakageFix.from_candidates(
                candidate for candidate in candidates if candidate in (*removed, restored)
            ),
        )

    ablations = run_ablation(candidates, score_without, lambda ablation: ablation.is_confirmed)
    confirmed = [ablation.candidate for ablation in ablations.confirmed]
    corrected_context = context.apply_candidates(
        [*confirmed, *(candidate for candidate, _ in ablations.unfixable)]
    )
    important_features = find_important_features(corrected_context, unused)
    notes = [*check_findings, *iter_forecast_findings(context, surrogate, confirmed, unused)]
    confirmed_codes = {candidate.finding.code for candidate in confirmed}
    for ablation in ablations.negligible:
        if (note := ablation.candidate.negligible_note) and note.code not in confirmed_codes:
            notes.append(replace(note, impact=ablation.compute_impact()))
    return DetectionResult(context, surrogate, ablations, notes, skipped_checks, important_features)


def _run_checks(
    context: AuditContext, candidates: list[LeakCandidate]
) -> tuple[list[LeakCandidate], list[Finding], dict[str, str]]:
    """Return the leak candidates, the findings that have no fix, and the reason for each skipped check."""
    context = context.apply_candidates(candidates)
    skipped_checks: dict[str, str] = {}
    findings_by_code: dict[str, list[Finding]] = {}
    for pass_index in range(_MAX_PASSES):
        previous = set(candidates)
        for code, module in load_table_checks().items():
            results = list(module.check(context))
            if not pass_index and (
                reasons := [result.reason for result in results if isinstance(result, SkippedCheck)]
            ):
                skipped_checks[code] = reasons[0]
            if findings := [result for result in results if isinstance(result, Finding)]:
                findings_by_code[code] = findings
            if new_candidates := [result for result in results if isinstance(result, LeakCandidate)]:
                candidates = [
                    candidate
                    for candidate in candidates
                    if not _is_redundant_target_leak(candidate, new_candidates)
                ] + new_candidates
                context = context.apply_candidates(candidates)
        if {candidate.finding.code for candidate in {*candidates} - previous} <= _NON_MASKING_CODES:
            break
    all_findings = [finding for findings in findings_by_code.values() for finding in findings]
    return candidates, all_findings, skipped_checks


def _is_redundant_target_leak(candidate: LeakCandidate, new_candidates: list[LeakCandidate]) -> bool:
    """Return whether `candidate` is a target leak whose columns are all dropped by `new_candidates`."""
    is_error = candidate.finding.severity is Severity.ERROR
    explaining = [
        other for other in new_candidates if other.finding.severity is Severity.ERROR or not is_error
    ]
    explained_columns = set(LeakageFix.from_candidates(explaining).drop)
    return candidate.finding.code == "target-leak" and explained_columns.issuperset(candidate.fix.drop)
