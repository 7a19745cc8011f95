"""Check a feature function for output columns that depend on later rows or on the target."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from truefold.audits.features.availability import AvailabilitySearch
from truefold.audits.features.comparison import IndexLevel
from truefold.audits.features.look_ahead import Counterexample, LookAheadSearch
from truefold.audits.features.perturbation import TablePerturber
from truefold.audits.features.timeline import Timeline
from truefold.audits.features.trials import PerturbationRunner
from truefold.core import dataframes
from truefold.core.errors import InputError
from truefold.core.findings import Finding, Severity
from truefold.core.formatting import format_count, format_list, quote_value
from truefold.core.validation import validate_seed
from truefold.io import find_column, read_table, to_times
from truefold.reports.mixins import BaseReportMixin

_NONDETERMINISTIC_MESSAGE = (
    "the function is not deterministic: it returned different values for the same table. Set its random seed."
)


@dataclass(frozen=True)
class FeatureFinding(Finding):
    """A `Finding` about one output column of a feature function.

    Attributes:
        ahead: The number of time steps from the example row until all the values that it reads are
            available. It is 0 if the column reads a target of the same time.
    """

    ahead: int = 0


def make_look_ahead_finding(
    runner: PerturbationRunner, name: str, counterexample: Counterexample
) -> FeatureFinding:
    timeline = runner.timeline
    distance = timeline.format_distance(counterexample.time_index, counterexample.steps_ahead)
    if (
        counterexample.cutoff + 1 == timeline.last_index
        and counterexample.steps_ahead > timeline.last_index / 2
    ):
        description = f"reads to the end of the table, {distance} ahead"
        fix = "Use an expanding or trailing window, or fit the statistic inside the model's pipeline."
    else:
        is_exact = counterexample.cutoff + 1 == (counterexample.upper_bound or timeline.last_index)
        description = f"reads {'' if is_exact else 'at least '}{distance} ahead"
        fix = "Read only earlier rows: use a positive shift, a trailing window or a forward fill."
    example = f"changes with the rows after {timeline.format_time(counterexample.cutoff)}"
    return _make_feature_finding(
        runner, "look-ahead", name, description, counterexample.row, example, fix, counterexample.steps_ahead
    )


def make_target_leak_finding(runner: PerturbationRunner, name: str, row: int, target: str) -> FeatureFinding:
    description = f"is computed from the target {quote_value(target)} of the same row"
    fix = "Drop it, or compute it from earlier targets only: shift first, then apply windows or means."
    return _make_feature_finding(
        runner, "target-in-features", name, description, row, "changes with its target", fix, 0
    )


def make_concurrent_target_finding(
    runner: PerturbationRunner, name: str, counterexample: Counterexample, target: str
) -> FeatureFinding:
    description = (
        f"reads the target {quote_value(target)} of other rows at the same time, which is not yet available"
    )
    fix = "Use only the targets of earlier times. If these rows are sequential, pass a finer time column."
    return _make_feature_finding(
        runner, "look-ahead", name, description, counterexample.row, "changes with them", fix, 0
    )


def make_unavailable_value_finding(
    runner: PerturbationRunner, name: str, counterexample: Counterexample, sources: list[str]
) -> FeatureFinding:
    source = quote_value(sources[0]) if len(sources) == 1 else f"one of {format_list(sources)}"
    distance = runner.timeline.format_distance(counterexample.time_index, counterexample.steps_ahead)
    description = f"reads {source} {distance} before it is available"
    example = f"changes with values that arrive after {runner.timeline.format_time(counterexample.cutoff)}"
    fix = "Drop it, or shift its input by the full horizon or delay."
    return _make_feature_finding(
        runner, "look-ahead", name, description, counterexample.row, example, fix, counterexample.steps_ahead
    )


def _make_feature_finding(
    runner: PerturbationRunner,
    code: str,
    name: str,
    description: str,
    row: int,
    example: str,
    fix: str,
    ahead: int,
) -> FeatureFinding:
    source_row, time_index = int(runner.matcher.source_rows[row]), max(int(runner.time_indices[row]), 0)
    location = f"row {source_row}" if source_row >= 0 else f"row {row} of the output"
    time = runner.timeline.format_time(time_index)
    message = f"{quote_value(name)} {description}: its value in {location} ({time}) {example}."
    rows = (source_row if source_row >= 0 else row,)
    return FeatureFinding(code, Severity.ERROR, message, fix, (name,), rows, ahead=ahead)


@dataclass(frozen=True, repr=False)
class FeatureCheck(BaseReportMixin):
    """The result of `check_features`.

    Attributes:
        findings: The leaks, in the order of the output columns. Each is a `Finding` with the additional
            attribute `ahead`: the number of time steps that the column reads ahead.
        clean: The output columns that did not change in any run.
        unchecked: The output columns that could not be checked, with the reason for each.
        deterministic: Whether the function returned the same rows and values for the same table.
        runs: The number of times that the function was called.
        notes: Other observations, such as runs in which the function failed.
    """

    view = "features"

    findings: tuple[FeatureFinding, ...]
    clean: tuple[str, ...]
    unchecked: dict[str, str]
    deterministic: bool
    runs: int
    notes: tuple[str, ...]


def check_features(
    function: Callable[[Any], Any],
    table: Any,
    *,
    time: Any,
    target: Any = None,
    horizon: Any = None,
    delays: Mapping[Any, Any] | None = None,
    allow: Any = (),
    seed: int = 0,
) -> FeatureCheck:
    """Find the columns of `function(table)` that depend on later rows or on the row's own target.

    The function is called repeatedly on truncated and perturbed copies of `table`. A column leaks if one of
    its values changes when only data that is unavailable at that row's time has changed.

    Args:
        function: Takes a table and returns the features, or modifies the table in place.
        table: A pandas, Polars or Arrow table, a Polars lazy frame, or the path of a file.
        time: The name of a column or an index level, or one value for each row.
        target: The name of the target column. Features may read the targets of earlier times.
        horizon: The delay after which a row's target is available, as a number of time steps or as a
            duration such as "7D". By default, it is available at the next time step.
        delays: Maps other input columns to their delays, in the same units as `horizon`.
        allow: Output columns that may depend on later rows, such as a label or a holiday calendar.
        seed: The random seed of the perturbations.

    Returns:
        A `FeatureCheck` with the findings, and the columns that are clean or could not be checked.

    Raises:
        InputError: If an argument is invalid, `function` fails on the original table, or its output rows
            cannot be matched to the input rows.
    """
    if not callable(function):
        raise InputError(
            f"The first argument must be a function of the table, not {type(function).__name__}."
        )
    validate_seed(seed)
    notes: list[str] = []
    if isinstance(table, str | os.PathLike):
        loaded = read_table(table, times=[time] if isinstance(time, str) else [])
        table, notes = loaded.frame, list(loaded.notes)
    if nw.dependencies.is_polars_lazyframe(table):
        table, lazy_function = table.collect(), function
        function = lambda frame: lazy_function(frame.lazy())  # noqa: E731
    if not dataframes.is_table(table):
        raise InputError(
            f"The table must be a pandas, Polars or Arrow table or a path, not {type(table).__name__}."
        )
    if target is not None and not np.isscalar(target):
        raise InputError("target must be the name of a column.")
    time, times = _resolve_time(table, time)
    perturber = TablePerturber(table, Timeline.from_times(times))
    target = None if target is None else str(target)
    target_availability, delayed_availability = _compute_availability(
        perturber, time, target, horizon, delays
    )

    with np.errstate(all="ignore"):
        runner = PerturbationRunner(
            function, perturber, time, [*target_availability, *delayed_availability], seed
        )
        if target is not None and not target_availability:
            find_column(list(dict.fromkeys([*perturber.columns, *runner.columns])), target)
            if target not in runner.columns:
                raise InputError(f"No column is named exactly {quote_value(target)}.")
            notes.append(
                f"The function creates the target {quote_value(target)}, so only look-ahead was checked."
            )
        allowed = [find_column(list(runner.reference), str(name)) for name in _to_name_list(allow)]
        for name in [target, *allowed]:
            runner.columns.pop(name, None)
        return _run_checks(runner, target_availability, delayed_availability, notes)


def assert_no_leaks(function: Callable[[Any], Any], table: Any, *, time: Any, **options: Any) -> None:
    """Assert that a feature function has no leakage, for use in a test suite.

    Args:
        function: Takes a table and returns the features.
        table: The input table or its path, as in `check_features`.
        time: The name of a column or an index level, or one value for each row.
        **options: The other arguments of `check_features`, such as `target` and `horizon`.

    Raises:
        AssertionError: If a column leaks or could not be checked. The message contains the full report.
    """
    __tracebackhide__ = True
    result = check_features(function, table, time=time, **options)
    if result.findings or result.unchecked:
        leaky = dict.fromkeys(finding.columns[0] for finding in result.findings)
        title = (
            f"Leaks in {format_list(leaky)}" if leaky else f"Could not check {format_list(result.unchecked)}"
        )
        raise AssertionError(f"{title}\n\n{result}")


def _to_name_list(names: Any) -> Sequence[Any]:
    return [names] if np.isscalar(names) else list(names or ())


def _resolve_time(table: Any, time: Any) -> tuple[Any, np.ndarray]:
    """Return the column or index level that holds `time` (None if there is none), and the time values."""
    if time is None:
        raise InputError("time must be the name of a column or an index level, or one value for each row.")
    is_pandas, columns = isinstance(table, pd.DataFrame), dataframes.get_column_names(table)
    if np.isscalar(time):
        if is_pandas and time in table.index.names and time not in columns:
            return str(time), to_times(table.index.get_level_values(time), str(time))
        name = find_column(columns, time)
        return str(name), to_times(dataframes.get_column(table, name), str(name))
    times = to_times(time, "time")
    if len(times) != dataframes.count_rows(table):
        raise InputError(
            f"The table has {dataframes.count_rows(table):,} rows, but time has {len(times):,} values."
        )
    if is_pandas and isinstance(time, pd.Series) and not time.index.equals(table.index):
        raise InputError("The index of time differs from the table's index, so their rows may not match.")
    name = getattr(time, "name", None)
    if is_pandas and isinstance(time, pd.Index) and time.equals(table.index):
        return IndexLevel(0) if name is None else str(name), times
    # The column from which `time` was derived identifies the times only if it has the same resolution.
    is_time_column = name in columns and dataframes.get_column(table, name).nunique() == len(set(times))
    return str(name) if is_time_column else None, times


def _compute_availability(
    perturber: TablePerturber, time: Any, target: str | None, horizon: Any, delays: Mapping[Any, Any] | None
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the first time index at which each value may be read, for the target and delayed columns."""
    timeline, target_availability = perturber.timeline, {}
    if target is not None and target == time:
        raise InputError(f"Column {quote_value(target)} cannot be both the target and the time.")
    if target is not None and target in perturber.columns:
        target_availability[target] = np.maximum(
            timeline.compute_availability(horizon or 0, "horizon"), timeline.time_indices + 1
        )
    elif horizon is not None:
        raise InputError("horizon requires a target column in the table. For other columns, use delays.")
    if not isinstance(delays or {}, Mapping):
        raise InputError("delays must map columns to their delays, such as {'volume': 1}.")
    delayed_availability: dict[str, np.ndarray] = {}
    for column, delay in (delays or {}).items():
        name = str(find_column(list(perturber.columns), str(column)))
        if name in (time, target):
            raise InputError(
                f"delays cannot include {quote_value(name)}: the time has no delay, and the target's delay "
                "is set by horizon."
            )
        delayed_availability[name] = timeline.compute_availability(delay, f"The delay of {quote_value(name)}")
    return target_availability, {
        name: available_from
        for name, available_from in delayed_availability.items()
        if (available_from > timeline.time_indices).any()
    }


def _run_checks(
    runner: PerturbationRunner,
    target_availability: dict[str, np.ndarray],
    delayed_availability: dict[str, np.ndarray],
    notes: list[str],
) -> FeatureCheck:
    runner.check_determinism()
    look_ahead = LookAheadSearch(runner)
    look_ahead.find_counterexamples()
    findings = {
        (name, "look-ahead"): make_look_ahead_finding(runner, name, counterexample)
        for name, counterexample in look_ahead.counterexamples.items()
    }
    untested = [] if look_ahead.was_tested else ["without the later rows"]
    for available_from in filter(None, (target_availability, delayed_availability)):
        search = AvailabilitySearch(runner, available_from)
        search.find_counterexamples()
        untested += [] if search.was_tested else [f"with other values of {format_list(available_from)}"]
        for finding in (
            _iter_target_findings(search)
            if available_from is target_availability
            else _iter_delay_findings(search)
        ):
            findings.setdefault((finding.columns[0], finding.code), finding)
    runner.check_determinism()  # Repeated, because a random function may agree by chance or keep state.

    leaky = {name for name, _ in findings}
    remaining = [name for name in runner.columns if name not in leaky]
    unchecked = dict.fromkeys(sorted(runner.nondeterministic_columns), _NONDETERMINISTIC_MESSAGE)
    if untested:
        cause = f" ({runner.failures[-1]})" if runner.failures else ""
        unchecked |= dict.fromkeys(remaining, f"the function has no comparable output {untested[0]}{cause}.")
    codes = ("target-in-features", "look-ahead")
    return FeatureCheck(
        tuple(findings[name, code] for name in runner.columns for code in codes if (name, code) in findings),
        tuple(name for name in remaining if name not in unchecked),
        unchecked,
        not (runner.nondeterministic_columns or runner.has_nondeterministic_rows),
        runner.run_count,
        (*notes, *_iter_notes(runner, look_ahead, leaky)),
    )


def _iter_target_findings(search: AvailabilitySearch) -> Iterator[FeatureFinding]:
    ((target, available_from),) = search.available_from.items()
    leaky_rows = search.find_same_row_target_leaks(target)
    has_horizon = (available_from > search.timeline.time_indices + 1).any()
    for name, counterexample in search.counterexamples.items():
        if name in leaky_rows:
            yield make_target_leak_finding(search.runner, name, leaky_rows[name], target)
        elif has_horizon:
            yield make_unavailable_value_finding(search.runner, name, counterexample, [target])
        else:
            yield make_concurrent_target_finding(search.runner, name, counterexample, target)


def _iter_delay_findings(search: AvailabilitySearch) -> Iterator[FeatureFinding]:
    for name, counterexample in search.counterexamples.items():
        yield make_unavailable_value_finding(
            search.runner,
            name,
            counterexample,
            [name] if name in search.available_from else [*search.available_from],
        )


def _iter_notes(runner: PerturbationRunner, look_ahead: LookAheadSearch, leaky: set[str]) -> Iterator[str]:
    if runner.failures:
        failure_text = f"{len(runner.failures)} of {format_count(runner.run_count, 'run')}"
        yield f"The function failed in {failure_text}, on truncated or perturbed tables: {runner.failures[0]}"
    if recoded_columns := sorted(runner.recoded_columns - leaky):
        yield (
            f"The codes in {format_list(recoded_columns)} change when a new category appears. This is not "
            "leakage, but use a fixed list of categories before deploying the model."
        )
    if runner.has_nondeterministic_rows:
        yield (
            "The function is not deterministic: it returned different rows for the same table. "
            "Set its random seed."
        )
    elif look_ahead.filters_on_later_rows:
        yield "The set of rows that the function returns depends on later rows."
    if runner.matcher.source_rows.min() < 0:
        yield "Output rows that do not correspond to one input row were checked at their own time value."
    if look_ahead.counterexamples and (np.diff(runner.timeline.time_indices) < 0).mean() > 0.3:
        yield "The table is not in time order, so the function must sort it before shifts and windows."
