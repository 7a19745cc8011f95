"""Find output columns that read values before they are available: targets and delayed columns."""

from collections.abc import Iterator
from itertools import chain, islice, product

import numpy as np

from truefold.audits.features.look_ahead import (
    Counterexample,
    CutoffHint,
    find_missing_run_ends,
    generate_uniform_hints,
    make_edge_case_hints,
    make_hints,
    make_sparse_change_hints,
    merge_round_robin,
    record_counterexample,
    select_cutoffs,
)
from truefold.audits.features.trials import OutputDiff, PerturbationRunner

_MAX_CUTOFFS = 10


class AvailabilitySearch:
    """Perturbs unavailable values and records the output columns that change.

    `available_from` maps an input column to the first time index at which each row's value may be read.
    """

    def __init__(self, runner: PerturbationRunner, available_from: dict[str, np.ndarray]) -> None:
        self.runner, self.timeline, self.available_from = runner, runner.timeline, available_from
        self.counterexamples: dict[str, Counterexample] = {}
        # By output column, (row, cutoff) for rows that changed at a cutoff equal to their own time.
        self.changes_at_cutoff: dict[str, list[tuple[int, int]]] = {}
        self.was_tested = False

    def find_counterexamples(self) -> None:
        uniform_hints = generate_uniform_hints(self.timeline.last_index)
        hints = chain(islice(uniform_hints, 3), self._propose_cutoffs(uniform_hints))
        # Try the maximum and minimum first: they cross any threshold, even one that few rows exceed.
        extremes = iter((True, False))
        for cutoff in select_cutoffs(
            hints, self.timeline.last_index, _MAX_CUTOFFS, lambda: set(self.counterexamples)
        ):
            unavailable = {name: self._mask_unavailable_values(name, cutoff) for name in self.available_from}
            diff = self._run_perturbed(unavailable, self.runner.time_indices <= cutoff, next(extremes, None))
            for name, rows in diff.changed_rows.items() if diff else ():
                record_counterexample(
                    self.counterexamples, name, Counterexample.from_earliest_row(self.runner, rows, cutoff)
                )
                if len(cutoff_rows := rows[self.runner.time_indices[rows] == cutoff]):
                    self.changes_at_cutoff.setdefault(name, []).append((int(cutoff_rows[0]), cutoff))

    def find_same_row_target_leaks(self, target: str) -> dict[str, int]:
        """Map each leaky column that depends on the `target` of its own row to an example row."""
        leaky_rows: dict[str, int] = {}
        visited, source_rows = set(), self.runner.matcher.source_rows
        for name, changes in self.changes_at_cutoff.items():
            for (row, cutoff), high in product(changes[:2], (True, False)):
                unavailable = self._mask_unavailable_values(target, cutoff)
                # An output row without a single source row corresponds to all input rows of its time.
                source_mask = (
                    self.runner.perturber.all_rows == source_rows[row]
                    if source_rows[row] >= 0
                    else self.timeline.time_indices == cutoff
                )
                if np.array_equal(source_mask, unavailable):
                    leaky_rows.setdefault(name, row)
                if name not in leaky_rows and (row, high) not in visited:
                    visited.add((row, high))
                    diff = self._run_perturbed(
                        {target: source_mask}, np.arange(len(source_rows)) == row, high
                    )
                    leaky_rows = dict.fromkeys(diff.changed_rows if diff else (), row) | leaky_rows
        return leaky_rows

    def _mask_unavailable_values(self, name: str, cutoff: int) -> np.ndarray:
        """Return a mask of the rows up to `cutoff` whose value of column `name` is unavailable at `cutoff`.

        `LookAheadSearch` checks the rows after `cutoff`.
        """
        return (self.timeline.time_indices <= cutoff) & (self.available_from[name] > cutoff)

    def _propose_cutoffs(self, uniform_hints: Iterator[CutoffHint]) -> Iterator[CutoffHint]:
        """Perturb even and then odd time indices, and yield hints for the columns that change, if any."""
        time_indices, changes, same_parity_changes = self.runner.time_indices, [], []
        for parity in (0, 1):
            diff = self._run_perturbed(
                dict.fromkeys(self.available_from, self.timeline.time_indices % 2 == parity),
                time_indices >= 0,
            )
            if diff is None:
                yield from chain(make_edge_case_hints(self.runner), uniform_hints)
                return
            changes.append(diff.changed_rows)
            same_parity_changes.append(
                {name: rows[time_indices[rows] % 2 == parity] for name, rows in diff.changed_rows.items()}
            )
        if not any(changes):
            return
        first_changes = sorted(
            (time_indices[rows].min(), name)
            for changed_rows in changes
            for name, rows in changed_rows.items()
        )
        earliest = {name: time_index for time_index, name in reversed(first_changes)}
        columns = self.runner.perturber.columns
        after_missing_runs = make_hints(
            *(
                end + 1
                for name in self.available_from
                for end in find_missing_run_ends(columns[name], self.timeline.time_indices)
            )
        )
        yield from make_hints(0)
        yield from merge_round_robin(
            make_sparse_change_hints(self.runner, same_parity_changes),
            after_missing_runs + make_edge_case_hints(self.runner),
            [CutoffHint(np.array([time_index]), name) for name, time_index in earliest.items()],
        )
        yield from uniform_hints

    def _run_perturbed(
        self, masks: dict[str, np.ndarray], compare_mask: np.ndarray, high: bool | None = None
    ) -> OutputDiff | None:
        """Run the function with the input cells in `masks` perturbed, and compare the `compare_mask` rows.

        The cells are set to the column's maximum if `high` is True, to its minimum if False, and to other
        values of the column if None.
        """
        columns, rng = self.runner.perturber.columns, self.runner.rng
        edits = {
            name: columns[name].swap_values(rows, rng)
            if high is None
            else columns[name].set_to_extreme(rows, high=high)
            for name, rows in masks.items()
        }
        diff = self.runner.run_variant(compare_mask, edits=edits)
        self.was_tested |= bool(diff and diff.compared_mask.any())
        return diff
