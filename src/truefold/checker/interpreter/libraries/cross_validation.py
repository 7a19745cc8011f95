"""Handlers for functions that both fit and score, and for explicit training loops."""

from dataclasses import dataclass

from truefold.checker.events import ScoreEvent, SelectionEvent, SelectionMethod
from truefold.checker.interpreter.fitting import record_fit, record_prediction, record_score, to_tracked_data
from truefold.checker.interpreter.libraries.estimators import FEATURE_PARAMETERS, handle_fit, record_cv_fit
from truefold.checker.interpreter.models import is_search
from truefold.checker.interpreter.selection import record_best_score_selection
from truefold.checker.interpreter.state import (
    FUNCTION_HANDLERS,
    INSTANCE_METHOD_HANDLERS,
    InterpreterState,
    SymbolicCall,
)
from truefold.checker.interpreter.tables import clear_schema, find_tables, to_table_value
from truefold.checker.interpreter.values import (
    InstanceValue,
    OpaqueValue,
    ProvenanceSet,
    TableValue,
    Value,
    ValueTag,
    collect_provenance,
    filter_events,
)


@FUNCTION_HANDLERS("""cross_val_score cross_validate cross_val_predict learning_curve validation_curve cv
    permutation_test_score""")
def _handle_cross_validation(call: SymbolicCall) -> Value:
    state, model = call.state, call.get_argument(0, "estimator", "params")
    if not isinstance(model, InstanceValue):
        model = InstanceValue("the model", [model])
    features = to_table_value(call.get_argument(1, *FEATURE_PARAMETERS))
    target = None if call.name == "cv" else call.get_argument(2, "y")
    fit_event, test = record_cv_fit(
        call, model, features, target, call.keywords.get("cv"), runs_search=is_search(model)
    )
    if call.name == "cross_val_predict":
        return record_prediction(state, fit_event, test).copy_with(rows=features.rows)
    score = record_score(state, call.name, fit_event, to_tracked_data(test))
    if fit_event.varies_in_loop or call.name == "validation_curve":
        state.record_event(
            SelectionEvent, f"the loop over {call.name}", SelectionMethod.SEARCH, features.rows, fit_event
        )
        state.tuned_estimators.add(fit_event.name)
    return OpaqueValue(frozenset([score]))


@FUNCTION_HANDLERS("train")
def _handle_booster_train(call: SymbolicCall) -> Value:
    """Handle the native `train` function of XGBoost and LightGBM."""
    if not find_tables(data := call.get_argument(1, *FEATURE_PARAMETERS)):
        return OpaqueValue()
    model = InstanceValue(call.path.partition(".")[0], [call.get_argument(0, "params")])
    return handle_fit(model, SymbolicCall(call.state, call.name, [data, None, *call.args[2:]], call.keywords))


def record_inferred_fit_and_score(call: SymbolicCall) -> Value:
    """Record a fit and a score if the unknown function of `call` gets labelled training and test sets."""
    tables = [value for value in call.values if isinstance(value, TableValue)]
    train_tables, test_tables = (
        [table for table in tables if table.rows.is_test_side == is_test] for is_test in (False, True)
    )
    if len(train_tables) < 2 or len(test_tables) < 2 or train_tables[0].rows.has_overlap(test_tables[0].rows):
        return None
    model = next(
        (value for value in call.values if isinstance(value, InstanceValue)), InstanceValue(call.name)
    )
    model.fit = record_fit(call.state, model, train_tables[0], train_tables[1])
    return OpaqueValue(
        frozenset([record_score(call.state, call.name, model.fit, to_tracked_data(test_tables[0]))]),
        is_number=True,
    )


@FUNCTION_HANDLERS("fmin gp_minimize forest_minimize")
@INSTANCE_METHOD_HANDLERS("optimize")
def _handle_optimize(*arguments: Value) -> Value:
    """Interpret the objective of a tuner such as Optuna as the body of a loop over hyperparameters."""
    call: SymbolicCall = arguments[-1]
    state, objective = call.state, call.get_argument(0, "fn", "func")
    state.loop_depth += 1
    result = (
        state.invoke(objective, OpaqueValue(frozenset([ValueTag.LOOP_VARIANT])))
        if state.is_callable(objective)
        else None
    )
    state.loop_depth -= 1
    record_best_score_selection(state, collect_provenance(result))
    state.tuned_estimators |= {
        score.fit.name for score in filter_events(ScoreEvent, collect_provenance(result))
    }
    return OpaqueValue(frozenset([ValueTag.TUNED]))


@FUNCTION_HANDLERS("create_study")
def _handle_create_study(call: SymbolicCall) -> Value:
    return InstanceValue("study")


@dataclass(frozen=True, eq=False)
class ForwardPass:
    """A neural network was called on `features`. It counts as a fit only if `backward` follows."""

    model: InstanceValue
    features: TableValue


def record_forward_pass(state: InterpreterState, model: InstanceValue, features: TableValue) -> TableValue:
    if model.preprocessing and not model.fit:  # an adapted Keras layer
        return clear_schema(features, model.preprocessing)
    output = record_prediction(state, model.fit, features) if model.fit else clear_schema(features)
    return output.copy_with_provenance(ForwardPass(model, features))


def record_backward_pass(state: InterpreterState, provenance: ProvenanceSet) -> None:
    for forward_pass in filter_events(ForwardPass, provenance):
        forward_pass.model.fit = record_fit(state, forward_pass.model, forward_pass.features, None)
