"""Find output columns that read later rows, and measure how far ahead they read.

The table is truncated at several cutoffs. A leak that affects one row is detected only by a cutoff between
that row and the row that it reads, so the cutoffs are chosen from hints.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, islice, zip_longest

import numpy as np

from truefold.audits.features.perturbation import InputColumn
from truefold.audits.features.trials import OutputDiff, PerturbationRunner

_RARE_FRACTION = 0.2  # uniformly spaced cutoffs can miss a leak that affects a smaller fraction of rows
_INVERSE_GOLDEN_RATIO = 0.6180339887498949
_MAX_CUTOFFS = 16
_MAX_REFINEMENT_STEPS = 6


@dataclass(frozen=True)
class CutoffHint:
    """Candidate cutoffs, of which one is tested unless `column` is already known to leak."""

    time_indices: np.ndarray
    column: str | None = None


def select_cutoffs(
    hints: Iterable[CutoffHint], last_index: int, budget: int, get_leaky_columns: Callable[[], set[str]]
) -> Iterator[int]:
    """Yield up to `budget` cutoffs, one for each of `hints` that contains no previously yielded cutoff.

    A cutoff that reveals a leak in its hint's column does not count against `budget`.
    """
    visited = np.zeros(last_index + 1, bool)
    for hint in hints:
        time_indices = hint.time_indices[(hint.time_indices >= 0) & (hint.time_indices <= last_index)]
        if budget <= 0 or visited.all():
            return
        if len(time_indices) and hint.column not in get_leaky_columns() and not visited[time_indices].any():
            cutoff = int(time_indices[len(time_indices) // 2])
            visited[cutoff] = True
            yield cutoff
            budget -= hint.column not in get_leaky_columns()


def make_hints(*time_indices: int) -> list[CutoffHint]:
    return [CutoffHint(np.array([time_index])) for time_index in time_indices]


def generate_uniform_hints(last_index: int) -> Iterator[CutoffHint]:
    """Yield an infinite low-discrepancy sequence of hints, which is not aligned with weeks or months."""
    for step in count(1):
        yield from make_hints(int(step * _INVERSE_GOLDEN_RATIO % 1 * (last_index + 1)))


def merge_round_robin(*iterables: Iterable[CutoffHint]) -> list[CutoffHint]:
    return [hint for hints in zip_longest(*iterables) for hint in hints if hint is not None]


def make_sparse_change_hints(
    runner: PerturbationRunner, changes: Iterable[dict[str, np.ndarray]]
) -> list[CutoffHint]:
    """Return hints at the times of the changed rows, for the columns in which few rows changed."""
    rows: dict[str, list[np.ndarray]] = {}
    for changed_rows in changes:
        for name, indices in changed_rows.items():
            rows.setdefault(name, []).append(indices)
    hints = []
    for name, row_arrays in rows.items():
        time_indices = np.flatnonzero(
            np.bincount(np.maximum(runner.time_indices[np.concatenate(row_arrays)], 0))
        )
        if 0 < len(time_indices) <= _RARE_FRACTION * runner.timeline.last_index:
            hints.append(
                [CutoffHint(indices, name) for indices in (time_indices[:1], time_indices, time_indices[-1:])]
            )
    return merge_round_robin(*sorted(hints, key=lambda column_hints: len(column_hints[1].time_indices)))


def find_missing_run_ends(column: InputColumn, time_indices: np.ndarray) -> np.ndarray:
    """Return the time indices at which the first and the longest run of missing values end."""
    missing_times = np.flatnonzero(np.bincount(time_indices[column.codes < 0]))
    if not len(missing_times):
        return missing_times
    run_ends = np.append(np.flatnonzero(np.diff(missing_times) > 1), len(missing_times) - 1)
    return missing_times[[run_ends[0], run_ends[np.diff(run_ends, prepend=-1).argmax()]]]


def make_edge_case_hints(runner: PerturbationRunner) -> list[CutoffHint]:
    """Return hints at common special cases: missing values, rare values, extremes and gaps in time."""
    timeline = runner.timeline
    missing_hints, rare, extremes = [], [], []
    for column in runner.perturber.columns.values():
        missing_hints.append(make_hints(*find_missing_run_ends(column, timeline.time_indices)))
        if not len(column.representative_rows):
            continue
        if column.is_numeric:
            extremes.append(make_hints(*timeline.time_indices[column.representative_rows[[-1, 0]]]))
        value_counts = np.bincount(column.codes[column.codes >= 0])
        # If nearly all values are unique, as with ids, the repeated values are the special case.
        min_count = 2 if len(value_counts) > len(timeline.time_indices) / 2 else 1
        typical_count = np.median(value_counts) if min_count == 1 else np.inf
        codes = np.flatnonzero((value_counts >= min_count) & (value_counts < _RARE_FRACTION * typical_count))
        if not column.has_fractions:
            rarest = codes[np.argsort(value_counts[codes], kind="stable")[:3]]
            rare.append(
                [(value_counts[code], timeline.time_indices[column.codes == code].min()) for code in rarest]
            )
    rare_hints = make_hints(
        *(time_index for _, time_index in sorted(pair for pairs in rare for pair in pairs))
    )
    intervals = np.diff(timeline.times)
    interval_hints = make_hints(int(intervals.argmax())) if intervals.max() > intervals.min() else []
    return merge_round_robin(
        merge_round_robin(*missing_hints), rare_hints, [*interval_hints, *merge_round_robin(*extremes)]
    )


@dataclass(frozen=True)
class Counterexample:
    """An output row that changed when the data that is unavailable at `cutoff` was removed or perturbed."""

    row: int
    time_index: int
    cutoff: int
    upper_bound: int | None = None  # the row reads nothing after this time index

    @property
    def steps_ahead(self) -> int:
        return self.cutoff + 1 - self.time_index

    @classmethod
    def from_earliest_row(cls, runner: PerturbationRunner, rows: np.ndarray, cutoff: int) -> "Counterexample":
        row = int(rows[runner.time_indices[rows].argmin()])
        return cls(row, int(runner.time_indices[row]), cutoff)


def record_counterexample(
    counterexamples: dict[str, Counterexample], name: str, counterexample: Counterexample
) -> None:
    """Store `counterexample` for the column `name` if its `steps_ahead` exceeds that of the stored one."""
    if name not in counterexamples or counterexample.steps_ahead > counterexamples[name].steps_ahead:
        counterexamples[name] = counterexample


class LookAheadSearch:
    """Removes or perturbs the rows after a cutoff, and records the earlier output rows that change."""

    def __init__(self, runner: PerturbationRunner) -> None:
        self.runner, self.timeline = runner, runner.timeline
        self.counterexamples: dict[str, Counterexample] = {}
        self.was_tested = False
        self.filters_on_later_rows = False  # whether the set of output rows depends on later rows

    def find_counterexamples(self) -> None:
        last_index = self.timeline.last_index - 1
        uniform_hints = generate_uniform_hints(last_index)
        initial_hints = [*islice(uniform_hints, 2), *make_hints(last_index, 0)]
        hints = chain(initial_hints, self._propose_cutoffs(), uniform_hints)
        for cutoff in select_cutoffs(hints, last_index, _MAX_CUTOFFS, lambda: set(self.counterexamples)):
            self._record_changes(self._find_changed_rows(cutoff), cutoff)
        # A maximum or quantile that the early rows determine changes only for out-of-range values.
        for cutoff, high in (
            (last_index * 3 // 4, True),
            (last_index * 3 // 4, False),
            (last_index // 3, True),
        ):
            if diff := self._run_perturbed(cutoff, continuous_only=True, high=high):
                self._record_changes(
                    {
                        name: rows
                        for name, rows in diff.changed_rows.items()
                        if name not in self.counterexamples
                    },
                    cutoff,
                )
        if self.filters_on_later_rows or self.runner.failures:
            self._run_with_gap(last_index // 2)
        self._refine_distances()

    def _run_with_gap(self, cutoff: int) -> None:
        """Remove a block of rows after `cutoff`, but keep the last rows.

        This changes the following times and ids, which are never perturbed.
        """
        time_indices = self.timeline.time_indices
        rows = np.flatnonzero(
            (time_indices <= cutoff) | (time_indices > cutoff + 1 + (self.timeline.last_index - cutoff) // 4)
        )
        if diff := self.runner.run_variant(self.runner.time_indices <= cutoff, rows):
            for name in diff.changed_rows.keys() - self.counterexamples.keys():
                if name not in self._order_dependent_columns:
                    self._record_changes({name: diff.changed_rows[name]}, cutoff)

    def _propose_cutoffs(self) -> Iterator[CutoffHint]:
        yield from self._make_backfill_hints()
        yield from merge_round_robin(self._make_cross_row_hints(), make_edge_case_hints(self.runner))

    def _make_backfill_hints(self) -> list[CutoffHint]:
        """Return hints for backfilled columns, by perturbing each column after a run of missing values."""
        runner, hints = self.runner, []
        run_ends = {
            name: find_missing_run_ends(column, self.timeline.time_indices)
            for name, column in runner.perturbable_columns.items()
        }
        plans = (tuple((name, int(pair[k])) for name, pair in run_ends.items() if len(pair)) for k in (0, 1))
        for cutoffs in dict.fromkeys(plans):
            edits = {
                name: runner.perturbable_columns[name].swap_values(
                    self.timeline.time_indices > cutoff, runner.rng
                )
                for name, cutoff in cutoffs
            }
            if len(edits) > 1 and (diff := runner.run_variant(runner.time_indices >= 0, edits=edits)):
                for name, rows in diff.changed_rows.items():
                    first_time = runner.time_indices[rows].min()
                    at_first_time = self.timeline.time_indices == first_time
                    nearby_cutoffs = [
                        cutoff
                        for source, cutoff in cutoffs
                        if cutoff >= first_time
                        and runner.perturbable_columns[source].codes[at_first_time].min() < 0
                    ]
                    hints += [CutoffHint(np.array([min(nearby_cutoffs)]), name)] if nearby_cutoffs else []
        return hints

    def _make_cross_row_hints(self) -> list[CutoffHint]:
        """Return hints for the output rows that change when half of the time indices are removed.

        Those rows depend on other rows, which may be later ones.
        """
        time_indices = np.arange(self.timeline.last_index + 1)
        halves = [time_indices % 2 == 0, self.runner.rng.random(len(time_indices)) < 0.5]
        diffs = [
            self.runner.run_variant(
                kept[self.runner.time_indices], np.flatnonzero(kept[self.timeline.time_indices])
            )
            for half in halves
            for kept in (half, ~half)
            if self.timeline.last_index > _MAX_CUTOFFS
        ]
        return make_sparse_change_hints(self.runner, (diff.changed_rows for diff in diffs if diff))

    def _find_changed_rows(self, cutoff: int) -> dict[str, np.ndarray]:
        """Return the rows that change when the table is truncated at `cutoff`, by output column.

        If truncation is inconclusive, the later rows are perturbed instead.
        """
        compare_mask = self.runner.time_indices <= cutoff
        truncated = self.runner.run_variant(
            compare_mask, np.flatnonzero(self.timeline.time_indices <= cutoff)
        )
        changed_rows = dict(truncated.changed_rows) if truncated else {}
        candidates = (
            changed_rows.keys() - self.counterexamples.keys() - truncated.missingness_changed
            if truncated
            else set()
        )
        ambiguous = candidates & self._order_dependent_columns if candidates else set()
        if truncated:
            self.was_tested |= bool(truncated.compared_mask.any())
            self.filters_on_later_rows |= bool(
                (compare_mask & ~truncated.compared_mask & (self.runner.matcher.source_rows >= 0)).any()
            )
            if truncated.is_complete and not ambiguous:
                return changed_rows
        perturbed = self._run_perturbed(cutoff, continuous_only=False) or self._run_perturbed(
            cutoff, continuous_only=True
        )
        if perturbed is None:
            return changed_rows
        changed_rows = {name: rows for name, rows in changed_rows.items() if name not in ambiguous}
        for name, rows in perturbed.changed_rows.items():
            # A value that did not change under truncation does not depend on later rows.
            is_conclusive = (
                truncated is not None and name in truncated.compared_columns and name not in ambiguous
            )
            if len(rows := rows[~truncated.compared_mask[rows]] if truncated and is_conclusive else rows):
                changed_rows[name] = np.union1d(changed_rows.get(name, rows), rows)
        return changed_rows

    def _run_perturbed(
        self, cutoff: int, *, continuous_only: bool, high: bool | None = None
    ) -> OutputDiff | None:
        """Run the function with the rows after `cutoff` perturbed.

        If `high` is None, the new values are other values of the same column, except in key columns.
        Otherwise they are out of range.
        """
        later, rng = self.timeline.time_indices > cutoff, self.runner.rng
        # A column that is a matching key must not receive the value of an earlier row.
        edits = {
            name: column.swap_values(later, rng)
            if high is None and name not in self.runner.matcher.keys
            else column.move_out_of_range(later, rng, high=high is not False)
            for name, column in self.runner.perturbable_columns.items()
            if column.is_continuous or not continuous_only
        }
        diff = self.runner.run_variant(self.runner.time_indices <= cutoff, edits=edits) if edits else None
        self.was_tested |= bool(diff and diff.compared_mask.any())
        return diff

    @cached_property
    def _order_dependent_columns(self) -> set[str]:
        """The output columns that depend on row order, which an unstable sort changes under truncation."""
        if self.timeline.is_sorted and not self.timeline.has_ties:
            return set()
        rows = self.runner.perturber.all_rows
        tie_breakers = [-rows, self.runner.rng.permutation(rows)][: 1 + self.timeline.has_ties]
        compare_mask = self.runner.time_indices >= 0
        diffs = (
            self.runner.run_variant(compare_mask, np.lexsort((tie_breaker, self.timeline.time_indices)))
            for tie_breaker in tie_breakers
        )
        return {name for diff in diffs if diff for name in diff.changed_rows}

    def _record_changes(self, changed_rows: dict[str, np.ndarray], cutoff: int) -> None:
        for name, rows in changed_rows.items():
            record_counterexample(
                self.counterexamples, name, Counterexample.from_earliest_row(self.runner, rows, cutoff)
            )

    def _refine_distances(self) -> None:
        """Advance each counterexample's cutoff by exponential search, until its row no longer changes."""
        stride = dict.fromkeys(self.counterexamples, 1)
        for _ in range(_MAX_REFINEMENT_STEPS):
            next_cutoffs = {}
            for name, example in self.counterexamples.items():
                upper_bound = self.timeline.last_index if example.upper_bound is None else example.upper_bound
                remaining = upper_bound - example.cutoff
                if remaining > 1:
                    next_cutoffs[name] = example.cutoff + min(stride[name], remaining // 2)
            if not next_cutoffs:
                break
            cutoffs = list(next_cutoffs.values())
            cutoff = max(cutoffs, key=cutoffs.count)
            changed_rows = self._find_changed_rows(cutoff)
            for name, example in self.counterexamples.items():
                if example.cutoff < cutoff < (example.upper_bound or self.timeline.last_index):
                    stride[name] *= 4
                    has_changed = example.row in changed_rows.get(name, ())
                    self.counterexamples[name] = (
                        replace(example, cutoff=cutoff)
                        if has_changed
                        else replace(example, upper_bound=cutoff)
                    )
