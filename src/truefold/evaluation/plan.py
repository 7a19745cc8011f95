"""Validate the user's arguments before any fit, and convert them to a `Plan`, which determines the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer

from truefold.core import dataframes
from truefold.core.candidates import Candidate
from truefold.core.dataset import Dataset, Task
from truefold.core.errors import InputError
from truefold.core.folds import Fold
from truefold.core.formatting import format_list
from truefold.core.validation import validate_seed
from truefold.engine.pipeline_spec import THRESHOLD_PARAM
from truefold.estimators.inspection import get_final_estimator, get_parts
from truefold.evaluation.inputs import (
    SeparatedInputs,
    assign_positive_class,
    build_dataset,
    resolve_allowed_columns,
    separate_inputs,
)
from truefold.evaluation.metric_options import adapt_metric_to_folds, get_selection_metrics, resolve_metric
from truefold.evaluation.weights import normalize_fit_weights, resolve_score_weights, validate_score_weights
from truefold.metrics.base import Metric
from truefold.metrics.domains import validate_targets
from truefold.metrics.registry import resolve_metrics
from truefold.metrics.scorer_signatures import expand_dict_scorer
from truefold.metrics.series import has_persistent_groups
from truefold.presets.base import build_preset
from truefold.search.base import SearchStrategy, SelectionRule
from truefold.search.best_candidate import RefitSelectionRule, get_selection_rule
from truefold.search.grid import to_search_strategy
from truefold.search.sklearn_search import unwrap_search_cv
from truefold.splits.duplicates import find_duplicates
from truefold.splits.external import describe_cv, has_fixed_indices, is_structured
from truefold.splits.inheritance import inherit_split_options, select_search_cv
from truefold.splits.nested import NestedSplits, SplitOptions, make_nested_splits
from truefold.splits.rules.walk_forward import RowsOrDuration, WalkForward
from truefold.splits.validation import check_folds


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluationArguments:
    """The keyword arguments of `evaluate` that determine a plan, as the user gave them."""

    search: Any = None
    groups: Any = None
    time: Any = None
    cv: Any = None
    inner_cv: Any = None
    metric: Any = None
    sample_weight: Any = None
    score_weight: Any = None
    baseline: Any = None
    task: str | None = None
    positive: Any = None
    allow: Sequence[Any] = ()
    drop: Sequence[Any] = ()
    gap: RowsOrDuration = 0
    pick: str = "best"
    seed: int = 0

    @property
    def baseline_estimator(self) -> Any:
        """`baseline` if it is an estimator, otherwise None."""
        return self.baseline if hasattr(self.baseline, "fit") else None


@dataclass(frozen=True, eq=False)
class EvaluationOptions:
    """The resolved arguments for one model, without the data. A leakage fix builds a new plan from them."""

    model: Any  # an estimator, or the name of a preset
    strategy: SearchStrategy | None  # With None, a preset uses its own grid.
    selection_rule: SelectionRule
    scoring: Any  # A search object tunes on its `scoring`, even if `metric` differs.
    metric: Any
    splitting: SplitOptions
    allowed_columns: tuple[Any, ...]
    notes: tuple[str, ...]
    masked_features: tuple[Any, ...]
    baseline: Any  # an estimator or None; baseline values are in the dataset


@dataclass(frozen=True, eq=False)
class Plan:
    """The data, estimator, search, metrics and folds of one evaluation."""

    options: EvaluationOptions
    dataset: Dataset
    model: Any
    strategy: SearchStrategy
    metrics: tuple[Metric, ...]
    selection_metrics: tuple[Metric, ...]  # the metrics that the selection rule reads
    splits: NestedSplits
    masked_features: tuple[Any, ...] = ()  # columns that are replaced by a constant
    id_columns: tuple[Any, ...] = ()  # columns that a preset excluded as row identifiers
    preset_name: str | None = None  # the selected preset, never "auto"; None for the user's estimator

    @property
    def model_name(self) -> str:
        """The display name of the model."""
        if self.preset_name is not None:
            return f"{self.preset_name} preset"
        return type(get_final_estimator(self.model)).__name__

    @property
    def seed(self) -> int:
        return self.options.splitting.seed

    @property
    def gap(self) -> RowsOrDuration:
        """The rows or duration left out before each test period, which is the forecast horizon."""
        splitter = self.splits.bound_splitter.splitter
        return splitter.gap if isinstance(splitter, WalkForward) else 0

    @property
    def selectable_columns(self) -> tuple[int, ...]:
        """The indices of the columns that a feature selection may select."""
        excluded = {*self.masked_features, *self.id_columns}
        names = dataframes.get_column_names(self.dataset.features)
        return tuple(index for index, name in enumerate(names) if name not in excluded)

    def describe_candidate(self, candidate: Candidate) -> dict[str, Any]:
        """Return the parameters of `candidate`, with the names of any selected features under "columns"."""
        if candidate.columns is None:
            return dict(candidate.params)
        names = dataframes.get_column_names(self.dataset.features)
        return {**candidate.params, "columns": [names[index] for index in candidate.columns]}


def make_plan(model: Any, X: Any, y: Any, arguments: EvaluationArguments) -> Plan:
    """Return the plan that evaluates one model."""
    (options,), dataset = resolve_options([(model, arguments.search)], X, y, arguments)
    return build_plan(options, dataset)


def resolve_options(
    entries: Sequence[tuple[Any, Any]], X: Any, y: Any, arguments: EvaluationArguments
) -> tuple[list[EvaluationOptions], Dataset]:
    """Return the options of each (model, search) pair in `entries`, and the dataset that they share.

    All the options have the same metric and the same split options.
    """
    validate_seed(arguments.seed)
    default_rule = get_selection_rule(arguments.pick)
    searches = [unwrap_search_cv(model, search) for model, search in entries]
    models = [search.model for search in searches]
    estimators = models if arguments.baseline_estimator is None else [*models, arguments.baseline_estimator]
    model_task = _infer_common_task(estimators)

    splitting = _make_split_options(arguments)
    nested_cvs = [cv for model in models for cv in _list_splitters(model)]
    model_cvs = [search.cv for search in searches] + [cv for cv in nested_cvs if not has_fixed_indices(cv)]
    search_cv = select_search_cv(model_cvs, is_overridden=splitting.has_explicit_cv)
    roles = _collect_roles(y, arguments, splitters=(splitting.cv, splitting.inner_cv, search_cv))
    if roles["groups"] is None and roles["time"] is None:
        _reject_fixed_indices(nested_cvs)

    required_columns = _find_required_columns(estimators)
    inputs = separate_inputs(X, roles, arguments.drop, required_columns, task=arguments.task or model_task)
    dataset, data_notes = _load_dataset(inputs, models, arguments.task, model_task)
    splitting = replace(splitting, input_row_count=dataframes.count_rows(inputs.features))
    splitting, splitting_notes = inherit_split_options(splitting, search_cv, dataset)
    scorings = [expand_dict_scorer(search.scoring, dataset, search.refit) for search in searches]
    metric, dataset, scoring_notes = _resolve_scoring(arguments, scorings, splitting, dataset)

    allowed_columns = resolve_allowed_columns(inputs, arguments.allow)
    options_per_model = [
        EvaluationOptions(
            model=search.model,
            strategy=None if search.strategy is None else to_search_strategy(search.strategy),
            selection_rule=_make_refit_rule(search.refit, scoring)
            if callable(search.refit)
            else default_rule,
            scoring=scoring,
            metric=metric,
            splitting=splitting,
            allowed_columns=allowed_columns,
            notes=(*data_notes, *splitting_notes, *scoring_notes),
            masked_features=inputs.masked_features,
            baseline=arguments.baseline_estimator,
        )
        for search, scoring in zip(searches, scorings, strict=True)
    ]
    return options_per_model, dataset


def _infer_common_task(estimators: Sequence[Any]) -> Task | None:
    """Return the task of the `estimators` that declare one. Raise InputError if they disagree."""
    tasks = {infer_model_task(estimator) for estimator in estimators} - {None}
    if len(tasks) > 1:
        raise InputError("Some of the models are classifiers and others are regressors.")
    return next(iter(tasks), None)


def _make_split_options(arguments: EvaluationArguments) -> SplitOptions:
    cv = arguments.cv
    if not hasattr(cv, "split") and hasattr(cv, "__next__"):  # An iterator can be read only once.
        cv = list(cv)
    return SplitOptions(cv, arguments.inner_cv, arguments.gap, int(arguments.seed))


def _collect_roles(y: Any, arguments: EvaluationArguments, splitters: Sequence[Any]) -> dict[str, Any]:
    """Return the values, column name or None of each role. A `WalkForward` may supply the times."""
    time, outcome_end = arguments.time, None
    for splitter in splitters:
        if isinstance(splitter, WalkForward):
            time = splitter.time if time is None else time
            outcome_end = splitter.outcome_end if outcome_end is None else outcome_end
    return {
        "target": y,
        "groups": arguments.groups,
        "time": time,
        "outcome_end": outcome_end,
        "weights": arguments.sample_weight,
        "score_weights": None if arguments.score_weight is False else arguments.score_weight,
        "baseline": arguments.baseline if arguments.baseline_estimator is None else None,
    }


def _reject_fixed_indices(nested_cvs: Sequence[Any]) -> None:
    """Raise InputError if the `cv` of a nested estimator has indices into the whole dataset."""
    for cv in filter(has_fixed_indices, nested_cvs):
        raise InputError(
            f"A part of the model has {describe_cv(cv)} as its cv, whose row indices do not apply "
            "inside a fold: pass them as cv instead, or make a GridSearchCV the outermost estimator."
        )


def _load_dataset(
    inputs: SeparatedInputs, models: Sequence[Any], task: str | None, model_task: Task | None
) -> tuple[Dataset, list[str]]:
    """Return the dataset on which `models` are evaluated, and notes about it."""
    has_preset = any(isinstance(model, str) for model in models)
    dataset, notes = build_dataset(inputs, task=task, known_task=model_task, drop_zero_weights=has_preset)
    if has_persistent_groups(dataset.metadata):
        notes.append("Each fold tests on unseen groups. To forecast for the same ones, leave out groups.")
    return dataset, notes


def _resolve_scoring(
    arguments: EvaluationArguments, scorings: Sequence[Any], splitting: SplitOptions, dataset: Dataset
) -> tuple[Any, Dataset, list[str]]:
    """Return the metric, the updated `dataset` and notes for the user.

    The updated dataset has its score weights, duplicate rows and positive class resolved.
    """
    one_row_folds = splitting.is_leave_one_out and arguments.groups is None
    metric, positive, notes = resolve_metric(
        arguments.metric, arguments.positive, scorings, dataset, one_row_folds=one_row_folds
    )
    if arguments.score_weight is None and arguments.sample_weight is not None:
        dataset, weight_notes = resolve_score_weights(dataset, resolve_metrics(metric, dataset))
        notes += weight_notes
    if not splitting.has_explicit_cv:
        dataset = find_duplicates(dataset)
    return metric, assign_positive_class(dataset, positive), notes


def _make_refit_rule(refit: Any, scoring: Any) -> SelectionRule:
    """Return the selection rule for a search object's callable `refit`."""
    return RefitSelectionRule(refit, list(scoring) if isinstance(scoring, Mapping) else ["score"])


def build_plan(options: EvaluationOptions, dataset: Dataset, masked_features: tuple[Any, ...] = ()) -> Plan:
    """Return a plan with validated metrics and folds. `masked_features` extends those of `options`."""
    model, strategy = options.model, to_search_strategy(options.strategy)
    metrics = resolve_metrics(options.metric, dataset)
    validate_score_weights(dataset, metrics)
    selection_metrics = get_selection_metrics(options.scoring, options.metric, metrics, dataset)
    if not isinstance(options.selection_rule, RefitSelectionRule):
        selection_metrics = selection_metrics[:1]
    _validate_threshold_search(model, strategy, selection_metrics)
    has_search = strategy.has_multiple_candidates or (isinstance(model, str) and options.strategy is None)
    splits = make_nested_splits(
        dataset, options.splitting, _FoldValidator(dataset, metrics, selection_metrics), has_search=has_search
    )
    tested_rows = np.concatenate([fold.test for fold in splits.outer])
    for metric in (*metrics, *selection_metrics):
        validate_targets(metric, dataset, tested_rows)
    adapted_metrics = tuple(adapt_metric_to_folds(metric, splits) for metric in metrics)
    if selection_metrics[0] is metrics[0]:  # The engine computes a metric once if it is the same object.
        selection_metrics = adapted_metrics[: len(selection_metrics)]
    masked_features = (*options.masked_features, *masked_features)
    plan = Plan(
        options, dataset, model, strategy, adapted_metrics, selection_metrics, splits, masked_features
    )
    return _apply_preset(plan) if isinstance(model, str) else plan


def _list_splitters(model: Any) -> list[Any]:
    """Return the time, group, predefined and custom `cv` splitters of the sub-estimators of `model`."""
    cvs = (getattr(part, "cv", None) for part in get_parts(model).values())
    return [cv for cv in cvs if is_structured(cv)]


def _find_required_columns(models: list[Any]) -> set[Any]:
    """Return the column names and indices that a `ColumnTransformer` in any of `models` selects."""
    parts = (part for model in models for part in get_parts(model).values())
    specs = (spec for part in parts if isinstance(part, ColumnTransformer) for *_, spec in part.transformers)
    return {
        name
        for spec in specs
        for name in (spec if isinstance(spec, list | tuple) else [spec])
        if np.isscalar(name)
    }


def _validate_threshold_search(
    model: Any, strategy: SearchStrategy, selection_metrics: Sequence[Metric]
) -> None:
    """Raise InputError if the metric ignores the tuned threshold, so that all thresholds would tie."""
    if any(metric.response_method in ("predicted", "model") for metric in selection_metrics):
        return
    if not isinstance(model, str) and THRESHOLD_PARAM in model.get_params(deep=False):
        return
    if len({repr(candidate.params.get(THRESHOLD_PARAM)) for candidate in strategy.list_candidates(0)}) > 1:
        raise InputError(
            f"{selection_metrics[0].name} is the same at every threshold: "
            "to tune one, give a metric such as f1 or balanced_accuracy."
        )


def infer_model_task(model: Any) -> Task | None:
    """Return the task that `model` declares, or None. Raise InputError for an invalid `model`."""
    if isinstance(model, str):
        return None
    if isinstance(model, type):
        raise InputError(f"model is the class {model.__name__}: call it, as in {model.__name__}().")
    if not (hasattr(model, "fit") and hasattr(model, "get_params")):
        raise InputError(
            f"model must be a preset's name or a scikit-learn estimator, not {type(model).__name__}."
        )
    try:
        return "classification" if is_classifier(model) else "regression" if is_regressor(model) else None
    except AttributeError:  # The estimator does not inherit from scikit-learn's base classes.
        return None


def _apply_preset(plan: Plan) -> Plan:
    """Return `plan` with the preset name replaced by the preset's pipeline and parameter grid."""
    plan = replace(plan, dataset=normalize_fit_weights(plan.dataset))
    folds = [*plan.splits.outer, *(fold for loop in plan.splits.inner for fold in loop)]
    min_train_size = min(fold.n_train for fold in folds)
    preset = build_preset(
        plan.model,
        plan.dataset,
        plan.metrics,
        min_training_rows=min_train_size,
        keep=plan.options.allowed_columns,
    )
    strategy = to_search_strategy(preset.grid) if plan.options.strategy is None else plan.strategy
    return replace(
        plan,
        model=preset.pipeline,
        preset_name=preset.name,
        strategy=strategy,
        id_columns=tuple(preset.dropped_columns),
    )


@dataclass(frozen=True)
class _FoldValidator:
    """A callable that raises InputError unless the folds are valid and each can be scored."""

    dataset: Dataset
    metrics: tuple[Metric, ...]
    selection_metrics: tuple[Metric, ...]

    def __call__(self, folds: Sequence[Fold], *, inner: bool) -> None:
        metrics = self.selection_metrics if inner else self.metrics
        strictest = max(metrics, key=lambda metric: len(metric.required_classes))
        if all(len(fold.test) == 1 for fold in folds):
            # Outer predictions can be pooled, but a search averages the scores of its folds.
            unsupported = [
                metric.name
                for metric in metrics
                if metric.required_classes or (inner and not metric.supports_single_row)
            ]
            if unsupported:
                raise InputError(
                    f"{format_list(unsupported)} cannot be scored on folds of one row, as in leave-one-out: "
                    "use fewer folds, or a metric such as accuracy or rmse."
                )
        check_folds(
            folds, self.dataset, required_classes=strictest.required_classes, metric_name=strictest.name
        )
        if not inner and len(folds) == 1 and any(metric.response_method == "model" for metric in metrics):
            raise InputError(
                "A scorer function has no interval on one split: use make_scorer, or more folds."
            )
