"""Leak candidates, the fixes that remove them, and the advice text that several checks share."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from truefold.core.dataset import Dataset
from truefold.core.findings import Advice, Finding, Severity
from truefold.core.formatting import format_list

NEGLIGIBLE_EFFECT = "Their effect on the score is negligible."


@dataclass(frozen=True, eq=False)
class LeakageFix:
    """Columns to drop and constraints on the folds. Each array has one value per row of the dataset."""

    drop: tuple[Any, ...] = ()
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    duplicate_ids: np.ndarray | None = None  # the duplicate cluster of each row
    copy_ids: np.ndarray | None = None  # as in `SampleMetadata`; requires `duplicate_ids`
    is_synthetic: np.ndarray | None = None  # mask of the rows to exclude
    has_near_duplicates: bool | None = None  # whether `duplicate_ids` includes near-duplicates

    @classmethod
    def from_candidates(cls, candidates: Iterable["LeakCandidate"]) -> "LeakageFix":
        """Combine the fixes of `candidates`.

        If two set the same array, the later one is used: it was detected with the earlier fix applied, and
        includes it.
        """
        fields: dict[str, Any] = {}
        drop: list[Any] = []
        for candidate in candidates:
            fields |= {name: value for name, value in vars(candidate.fix).items() if value is not None}
            drop += candidate.fix.drop
        return cls(**fields).drop_columns(*drop)

    def drop_columns(self, *names: Any) -> "LeakageFix":
        """Return a copy of this fix that also drops the columns `names`."""
        return replace(self, drop=tuple(dict.fromkeys([*names, *self.drop])))

    @property
    def changes_folds(self) -> bool:
        arrays = self.groups, self.time, self.duplicate_ids, self.is_synthetic
        return any(array is not None for array in arrays)

    def apply_to_rows(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with the row constraints applied. The caller drops the columns."""
        metadata = dataset.metadata
        metadata = replace(
            metadata,
            groups=metadata.groups if self.groups is None else self.groups,
            time=metadata.time if self.time is None else self.time,
            families=metadata.families if self.duplicate_ids is None else self.duplicate_ids,
            copy_ids=metadata.copy_ids if self.copy_ids is None else self.copy_ids,
        )
        dataset = replace(dataset, metadata=metadata)
        return dataset if self.is_synthetic is None else dataset.take(np.flatnonzero(~self.is_synthetic))


@dataclass(frozen=True, eq=False)
class LeakCandidate:
    """A suspected leak and its fix. It is reported only if an ablation confirms it."""

    finding: Finding  # reported if the fix lowers the score
    fix: LeakageFix
    action: str  # a clause that describes the fix, such as "'id' is dropped"
    options: tuple[str, ...] = ()  # the options of `truefold evaluate` that apply the fix
    min_inflation: float = 0.02  # the smallest score inflation that counts, in AUC, accuracy or R²
    min_error_fraction: float = 0  # the same, as a fraction of the error that remains after the fix
    is_certain: bool = False  # confirmed regardless of the score inflation
    negligible_note: Finding | None = None  # reported if the score inflation is negligible
    group_key: tuple[Any, str] | None = None  # the column and code part from which `fix.groups` was read

    @property
    def is_uncertain_target_leak(self) -> bool:
        """Whether this is a target leak only if its columns are unavailable at prediction time."""
        return self.finding.code == "target-leak" and not self.is_certain

    def to_unfixable_finding(self, reason: str) -> Finding:
        reason = reason.rstrip(".")
        explanation = f"There is no corrected score, because the fix cannot be evaluated: {reason}."
        return replace(self.finding, message=f"{self.finding.message} {explanation}", fix_error=reason)


def convert_to_note(finding: Finding, reason: str) -> Finding:
    """Return `finding` with severity NOTE and with `reason` appended to its message."""
    return replace(finding, severity=Severity.NOTE, message=f"{finding.message} {reason}")


class SkippedCheck(NamedTuple):
    """Yielded by a check that cannot run on this data."""

    reason: str


def format_options(flag: str, values: Sequence[Any]) -> tuple[str, ...]:
    """Return one shell-quoted `flag VALUE` option for each of `values`."""
    return tuple(
        f"{flag}{'=' if str(value).startswith('-') else ' '}{shlex.quote(str(value))}" for value in values
    )


def build_advice(candidates: Sequence[LeakCandidate], *, use_options: bool = True) -> Advice:
    """Return the `Advice` that describes the fixes of `candidates`.

    It lists their own command-line options if `use_options` is True and every fix that needs options has
    them. Otherwise it lists `--remedied`.
    """
    drop_candidates = [candidate for candidate in candidates if not candidate.fix.changes_folds]
    actions = (
        [_format_drop_action(LeakageFix.from_candidates(drop_candidates).drop)] if drop_candidates else []
    )
    actions += [candidate.action for candidate in candidates if candidate not in drop_candidates]
    # Exact duplicates need no option: the default folds of `evaluate` already handle them.
    if use_options and all(
        candidate.options or candidate.finding.code == "duplicates" for candidate in candidates
    ):
        return Advice(
            tuple(actions),
            tuple(dict.fromkeys(option for candidate in candidates for option in candidate.options)),
        )
    return Advice(tuple(actions), ("--remedied",))


def _format_drop_action(names: Sequence[Any]) -> str:
    return f"{format_list(names)} {'is' if len(names) == 1 else 'are'} dropped"


def format_drop_advice(names: Sequence[Any], severity: Severity) -> str:
    """Return the advice to drop the columns `names`.

    If `severity` is not ERROR, the advice offers both `--drop` and `--allow`.
    """
    drop = f"{' '.join(format_options('--drop', names))} (drop={list(names)!r})"
    if severity is Severity.ERROR:
        return f"Remove {'it' if len(names) == 1 else 'them'} with {drop}."
    return f"If not, use {drop}. If so, use {' '.join(format_options('--allow', names))}."


def make_drop_candidate(finding: Finding, names: Sequence[Any], **criteria: Any) -> LeakCandidate:
    """Return a candidate whose fix drops the columns `names`. `criteria` are fields of `LeakCandidate`."""
    return LeakCandidate(
        finding,
        LeakageFix(drop=tuple(names)),
        _format_drop_action(names),
        format_options("--drop", names),
        **criteria,
    )
