"""Compare several models, each with its own nested search, on the same folds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cmp_to_key
from typing import Any

from truefold.core.errors import InputError
from truefold.core.findings import Finding, Severity, sort_by_severity
from truefold.core.formatting import format_list, quote_value
from truefold.core.serialization import to_jsonable
from truefold.estimators.inspection import get_final_estimator
from truefold.evaluation.estimates import score_fit_results, shift_estimate
from truefold.evaluation.plan import EvaluationArguments, Plan, build_plan, resolve_options
from truefold.evaluation.result import SUMMARY_KEYS, Result
from truefold.metrics.comparison import (
    SIGNIFICANCE_LEVEL,
    Pair,
    compare_all_pairs,
    estimate_selection_bias,
    is_tie,
)
from truefold.metrics.intervals import Interval
from truefold.presets.base import list_preset_names
from truefold.reports.mixins import ReportMixin
from truefold.search.base import SearchStrategy

_COMPARISON_FIELDS = (
    "best", "score", "interval", "baseline", "beats_baseline", "tied_with_best", "pairs", "findings", "notes",
)  # fmt: skip
_BEST_RESULT_FIELDS = (
    "metric", "remedied", "remedy", "task", "target", "positive", "classes", "rows", "positives", "groups",
    "splitting", *SUMMARY_KEYS,
)  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ReportMixin):
    """The result of `compare`.

    Attributes:
        results: The `Result` of each model by name, from best to worst.
        pairs: The paired test of every two models. Each has the names `a` and `b`, the `difference` of
            their scores (`a` minus `b`), its 95% `interval`, a Holm-adjusted `p_value` and a `verdict`.
        score: The best model's score, corrected for the bias of selecting the best of several.
        interval: The 95% confidence interval of `score`, as (low, high).
        beats_baseline: True if the best model is significantly better than the baseline after that
            correction, False if it is significantly worse, and otherwise None.
        left_out: The reason for each preset that was skipped because it does not suit the data.
    """

    view = "comparison"

    results: dict[str, Result]
    pairs: tuple[Pair, ...]
    score: float
    interval: Interval
    beats_baseline: bool | None
    left_out: dict[str, str]

    @property
    def best(self) -> str:
        """The name of the model with the best score."""
        return next(iter(self.results))

    @property
    def tied_with_best(self) -> list[str]:
        """The names of the models that are not significantly worse than the best."""
        return [pair.b for pair in self.pairs if pair.a == self.best and pair.p_value >= SIGNIFICANCE_LEVEL]

    @property
    def baseline(self) -> float | None:
        """The score of the baseline predictor, on the same folds."""
        return self.results[self.best].baseline

    @property
    def baseline_strategy(self) -> str | None:
        """The predictor that gave `baseline`, such as "median"."""
        return self.results[self.best].baseline_strategy

    @property
    def remedied(self) -> Result | None:
        """The best model's evaluation without the suspected leaks, or None. Another may then be best."""
        return self.results[self.best].remedied

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The best model's findings, and the errors and warnings that concern only another model."""
        best_findings = self.results[self.best].findings
        other_findings = (
            replace(finding, message=f"Model {quote_value(name)}: {finding.message}")
            for name, result in self.results.items()
            for finding in result.findings
            if finding.severity is not Severity.NOTE and finding not in best_findings
        )
        return sort_by_severity([*best_findings, *other_findings])

    @property
    def notes(self) -> tuple[str, ...]:
        """The best model's notes, and one for each skipped preset."""
        skipped = (f"Left out {name}: {reason}" for name, reason in self.left_out.items())
        return *self.results[self.best].notes, *skipped

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-compatible data that `--json` prints."""
        results = {name: result.to_dict() for name, result in self.results.items()}
        fields = {name: getattr(self, name) for name in _COMPARISON_FIELDS}
        return to_jsonable(
            fields | {name: results[self.best][name] for name in _BEST_RESULT_FIELDS} | {"results": results}
        )

    def details(self) -> dict[str, Any]:
        """Return the data of the best model's figures."""
        return self.results[self.best].details()


def compare_models(
    models: Any, X: Any, y: Any, arguments: EvaluationArguments, run: Callable[[Plan], Result]
) -> Comparison:
    """Evaluate each of `models` with `run` on the same folds. If `models` is None, use all presets."""
    named_models = _assign_model_names(list_preset_names() if models is None else models)
    entries = _pair_models_with_searches(named_models, arguments.search)
    options_per_model, dataset = resolve_options(entries, X, y, arguments)
    failures = _FailureCollector(max_failures=len(named_models) - 2 if models is None else 0)
    plans, results = {}, {}
    for name, model_options in zip(named_models, options_per_model, strict=True):
        with failures.capture_error(name):
            plans[name] = build_plan(model_options, dataset)
    # The plans' folds may differ: a search may need fewer, and a splitter may shuffle on each call.
    reference_plan = min(plans.values(), key=lambda plan: (len(plan.splits.outer), not plan.splits.inner))
    for name, plan in plans.items():
        with failures.capture_error(name):
            results[name] = run(_copy_splits(reference_plan, plan))
    return _build_comparison(_rank_results(results), failures.reasons)


def _assign_model_names(models: Any) -> dict[str, Any]:
    """Return `models` as a dict. In a list, models with the same name are numbered by position."""
    if isinstance(models, Sequence) and not isinstance(models, str):
        names = [_get_model_name(model) for model in models]
        models = {
            f"{name} {position}" if names.count(name) > 1 else name: model
            for position, (name, model) in enumerate(zip(names, models, strict=True), 1)
        }
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError("compare needs two or more models, as {name: model} or a list.")
    return dict(models)


def _get_model_name(model: Any) -> str:
    return model if isinstance(model, str) else type(get_final_estimator(model)).__name__


def _pair_models_with_searches(named_models: dict[str, Any], search: Any) -> list[tuple[Any, Any]]:
    """Return a (model, search) pair for each model. `search` is shared, or is a dict by model name."""
    is_per_model = isinstance(search, Mapping) and any(
        name in named_models or isinstance(value, Mapping | SearchStrategy) for name, value in search.items()
    )
    if is_per_model and (unknown := [name for name in search if name not in named_models]):
        raise InputError(
            f"search names {format_list(unknown)}, but the models are {format_list(named_models)}."
        )
    return [(model, search.get(name) if is_per_model else search) for name, model in named_models.items()]


@dataclass
class _FailureCollector:
    """Records the errors of up to `max_failures` presets, which are skipped, and raises any further one."""

    max_failures: int
    reasons: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def capture_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if len(self.reasons) < self.max_failures:
                self.reasons[name] = str(error)
            elif set(self.reasons.values()) == {
                str(error)
            }:  # All models raised the same error, so the data is the cause.
                raise
            else:
                raise InputError(f"Model {quote_value(name)}: {error}") from error


def _copy_splits(reference_plan: Plan, plan: Plan) -> Plan:
    """Return `plan` with the folds of `reference_plan`."""
    if plan.splits.inner and not reference_plan.splits.inner:
        raise InputError("The models cannot share one set of folds: give cv as a number.")
    return replace(
        plan, splits=reference_plan.splits if plan.splits.inner else replace(reference_plan.splits, inner=())
    )


def _rank_results(results: dict[str, Result]) -> dict[str, Result]:
    """Return `results` from best to worst. Ties keep the user's order."""

    def compare_by_score(first: str, second: str) -> int:
        a, b = results[first], results[second]
        return (
            0 if is_tie(a.score, b.score) else a._plan.metrics[0].direction * (-1 if a.score > b.score else 1)
        )

    return {name: results[name] for name in sorted(results, key=cmp_to_key(compare_by_score))}


def _build_comparison(ranked: dict[str, Result], skipped_presets: dict[str, str]) -> Comparison:
    """Test all pairs, and correct the best score for selection bias."""
    scores = {
        name: score_fit_results(result._plan, result._plan.splits.outer, result._outcome.outer_results)
        for name, result in ranked.items()
    }
    best = next(iter(ranked.values()))
    selection_bias = estimate_selection_bias(list(scores.values()), best._plan.seed)
    corrected = shift_estimate(best._plan, best._scored, best.metrics[best.metric], -selection_bias)
    return Comparison(
        results=ranked,
        pairs=compare_all_pairs(scores),
        score=corrected.score,
        interval=corrected.interval,
        beats_baseline=corrected.beats_guessing,
        left_out=skipped_presets,
    )
