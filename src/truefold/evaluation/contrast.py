"""Measure the score of each leaky protocol, and contrast it with the leakage-free score.

`ReferenceEvaluation` has the operations from which the modules of `leaky_protocols` build a protocol.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.model_selection import FixedThresholdClassifier, PredefinedSplit
from sklearn.pipeline import Pipeline

from truefold.core.candidates import Candidate
from truefold.core.dataset import Dataset
from truefold.core.discovery import import_submodules
from truefold.core.errors import InputError
from truefold.core.findings import Finding
from truefold.core.serialization import to_jsonable
from truefold.engine.engine import Engine
from truefold.engine.pipeline_spec import ADAPTER_STEP_NAME, MASK_STEP_NAME, SELECT_STEP_NAME, THRESHOLD_PARAM
from truefold.engine.tasks import FitRequest
from truefold.estimators.inspection import CONTAINERS, get_final_estimator, list_children
from truefold.estimators.libraries import is_resampler
from truefold.evaluation.estimates import group_folds_by_repeat, score_fit_results
from truefold.evaluation.plan import Plan, build_plan
from truefold.evaluation.report_data.pipeline_diagram import DiagramStage, LeakLocation, build_leaky_diagram
from truefold.evaluation.result import SUMMARY_KEYS, Result
from truefold.evaluation.run import run_cross_validation
from truefold.metrics.comparison import ScoredPredictions
from truefold.metrics.intervals import Interval
from truefold.reports.mixins import ReportMixin
from truefold.search.base import SearchGenerator, SearchSpace, SearchStrategy
from truefold.search.feature_selection import FeatureSelection
from truefold.splits.nested import SplitOptions
from truefold.splits.rules.kfold import KFold

_MAX_FOLDS = 20


class LeakyProtocol(NamedTuple):
    """A deliberately leaky way to evaluate the model."""

    code: str  # a finding code
    description: str
    measure: Callable[[], ScoredPredictions]
    keeps_rows: bool = True  # False if it synthesizes rows, which have no group or time
    fallback: "LeakyProtocol | None" = None  # the most similar protocol, which is used if this one fails
    location: LeakLocation = LeakLocation()


class FittedTransformer(NamedTuple):
    """A transformer of a pipeline, fitted on all rows."""

    estimator: Any
    upstream_paths: tuple[str, ...]  # the transformers that its input has passed through


TransformersByPath = dict[str, FittedTransformer]  # A path is a nested parameter name, such as "a__b".


@dataclass(frozen=True)
class ReferenceEvaluation:
    """The leakage-free evaluation, with methods that derive and score variants of its plan."""

    result: Result
    make_engine: Callable[[Plan], Engine]

    @property
    def plan(self) -> Plan:
        return self.result._plan

    @property
    def transformers(self) -> TransformersByPath:
        """The transformers of the final model."""
        return _find_transformers(self._unwrap_threshold(self.result.model)[0])

    def score_plan(self, plan: Plan) -> ScoredPredictions:
        """Return the outer score of `plan`. A leaky protocol never fits a final model."""
        cv_result, _ = run_cross_validation(plan, self.make_engine(plan))
        return score_fit_results(plan, plan.splits.outer, cv_result.outer_results)

    def score_with_replacements(
        self, paths: list[str], make_replacement: Callable[[Any], Any]
    ) -> ScoredPredictions:
        """Return the score with each transformer at `paths` replaced.

        `make_replacement` receives the transformer as it was fitted on all rows.
        """

        def make_steps(transformers: TransformersByPath) -> dict[str, Any]:
            return {
                path: make_replacement(transformers[path].estimator) for path in paths if path in transformers
            }

        if self.result.columns is None:
            return self.score_plan(self.replace_steps(make_steps(self.transformers)))
        # A fitted transformer is valid for one feature subset, so each fold keeps its selected subset.
        folds, fit_results = self.plan.splits.outer, []
        for fold, (model, threshold) in zip(folds, self._refitted_fold_models, strict=True):
            plan = replace(self.plan, model=clone(model).set_params(**make_steps(_find_transformers(model))))
            fit_results += self.make_engine(plan).run_requests(
                [FitRequest(Candidate(threshold), fold, keep_predictions=True)]
            )
        return score_fit_results(self.plan, folds, fit_results)

    def replace_steps(self, steps: dict[str, Any]) -> Plan:
        """Return the plan with `steps` replaced, by path.

        The search no longer tunes those steps. A parameter that contains one is fixed at its best value.
        """
        best_params = self.result._outcome.best_candidate.params
        enclosing_paths = tuple(
            key for key in best_params if any(_has_path_prefix(path, (key,)) for path in steps)
        )
        fixed_params = {
            key: clone(value, safe=False)
            for key, value in best_params.items()
            if _has_path_prefix(key, enclosing_paths)
        }
        model = clone(self.plan.model).set_params(**fixed_params).set_params(**steps)
        strategy = _RestrictedStrategy(self.plan.strategy, (*steps, *enclosing_paths))
        splits = self.plan.splits if strategy.has_multiple_candidates else replace(self.plan.splits, inner=())
        return replace(self.plan, model=model, strategy=strategy, splits=splits)

    def resplit_dataset(self, dataset: Dataset, plan: Plan | None = None) -> Plan:
        """Return `plan` with new folds for `dataset`.

        The user's `cv` is reused if it is valid for `dataset`; otherwise the fold count is reused.
        """
        plan = plan or self.plan
        requested = plan.options.splitting
        old_metadata, new_metadata = plan.splits.bound_splitter.metadata, dataset.metadata
        folds = group_folds_by_repeat(plan.splits.outer)
        cv: Any = "holdout" if len(folds[0]) == 1 else min(len(folds[0]), _MAX_FOLDS)
        has_same_constraints = (
            old_metadata.groups is new_metadata.groups
            and plan.splits.bound_splitter.is_walk_forward == (new_metadata.time is not None)
        )
        is_reusable = isinstance(requested.cv, str) or hasattr(requested.cv, "split")
        if isinstance(requested.cv, KFold) or (
            has_same_constraints and is_reusable and type(requested.cv) is not PredefinedSplit
        ):
            cv = requested.cv
        inner_cv = (
            requested.inner_cv if has_same_constraints or isinstance(requested.inner_cv, int | str) else None
        )
        gap = 0 if new_metadata.time is None else requested.gap
        splitting = SplitOptions(cv, inner_cv, gap, plan.seed)
        options = replace(plan.options, model=plan.model, strategy=plan.strategy, splitting=splitting)
        return replace(build_plan(options, dataset), id_columns=plan.id_columns)

    @cached_property
    def _refitted_fold_models(self) -> list[tuple[Any, dict[str, float]]]:
        """Each outer fold's selected candidate, fitted on all rows, with its threshold parameter."""
        engine = self.make_engine(self.plan)
        return [
            self._unwrap_threshold(engine.fit_candidate(candidate))
            for candidate in self.result._outcome.fold_candidates
        ]

    def _unwrap_threshold(self, model: Any) -> tuple[Any, dict[str, float]]:
        """Return `model` without the threshold wrapper that a search added, and the threshold parameter."""
        if isinstance(model, FixedThresholdClassifier) and type(self.plan.model) is not type(model):
            return model.estimator, {THRESHOLD_PARAM: model.threshold}
        return model, {}


def _find_transformers(model: Any) -> TransformersByPath:
    """Return the transformers of the fitted `model` that `set_params` can replace."""
    predictor, params = get_final_estimator(model), model.get_params()
    transformers = _iter_transformers(model, "", ())
    return {
        path: transformer
        for path, transformer in transformers
        if path in params and transformer.estimator is not predictor
    }


def _iter_transformers(
    estimator: Any, path: str, upstream_paths: tuple[str, ...]
) -> Iterator[tuple[str, FittedTransformer]]:
    if not isinstance(estimator, CONTAINERS):
        if hasattr(estimator, "transform") and not is_resampler(estimator):
            yield path, FittedTransformer(estimator, upstream_paths)
        return
    for name, child in list_children(estimator, used_only=True):
        if isinstance(estimator, Pipeline) and name in (MASK_STEP_NAME, ADAPTER_STEP_NAME, SELECT_STEP_NAME):
            continue
        transformers = dict(_iter_transformers(child, f"{path}__{name}" if path else name, upstream_paths))
        yield from transformers.items()
        upstream_paths += tuple(transformers) if isinstance(estimator, Pipeline) else ()


def _has_path_prefix(key: str, paths: tuple[str, ...]) -> bool:
    return any(key == path or key.startswith(f"{path}__") for path in paths)


@dataclass(frozen=True, eq=False)
class _RestrictedStrategy(SearchStrategy):
    """A search without the parameters under `excluded_paths`."""

    search: SearchStrategy
    excluded_paths: tuple[str, ...]

    @property
    def has_multiple_candidates(self) -> bool:
        return isinstance(self.search, FeatureSelection) or super().has_multiple_candidates

    def list_candidates(self, seed: int) -> list[Candidate]:
        remaining_params = (
            {
                key: value
                for key, value in candidate.params.items()
                if not _has_path_prefix(key, self.excluded_paths)
            }
            for candidate in self.search.list_candidates(seed)
        )
        return list(dict.fromkeys(map(Candidate, remaining_params)))

    def run_search(self, space: SearchSpace) -> SearchGenerator:
        return self.search.run_search(space)


@dataclass(frozen=True)
class ContrastRow:
    """The score of one leaky protocol. `Contrast.rows` describes the fields."""

    mistake: str
    description: str
    wrong: float
    right: float
    gap: float
    interval: Interval


@dataclass(frozen=True, repr=False)
class Contrast(ReportMixin):
    """The result of `contrast`. It contains no model; call `evaluate` for one.

    Attributes:
        rows: One row for each leaky protocol. Each has the finding code (`mistake`), a `description`,
            the leaky score (`wrong`), the leakage-free score (`right`), their difference (`gap`, which
            is `wrong` minus `right`) and the 95% `interval` of that difference.
        score: The leakage-free score.
        interval: The 95% confidence interval of `score`, as (low, high).
        findings: The findings of the leakage-free evaluation.
        notes: Its notes, and one for each protocol that could not be run.
        evaluation: The leakage-free evaluation, as `Result.to_dict` returns it.
    """

    view = "contrast"

    rows: tuple[ContrastRow, ...]
    score: float
    interval: Interval
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    evaluation: dict[str, Any]
    _reference_details: dict[str, Any]
    _leaky_diagrams: tuple[list[DiagramStage], ...]  # one for each of `rows`

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-compatible data that `--json` prints."""
        shared_keys = "metric", "baseline", "remedied", "remedy", *SUMMARY_KEYS
        fields = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return to_jsonable(fields | {name: self.evaluation[name] for name in shared_keys})

    def details(self) -> dict[str, Any]:
        """Return the data of the figures, with a diagram of the protocol that changes the score most."""
        if not self.rows:
            return self._reference_details
        # The first protocol, scoring on the training rows, nearly always does, and needs no diagram.
        pairs = list(zip(self.rows, self._leaky_diagrams, strict=True))
        _, diagram = max(pairs[1:] or pairs, key=lambda pair: abs(pair[0].wrong - pair[0].right))
        return self._reference_details | {"wrong_flow": diagram}


def build_contrast(reference: ReferenceEvaluation) -> Contrast:
    """Run every leaky protocol that applies to `reference`. Record each failure as a note."""
    result, details = reference.result, reference.result.details()
    rows, diagrams, notes = [], [], list(result.notes)
    reference_score = score_fit_results(
        reference.plan, reference.plan.splits.outer, result._outcome.outer_results
    )
    modules = sorted(
        import_submodules("truefold.evaluation.leaky_protocols").values(), key=lambda module: module.ORDER
    )
    for protocol in (variant for module in modules for variant in module.iter_protocols(reference)):
        try:
            row, location = _score_protocol(protocol, reference_score)
        except InputError as error:
            notes.append(f"Could not try {protocol.description}: {error}")
        else:
            rows.append(row)
            diagrams.append(
                build_leaky_diagram(details["flow"], row.mistake, row.description, row.wrong, location)
            )
    return Contrast(
        rows=tuple(rows),
        score=result.score,
        interval=result.interval,
        findings=result.findings,
        notes=tuple(notes),
        evaluation=result.to_dict(),
        _reference_details=details,
        _leaky_diagrams=tuple(diagrams),
    )


def _score_protocol(
    protocol: LeakyProtocol, reference_score: ScoredPredictions
) -> tuple[ContrastRow, LeakLocation]:
    """Score `protocol`, or its fallback on InputError, and return the contrast row and leak location."""
    try:
        leaky = protocol.measure()
    except InputError:
        if protocol.fallback is None:
            raise
        return _score_protocol(protocol.fallback, reference_score)
    sampling = reference_score.sampling
    if not protocol.keeps_rows:
        sampling = replace(sampling, groups=None, time=None)
    paired = leaky.compute_difference(reference_score, sampling)
    row = ContrastRow(
        protocol.code,
        protocol.description,
        leaky.score,
        reference_score.score,
        paired.difference,
        paired.interval,
    )
    return row, protocol.location
