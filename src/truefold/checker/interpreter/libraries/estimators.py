"""Handlers for the methods of estimators with a scikit-learn-style API."""

import re
from typing import cast

from truefold.checker.events import (
    BestScoreEvent,
    PreprocessingEvent,
    SelectionEvent,
    SelectionMethod,
    SplitEvent,
)
from truefold.checker.interpreter.fitting import record_fit, record_prediction, record_score, to_tracked_data
from truefold.checker.interpreter.libraries.early_stopping import record_validation_usage
from truefold.checker.interpreter.libraries.sampling import is_shuffling_splitter, split_table
from truefold.checker.interpreter.models import (
    collect_param_provenance,
    get_final_estimator,
    get_search_estimator,
    has_column_selector,
    is_pipeline,
    is_search,
    is_stateful,
    list_components,
)
from truefold.checker.interpreter.rows import SymbolicRows
from truefold.checker.interpreter.state import (
    FUNCTION_HANDLERS,
    INSTANCE_METHOD_HANDLERS,
    InterpreterState,
    SymbolicCall,
    parse_name_set,
)
from truefold.checker.interpreter.tables import (
    clear_schema,
    find_tables,
    take_unknown_columns,
    to_table_value,
)
from truefold.checker.interpreter.values import (
    MAX_TRACKED_ITEMS,
    InstanceValue,
    OpaqueValue,
    SequenceValue,
    TableValue,
    Value,
    ValueTag,
    copy_value,
)

FEATURE_PARAMETERS = "X", "x", "X_train", "data", "raw_documents", "texts", "generator", "train_set", "dtrain"
_COLUMN_PRESERVING_PATTERN = re.compile("Scaler|Imputer|Normalizer")
_BEST_SCORE_ATTRIBUTES = parse_name_set("best_score_ best_value")


@INSTANCE_METHOD_HANDLERS("fit partial_fit fit_generator train fit_on_texts adapt build_vocab search")
def handle_fit(model: InstanceValue, call: SymbolicCall) -> Value:
    features, target = call.get_argument(0, *FEATURE_PARAMETERS), call.get_argument(1, "y", "Y", "y_train")
    if not find_tables(features) and (
        constructor_tables := find_tables(*model.arguments, model.attributes.get("data"))
    ):
        features, target = constructor_tables[-1], None  # statsmodels takes its data in the constructor
    if features is None or isinstance(features, bool):
        return model
    table = to_table_value(features)
    if is_search(model) and call.name != "search":
        return _record_search(model, call, table, target)
    if model.name == "TunedThresholdClassifierCV" and model.fit and model.attributes.get("cv") == "prefit":
        call.state.record_event(SelectionEvent, model.name, SelectionMethod.BEST_SCORE, table.rows, model.fit)
        return model
    model.attributes |= {
        name: call.keywords[name] for name in ("epochs", "batch_size") if name in call.keywords
    }
    previous_fit = model.fit if call.name == "partial_fit" else None
    fit_event = previous_fit or record_fit(call.state, model, table, target)
    for component in list_components(model) if is_pipeline(model) else [model]:
        component.fit = fit_event
        component.preprocessing = (
            call.state.record_event(PreprocessingEvent, component.name, table.rows, target is not None)
            if is_stateful(component)
            else None
        )
    record_validation_usage(model, call, table, target)
    return model


def record_cv_fit(
    call: SymbolicCall,
    model: InstanceValue,
    features: TableValue,
    target: Value,
    cv: Value,
    *,
    runs_search: bool = False,
) -> Value:
    """Record a cross-validation split and the fit on one fold. Return the fit and the fold's test set."""
    if isinstance(cv, InstanceValue) and cv.name == "PredefinedSplit":
        cv = None
    split = call.state.record_event(SplitEvent, call.name, is_shuffling_splitter(cv), is_cv=True)
    train, test = split_table(features, split, split)
    target = split_table(target, split, split)[0] if isinstance(target, TableValue) else target
    return record_fit(call.state, model, train, target, runs_search=runs_search), test


def _record_search(search: InstanceValue, call: SymbolicCall, features: TableValue, target: Value) -> Value:
    """Record the cross-validation of a search's candidates, its selection, and its refit on all rows."""
    state, search_call = call.state, SymbolicCall(call.state, search.name, [], {})
    candidate_fit, test = record_cv_fit(search_call, search, features, target, search.attributes.get("cv"))
    record_score(state, search.name, candidate_fit, to_tracked_data(test), is_internal=True)
    search.selection = state.record_event(
        SelectionEvent, search.name, SelectionMethod.SEARCH, features.rows, candidate_fit
    )
    search.fit = record_fit(state, search, features, target, runs_search=True)
    search.preprocessing = state.record_event(PreprocessingEvent, search.name, features.rows, True)
    state.tuned_estimators.add(candidate_fit.name)
    return search


@INSTANCE_METHOD_HANDLERS(
    "transform texts_to_sequences texts_to_matrix infer_vector doc2bow transform_features"
)
def _handle_transform(model: InstanceValue, call: SymbolicCall) -> Value:
    table = to_table_value(call.get_argument(0, *FEATURE_PARAMETERS)).copy_with(is_data=True)
    provenance = [model.preprocessing] if model.preprocessing else []
    provenance += collect_param_provenance(model) & {ValueTag.LOOP_VARIANT}
    if has_column_selector(model):
        table = take_unknown_columns(table)
    return (
        table.copy_with_provenance(*provenance)
        if _COLUMN_PRESERVING_PATTERN.search(model.name)
        else clear_schema(table, *provenance)
    )


@INSTANCE_METHOD_HANDLERS("fit_transform")
def _handle_fit_transform(model: InstanceValue, call: SymbolicCall) -> Value:
    handle_fit(model, call)
    return _handle_transform(model, call)


@INSTANCE_METHOD_HANDLERS("inverse_transform flow")
def _handle_inverse_transform(model: InstanceValue, call: SymbolicCall) -> Value:
    return to_table_value(call.get_argument(0, *FEATURE_PARAMETERS, "y")).copy_with()


@INSTANCE_METHOD_HANDLERS("""predict predict_proba predict_log_proba decision_function predict_classes
    predict_generator staged_predict staged_predict_proba forecast""")
def handle_predict(model: InstanceValue, call: SymbolicCall) -> Value:
    features = call.get_argument(0, *FEATURE_PARAMETERS, "exog")
    if not find_tables(features) and not isinstance(features, OpaqueValue):
        return OpaqueValue()
    table = to_table_value(features)
    if model.fit is None:
        return TableValue(table.rows)
    predictions = record_prediction(call.state, model.fit, table)
    # Cluster labels and imputed values can become features, so they inherit the model's fit.
    return (
        predictions.copy_with_provenance(model.preprocessing)
        if model.preprocessing and not model.preprocessing.supervised
        else predictions
    )


@INSTANCE_METHOD_HANDLERS("fit_predict")
def _handle_fit_predict(model: InstanceValue, call: SymbolicCall) -> Value:
    return handle_predict(handle_fit(model, call), call)


@INSTANCE_METHOD_HANDLERS("score evaluate evaluate_generator")
def handle_score(model: InstanceValue, call: SymbolicCall) -> Value:
    features = call.get_argument(0, *FEATURE_PARAMETERS)
    if model.fit is None or features is None:
        return OpaqueValue()
    test = to_tracked_data(to_table_value(features))
    return OpaqueValue(
        frozenset([record_score(call.state, call.name, model.fit, test, call.get_argument(1, "y"))]),
        is_number=True,
    )


@INSTANCE_METHOD_HANDLERS("set_params compile add")
def _handle_set_params(model: InstanceValue, call: SymbolicCall) -> Value:
    model.attributes |= call.keywords
    model.arguments = [*model.arguments, *call.args][:MAX_TRACKED_ITEMS]
    return model


@INSTANCE_METHOD_HANDLERS("get_best_models")
def _handle_get_best_models(model: InstanceValue, call: SymbolicCall) -> Value:
    return SequenceValue([model], exact=False)


@INSTANCE_METHOD_HANDLERS("to cuda cpu eval set_output double float")
def _handle_identity(model: InstanceValue, call: SymbolicCall) -> Value:
    return model


@FUNCTION_HANDLERS("clone")
def _handle_clone(call: SymbolicCall) -> Value:
    return copy_value(call.get_argument(0, "estimator"))


@FUNCTION_HANDLERS(
    "make_pipeline make_union make_column_transformer make_column_selector early_stopping ols logit glm"
)
def handle_constructor(call: SymbolicCall) -> Value:
    model = InstanceValue(call.name, list(call.args), dict(call.keywords))
    inner = call.get_argument(0, "estimator")
    is_prefit = call.keywords.get("prefit") is True or call.keywords.get("cv") == "prefit"
    if isinstance(inner, InstanceValue) and (call.name == "FrozenEstimator" or is_prefit):
        model.preprocessing, model.fit = inner.preprocessing, inner.fit
    if call.name in ("Word2Vec", "Doc2Vec", "FastText") and (
        texts := find_tables(call.get_argument(0, "sentences"))
    ):
        model.preprocessing = call.state.record_event(PreprocessingEvent, call.name, texts[0].rows)
    return model


def get_fitted_attribute(state: InterpreterState, model: InstanceValue, name: str) -> Value:
    """Return an attribute that the program did not assign, such as `best_estimator_` or `coef_`."""
    if name == "best_estimator_":
        inner = get_search_estimator(model)
        best_estimator = (
            copy_value(inner) if isinstance(inner, InstanceValue) else InstanceValue(model.name.lower())
        )
        best_estimator.fit, best_estimator.preprocessing = model.fit, model.preprocessing
        return best_estimator
    if model.selection and is_search(model):
        if name in _BEST_SCORE_ATTRIBUTES:
            state.record_event(BestScoreEvent, name, model.selection)
        return OpaqueValue(frozenset([ValueTag.TUNED, *[model.selection] * (name == "cv_results_")]))
    if name in ("named_steps", "steps") and is_pipeline(model):
        return get_final_estimator(model)
    if name == "labels_" and model.fit:
        return handle_predict(
            model, SymbolicCall(state, name, [TableValue(cast(SymbolicRows, model.fit.data.rows))], {})
        )
    return OpaqueValue(frozenset([model.preprocessing] if model.preprocessing else []))
