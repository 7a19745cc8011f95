"""Record fit, prediction and score events, independently of the library that causes them."""

from collections.abc import Iterator

from truefold.checker.events import (
    Event,
    FitEvent,
    PredictEvent,
    PreprocessingEvent,
    ResampleEvent,
    ScoreEvent,
    SplitEvent,
    TargetLeakEvent,
    TrackedData,
    WindowEvent,
)
from truefold.checker.interpreter.models import (
    collect_param_provenance,
    get_final_estimator,
    has_column_selector,
    is_search,
    is_stateful,
    list_components,
    make_params_key,
)
from truefold.checker.interpreter.rows import SymbolicRows
from truefold.checker.interpreter.state import InterpreterState, parse_name_set
from truefold.checker.interpreter.values import (
    EMPTY_PROVENANCE,
    MAX_TRACKED_ITEMS,
    UNKNOWN_NAME,
    InstanceValue,
    OpaqueValue,
    ProvenanceSet,
    SchemaState,
    TableValue,
    Value,
    ValueTag,
    collect_provenance,
    filter_events,
)

_TARGET_DEFINING_STATISTICS = parse_name_set("mean median quantile percentile qcut min max")


def to_tracked_data(table: TableValue, *extra_events: Event) -> TrackedData:
    events = (
        event
        for event in table.full_provenance
        if isinstance(event, PreprocessingEvent | SplitEvent | ResampleEvent | WindowEvent)
    )
    return TrackedData(table.rows, frozenset((*events, *extra_events)))


def record_fit(
    state: InterpreterState,
    model: InstanceValue,
    features: TableValue,
    target: Value,
    *,
    runs_search: bool = False,
) -> FitEvent:
    """Record a fit of `model`. `runs_search` is True for a whole search, not one of its candidates."""
    if len(features.provenance) >= MAX_TRACKED_ITEMS:
        state.record_skip(
            f"A table has more than {MAX_TRACKED_ITEMS} processing steps: the later ones were not analysed."
        )
    final_estimator, components = get_final_estimator(model), list_components(model)
    estimator_name, param_provenance = final_estimator.name, collect_param_provenance(model)
    target_provenance = collect_provenance(target)
    if filter_events(PredictEvent, target_provenance):  # cluster labels define the target: not leakage
        target_provenance = EMPTY_PROVENANCE
    extra_events: list[Event] = [
        *_find_target_preprocessing(target_provenance),
        *filter_events(WindowEvent, target_provenance),
    ]
    if isinstance(target, TableValue) and target.rows == features.rows and not has_column_selector(model):
        extra_events += _record_target_leaks(state, features, target)
    has_search = any(map(is_search, components))
    is_tuned = has_search or ValueTag.TUNED in param_provenance or estimator_name in state.tuned_estimators
    varies_in_loop = ValueTag.LOOP_VARIANT in param_provenance or (
        ValueTag.LOOP_VARIANT in features.provenance and not features.is_single_row
    )
    varies_in_loop = varies_in_loop and bool(state.loop_depth)
    columns = (
        frozenset(features.columns) if features.schema is SchemaState.CLOSED else features.dropped_columns
    )
    steps = tuple(
        make_params_key(component)
        for component in components
        if is_stateful(component) and component.name != estimator_name
    )
    return state.record_event(
        FitEvent,
        estimator_name,
        to_tracked_data(features, *extra_events),
        make_params_key(final_estimator),
        varies_in_loop,
        tuned=is_tuned,
        is_search=runs_search,
        columns=(columns, frozenset(steps)),
        statement_location=state.statement_location,
    )


def _find_target_preprocessing(target_provenance: ProvenanceSet) -> list[PreprocessingEvent]:
    """Return the preprocessing of the target, except for statistics that define the target.

    Thresholding at the median, or dividing by the maximum, defines a target and is not leakage.
    """
    events = filter_events(PreprocessingEvent, target_provenance)
    if ValueTag.IMPUTED in target_provenance:
        return events
    if ValueTag.THRESHOLDED in target_provenance:
        return []
    return [event for event in events if event.name not in _TARGET_DEFINING_STATISTICS]


def _record_target_leaks(
    state: InterpreterState, features: TableValue, target: TableValue
) -> Iterator[TargetLeakEvent]:
    """Record and yield a `TargetLeakEvent` for each column of `features` that leaks `target`.

    Such a column is the target itself, the only source column of the target, or derived from the target.
    """
    if not target.is_column or features.schema is SchemaState.UNKNOWN:
        return
    ((name, column),) = target.columns.items()
    if features.is_column and name in features.columns:  # a model of the column itself
        return
    source_columns = column.source_columns - {name}
    if UNKNOWN_NAME in source_columns and column.location is None:
        return  # computed inline, from more than this column
    has_single_source = len(source_columns) == 1 and UNKNOWN_NAME not in source_columns
    for candidate in [name, *(source_columns if has_single_source else ())]:
        is_loaded_column = (
            features.schema is SchemaState.OPEN
            and candidate not in features.dropped_columns
            and isinstance(candidate, str)
        )
        if candidate in features.columns or (
            is_loaded_column and (candidate != name or column.location is None)
        ):
            yield state.record_event(TargetLeakEvent, str(candidate), str(name))
            return
    for feature, lineage in features.columns.items():
        if name in lineage.source_columns and lineage.location:
            yield state.trace.add_event(TargetLeakEvent(lineage.location, str(feature), str(name)))


def record_prediction(state: InterpreterState, fit: FitEvent, features: TableValue) -> TableValue:
    prediction = PredictEvent(state.location, fit.name, fit, to_tracked_data(features))
    if features.rows.is_dataset:  # a literal example is not a test set
        state.trace.add_event(prediction)
    return TableValue(features.rows, frozenset([prediction]), is_single_row=features.is_single_row)


def record_score(
    state: InterpreterState,
    name: str,
    fit: FitEvent,
    data: TrackedData,
    y_true: Value = None,
    *,
    is_internal: bool = False,
) -> ScoreEvent:
    """Record a score. All metrics of the same predictions on one line share one event."""
    target_preprocessing = _find_target_preprocessing(collect_provenance(y_true))
    data = TrackedData(data.rows, data.provenance.union(target_preprocessing))
    key = fit, data, state.cell.number, state.line
    if key not in state.scores:
        splits = sorted(data.get_events(SplitEvent), key=state.trace.get_index)
        state.scores[key] = state.record_event(
            ScoreEvent,
            name,
            fit,
            data,
            is_cv=bool(splits) and splits[-1].is_cv,
            is_internal=is_internal,
            is_test_score=_is_test_score(data, fit),
        )
        if state.loop_depth:
            state.repeated_scores.add(state.scores[key])
    return state.scores[key]


def _is_test_score(data: TrackedData, fit: FitEvent) -> bool:
    rows, train_rows = data.rows, fit.data.rows
    assert isinstance(rows, SymbolicRows)
    assert isinstance(train_rows, SymbolicRows)
    return not rows.has_overlap(train_rows) or rows.is_test_side or rows.sources < train_rows.sources


def record_prediction_scores(state: InterpreterState, name: str, *values: Value) -> OpaqueValue | None:
    """Record a score for each prediction in the provenance of `values`. Return None if there is none."""
    predictions = sorted(
        filter_events(PredictEvent, collect_provenance(*values)),
        key=lambda prediction: state.trace.get_index(prediction.fit),
    )
    if not predictions:
        return None
    y_true = next(
        (value for value in values if not filter_events(PredictEvent, collect_provenance(value))), None
    )
    return OpaqueValue(
        frozenset(
            record_score(state, name, prediction.fit, prediction.data, y_true) for prediction in predictions
        ),
        is_number=True,
    )
