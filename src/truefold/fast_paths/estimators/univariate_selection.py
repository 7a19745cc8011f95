"""Derive every `k`, `percentile` or `alpha` of a univariate selector from one call of `score_func`."""

from collections.abc import Iterator
from dataclasses import replace

from sklearn.base import clone

from truefold.engine.fast_path import FastPath, StepOutput
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep


class UnivariateSelectionFastPath(FastPath):
    name = "columns scored once"
    estimator_classes = tuple(
        f"sklearn.feature_selection.Select{name}" for name in ("KBest", "Percentile", "Fpr", "Fdr", "Fwe")
    )
    varying_params = frozenset({"k", "percentile", "alpha"})
    supported_params = frozenset({"score_func"})

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        first_output = fold_data.copy_data().apply_step(steps[0])
        fitted_selector = first_output.fitted_steps[-1][1]
        scores = (
            fitted_selector.scores_
            if fitted_selector.pvalues_ is None
            else (fitted_selector.scores_, fitted_selector.pvalues_)
        )
        yield steps[0], first_output
        for step in steps[1:]:
            selector = clone(step.estimator).set_params(score_func=lambda X, y: scores)
            yield step, fold_data.copy_data().apply_step(replace(step, estimator=selector))


FAST_PATHS = (UnivariateSelectionFastPath(),)
