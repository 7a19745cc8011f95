"""The result of `evaluate`."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from truefold.core.early_stopping import EarlyStopping
from truefold.core.findings import Advice, Finding, ImportantFeatures
from truefold.core.predictions import Predictions
from truefold.core.serialization import to_jsonable
from truefold.evaluation.estimates import Estimate
from truefold.evaluation.nested_cv import NestedCVResult
from truefold.evaluation.plan import Plan
from truefold.evaluation.report_data.provenance import get_weight_column
from truefold.evaluation.report_data.run_details import (
    CHECKS_NOT_RUN,
    build_reproduction_info,
    build_run_details,
    list_unchecked_leaks,
)
from truefold.io.model_file import ScoringSpec
from truefold.metrics.registry import list_metric_specs
from truefold.reports.mixins import ReportMixin

# The JSON keys that a comparison or a contrast repeats from the result that it reports.
SUMMARY_KEYS = (
    "baseline_strategy", "weighted", "weight_column", "checked", "unchecked", "important_features",
    "scored_groups",
)  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class Result(ReportMixin):
    """The result of `evaluate`: a nested cross-validation score, and the final model.

    Report `score`. `tuning_score` and `training_score` are optimistically biased, and are included to
    show by how much. All scores are of the first metric; `metrics` has those of every metric.

    Attributes:
        metrics: The estimate of each metric, by name. Each has a `score`, `interval`, `baseline`,
            `baseline_strategy`, `fold_scores`, `higher_is_better` and `beats_guessing`. The last is
            True or False if the model is significantly better or worse than the baseline, else None.
        fold_params: The parameters that the search selected in each outer fold.
        best_params: The parameters that the search selected on all rows.
        model: The final model, fitted on all rows with `best_params`.
        tuning_score: The score of `best_params` on the folds that selected them. None if nothing was
            tuned on folds.
        training_score: The score of `model` on its training rows, or on a sample of them.
        findings: The problems that were found, the most severe first.
        notes: Remarks on how the data was read, split and scored.
        paths: How the fits were computed. Each entry has the number of `fits`, the fast paths that they
            used (`shortcuts`), and the reason if they used none (`why_plain`).
        early_stopping: The validation set and best iteration of the final model, if it stopped early.
        checked: Whether the data was checked for leakage.
        skipped_checks: The reason for each leakage check that did not run. `unchecked` includes them.
        important_features: The most important features of the surrogate model of the leakage checks,
            or None.
        remedied: The evaluation with every suspected leak removed, or None if there is none.
        without_errors: The evaluation with only the leaks of severity "error" removed, or None.
        remedy: The changes that give `remedied`, or None.
    """

    view = "evaluation"

    metrics: dict[str, Estimate]
    fold_params: tuple[dict[str, Any], ...]
    best_params: dict[str, Any]
    model: Any
    tuning_score: float | None
    training_score: float
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    paths: tuple[dict[str, Any], ...]
    _plan: Plan
    _scored: list[Predictions]  # the out-of-fold predictions of each repeat
    _outcome: NestedCVResult
    early_stopping: EarlyStopping | None = None
    checked: bool = False
    skipped_checks: dict[str, str] = field(default_factory=lambda: {"leakage": CHECKS_NOT_RUN})
    important_features: ImportantFeatures | None = None
    remedied: "Result | None" = None
    without_errors: "Result | None" = None
    remedy: Advice | None = None

    @property
    def metric(self) -> str:
        """The name of the first metric."""
        return self._plan.metrics[0].name

    @property
    def score(self) -> float:
        """The first metric's score of the out-of-fold predictions. This is the score to report."""
        return self.metrics[self.metric].score

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `score`, as (low, high)."""
        return self.metrics[self.metric].interval

    @property
    def baseline(self) -> float | None:
        """The score of the baseline predictor, on the same folds."""
        return self.metrics[self.metric].baseline

    @property
    def baseline_strategy(self) -> str | None:
        """The predictor that gave `baseline`, such as "median"."""
        return self.metrics[self.metric].baseline_strategy

    @property
    def weighted(self) -> bool:
        """Whether the scores are weighted."""
        return self._plan.dataset.score_weights is not None

    @property
    def weight_column(self) -> Any:
        """The column that weights the scores; None if they are unweighted, or weighted by values."""
        return get_weight_column(self._plan.dataset)

    @property
    def unchecked(self) -> dict[str, str]:
        """What was not checked for leakage, as {topic or finding code: reason}."""
        plan = self._plan
        return self.skipped_checks | list_unchecked_leaks(
            has_groups=plan.dataset.metadata.groups is not None,
            has_time=plan.dataset.metadata.time is not None or plan.splits.bound_splitter.is_walk_forward,
            allowed=plan.options.allowed_columns,
        )

    @property
    def fold_scores(self) -> tuple[float, ...]:
        """The score of each outer fold, in order."""
        return self.metrics[self.metric].fold_scores

    @property
    def task(self) -> str:
        """Either "classification" or "regression"."""
        return self._plan.dataset.task

    @property
    def positive(self) -> Any:
        """The positive class of a binary target, otherwise None."""
        classes, positive = self._plan.dataset.classes, self._plan.dataset.positive
        return None if classes is None or positive is None else classes.tolist()[positive]

    @property
    def columns(self) -> list[Any] | None:
        """The columns that a feature selection selected for the final model, or None without one."""
        return None if self._outcome.best_candidate.columns is None else self.best_params["columns"]

    @property
    def column_frequency(self) -> dict[Any, float] | None:
        """The fraction of outer folds that selected each column, descending; None if `columns` is None."""
        if self.columns is None:
            return None
        counts = Counter(name for params in self.fold_params for name in params["columns"])
        return {
            name: counts[name] / len(self.fold_params)
            for name in dict.fromkeys([*dict(counts.most_common()), *self.columns])
        }

    @property
    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The (train, test) row indices of each outer fold, as positions in `X`."""
        rows = self._plan.dataset.source_rows
        return [(rows[fold.train], rows[fold.test]) for fold in self._plan.splits.outer]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Out-of-fold predictions, with `row`, `repeat`, `fold`, `truth`, `prediction` and `proba_CLASS`."""
        dataset, frames, first_fold = self._plan.dataset, [], 0
        classes = dataset.classes
        for repeat, scored in enumerate(self._scored):
            assert scored.fold is not None
            columns = {
                "row": dataset.source_rows[scored.rows],
                "repeat": repeat,
                "fold": first_fold + scored.fold,
            }
            for name, values in (("truth", scored.y_true), ("prediction", scored.predicted)):
                columns[name] = values if classes is None else classes[values]
            if classes is not None and scored.proba is not None:
                columns |= {
                    f"proba_{label}": proba for label, proba in zip(classes, scored.proba.T, strict=True)
                }
            frames.append(pd.DataFrame(columns).sort_values("row"))
            first_fold += scored.fold.max() + 1
        return pd.concat(frames, ignore_index=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-compatible data that `--json` prints. It omits the model and the predictions."""
        plan, dataset, groups = self._plan, self._plan.dataset, self._plan.dataset.metadata.groups
        attribute_names = (
            "score", "interval", "metric", "baseline", "tuning_score", "training_score", "fold_scores",
            "fold_params", "best_params", "metrics", "task", "positive", "findings", "notes", "paths",
            "columns", "column_frequency", "baseline_strategy", "weighted", "weight_column", "checked",
            "unchecked", "important_features", "early_stopping",
        )  # fmt: skip
        metadata = {
            "model": plan.model_name,
            "target": dataset.role_columns.get("target"),
            "classes": dataset.classes,
            "rows": len(dataset),
            "positives": None if dataset.positive is None else (dataset.y_true == dataset.positive).sum(),
            "groups": None if groups is None else groups.max() + 1,
            "scored_groups": None if groups is None else len(np.unique(groups[self._scored[0].rows])),
            "fit_weighted": dataset.weights is not None,
            "selection_metric": plan.selection_metrics[0].name,
            "splitting": plan.splits.description,
            "criterion": plan.options.splitting.criterion,
            "seed": plan.seed,
        }
        metadata |= {"remedied": self.remedied and self.remedied.to_dict(), "remedy": self.remedy}
        return to_jsonable({name: getattr(self, name) for name in attribute_names} | metadata)

    def details(self) -> dict[str, Any]:
        """Return the data of the figures, and the information that is needed to reproduce the run."""
        run = self.remedied or self  # The figures of a leaky run would be misleading.
        return build_run_details(run._plan, run._outcome, run._scored[0], run.score) | {
            "run": run.to_dict(),
            "is_remedied": run is not self,
            "repeat": build_reproduction_info(self._plan),
        }


def get_scoring_spec(result: Result) -> ScoringSpec:
    """Return the `ScoringSpec` of `result`: its unresolved first metric and its scoring options."""
    plan, names = result._plan, result._plan.dataset.role_columns
    has_reference = plan.options.baseline is not None or plan.dataset.baseline_predictions is not None
    return ScoringSpec(
        metric_name=result.metric,
        metric=list_metric_specs(plan.options.metric)[0],
        positive=result.positive,
        weighted=result.weighted,
        weight_column=result.weight_column,
        baseline_name=result.baseline_strategy if has_reference else None,
        baseline_column=names.get("baseline"),
        gap=plan.gap if isinstance(plan.gap, int) else str(plan.gap),
        group_column=names.get("groups"),
        is_forward=plan.splits.bound_splitter.is_walk_forward,
    )
