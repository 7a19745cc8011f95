"""Point-in-time evaluation: train on the late values, and test on the values at prediction time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truefold.audits.ablation import AblationResult
from truefold.audits.candidates import (
    LeakageFix,
    LeakCandidate,
    convert_to_note,
    format_options,
    make_drop_candidate,
)
from truefold.audits.context import AuditContext, FeatureType, sample_balanced_rows
from truefold.audits.snapshots.accumulation import ABLATION_CONFIG, MAX_ABLATED_COLUMNS
from truefold.audits.snapshots.history import ColumnChange
from truefold.audits.surrogate import FULL_CONFIG, SurrogateConfig, SurrogateModel
from truefold.core.errors import InputError
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import format_list

MAX_FINDING_ROWS = 1_000  # in `Finding.rows`
_MIN_RECORDS = 30
_MIN_INFLATION = 0.01


class PointInTimeEvaluator:
    """Scores `changes` on a table that holds `rows` twice: with the late values, then with the early ones."""

    def __init__(
        self,
        context: AuditContext,
        changes: dict[Any, ColumnChange],
        rows: np.ndarray,
        record_ids: np.ndarray | None = None,
        unused: Sequence[Any] = (),
    ) -> None:
        self._changes = changes
        sampled_rows = sample_balanced_rows(
            context.dataset, np.intersect1d(rows, context.rows), FULL_CONFIG.max_rows, context.seed
        )
        indices, tiled_rows = np.searchsorted(rows, sampled_rows), np.tile(sampled_rows, 2)
        table, types = context.table.iloc[tiled_rows].reset_index(drop=True), dict(context.column_types.types)
        for name, change in changes.items():
            values = pd.concat([change.late.iloc[indices], change.early.iloc[indices]], ignore_index=True)
            table[name] = values - values.min() if values.dtype.kind == "M" else values
            types[name] = (
                FeatureType.NUMERIC
                if values.dtype.kind != "O"
                else FeatureType.TEXT
                if types[name] == FeatureType.TEXT
                else FeatureType.CATEGORICAL
            )
        metadata = replace(context.metadata, time=None).take(tiled_rows)
        if metadata.groups is None and record_ids is not None and record_ids.max() + 1 < len(record_ids):
            metadata = replace(metadata, groups=np.tile(record_ids[indices], 2))
        groups = None if metadata.groups is None else pd.factorize(metadata.groups)[0]
        dataset = replace(context.dataset, features=np.empty((len(context.dataset), 0))).take(tiled_rows)
        dataset = replace(dataset, metadata=replace(metadata, groups=groups, families=None))
        column_types = replace(context.column_types, types=types)
        self._context = replace(
            context, dataset=dataset, table=table, column_types=column_types, fix=LeakageFix()
        )
        excluded_columns = *context.fix.drop, *context.column_types.id_columns, *unused
        self._unused_columns = tuple(name for name in excluded_columns if name not in changes)
        self._recorded_at_columns = [name for name in unused if name in context.table]

    def assess_finding(self, finding: Finding, *, is_fixable: bool = True) -> LeakCandidate | Finding:
        """Return `finding` with its impact, as a leak candidate if it is confirmed and `is_fixable`."""
        names = list(self._changes)
        try:
            ablation = self._run_ablation(finding, FULL_CONFIG)
        except InputError as error:
            message = f"{finding.message} The early values cannot be scored: {str(error).rstrip('.')}."
            finding = replace(finding, severity=Severity.WARNING, message=message)
        else:
            finding = ablation.to_finding()
            if not ablation.is_confirmed:
                return _downgrade_finding(finding, ablation)
            names = self._select_inflating_columns(finding)
            message = f"{finding.message} A model trained on the late values scores worse on the early ones"
            attribution = f", because of {format_list(names)}" if len(names) < len(self._changes) else ""
            finding = replace(finding, message=f"{message}{attribution}.")
        if not is_fixable:
            return finding
        names += self._recorded_at_columns
        drop_options = " ".join(format_options("--drop", names))
        fix_message = f"{finding.fix} Alternatively, use {drop_options} (drop={names!r})."
        return make_drop_candidate(replace(finding, fix=fix_message), names, is_certain=True)

    def _run_ablation(
        self, finding: Finding, config: SurrogateConfig, dropped_columns: Sequence[Any] = ()
    ) -> AblationResult:
        size = len(self._context.dataset)
        if size < 2 * _MIN_RECORDS:
            raise InputError(f"at least {_MIN_RECORDS} records are required")
        scores = SurrogateModel(self._context, config, np.arange(size)).score_two_versions(
            (*self._unused_columns, *dropped_columns)
        )
        return AblationResult(LeakCandidate(finding, LeakageFix(), "", min_inflation=_MIN_INFLATION), *scores)

    def _select_inflating_columns(self, finding: Finding) -> list[Any]:
        """Return the columns whose late values may inflate the score.

        Each column is evaluated separately, because redundant features would mask each other.
        """
        names = list(self._changes)
        if len(names) == 1:
            return names
        sample = self._context.make_sample(np.arange(len(self._context.dataset) // 2), names)
        ablated = [sample.names[index] for index in sample.select_top_columns(MAX_ABLATED_COLUMNS, -np.inf)]
        negligible = [
            name
            for name in ablated
            if not self._run_ablation(
                finding, ABLATION_CONFIG, [other for other in names if other != name]
            ).is_confirmed
        ]
        return [name for name in names if name not in negligible] or names


def _downgrade_finding(finding: Finding, ablation: AblationResult) -> Finding:
    """Return `finding` as a note if `ablation` shows a negligible effect, and otherwise as a warning."""
    interval = ablation.compute_impact().interval
    if interval is not None and interval[1] < _MIN_INFLATION:
        return convert_to_note(finding, "The score is about the same on the early values.")
    message = f"{finding.message} The data cannot show whether the effect on the score is negligible."
    return replace(finding, severity=Severity.WARNING, message=message)
