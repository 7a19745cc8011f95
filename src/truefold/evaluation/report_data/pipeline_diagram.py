"""The stages of the diagram that shows how the rows pass through an evaluation.

A stage is a dict with these keys, all optional:

- `both`: the text of a stage that spans the training and test sides; or `train` and `test`, one for each.
- `learned`: whether the test side uses something that was fitted on the training side.
- `mark`: "score", "wrong" for a leak, or "apart" for a stage without an incoming arrow. If the stage has
  two sides, it applies to the test side.
- `step`: the class name of the step that the stage fits.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from truefold.core import dataframes
from truefold.core.formatting import format_count, format_list
from truefold.engine.pipeline_spec import THRESHOLD_PARAM
from truefold.estimators.inspection import list_children
from truefold.estimators.libraries import is_resampler
from truefold.evaluation.nested_cv import NestedCVResult
from truefold.evaluation.plan import Plan
from truefold.reports.formatting import format_metric_name, make_formatter

DiagramStage = dict[str, Any]
_MAX_STEPS = 8


class LeakLocation(NamedTuple):
    """The steps of the pipeline that a leaky protocol changes."""

    class_names: tuple[str, ...] = ()
    includes_earlier_steps: bool = False

    @classmethod
    def from_steps(cls, steps: Iterable[Any]) -> Self:
        return cls(tuple(type(step).__name__ for step in steps))


def build_diagram(plan: Plan, cv_result: NestedCVResult, score: float) -> list[DiagramStage]:
    """Return the stages of the leakage-free evaluation."""
    dataset = plan.dataset
    column_count = dataframes.count_columns(dataset.features) - len({*plan.masked_features, *plan.id_columns})
    duplicates_note = "; copies stay together" if dataset.metadata.families is not None else ""
    score_label = (
        f"{format_metric_name(plan.metrics[0].name)} on the test rows: {make_formatter(score)(score)}"
    )
    return [
        {"both": f"The data: {format_count(len(dataset), 'row')}, {format_count(column_count, 'column')}"},
        {"both": f"Split: {plan.splits.description}{duplicates_note}"},
        {"train": "Training rows", "test": "Test rows"},
        *_describe_search(plan, cv_result),
        *_describe_fitting(plan, cv_result),
        {"both": score_label, "mark": "score"},
        {"both": "The final model: the left side again, on all rows", "mark": "apart"},
    ]


def _describe_search(plan: Plan, cv_result: NestedCVResult) -> Iterator[DiagramStage]:
    if cv_result.candidate_scores:
        criterion = plan.options.splitting.criterion
        inner = format_count(len(plan.splits.inner[0]), "inner fold")
        names = format_list(
            (name.rpartition("__")[2] for name in plan.describe_candidate(cv_result.best_candidate)), 3
        )
        method = criterion.upper() if criterion else f"refitting the steps below on {inner}"
        yield {
            "train": f"Select {names} from {len(cv_result.candidate_scores):,} candidates, by {method}",
            "test": "Not used",
        }


def _describe_fitting(plan: Plan, cv_result: NestedCVResult) -> list[DiagramStage]:
    # A searched parameter may replace a whole step.
    step_params = {
        key: value
        for key, value in cv_result.best_candidate.params.items()
        if key != THRESHOLD_PARAM and "__" not in key
    }
    model = clone(plan.model).set_params(**step_params)
    *transformers, final_step = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    stages = [stage for step in transformers for stage in _describe_step(step)]
    if len(stages) > _MAX_STEPS:
        omitted_count = len(stages) - _MAX_STEPS + 1
        stages[_MAX_STEPS - 1 :] = [
            {"train": f"Fit {omitted_count} more steps", "test": "Apply", "learned": True}
        ]
    return [*stages, {"train": f"Fit {type(final_step).__name__}", "test": "Predict", "learned": True}]


def _describe_step(step: Any) -> Iterator[DiagramStage]:
    estimators_by_name = {type(estimator).__name__: estimator for estimator in _iter_leaf_estimators(step)}
    for name, estimator in estimators_by_name.items():
        if is_resampler(estimator):
            yield {"train": f"Resample with {name}", "test": "Unchanged", "step": name}
        else:
            yield {"train": f"Fit {name}", "test": "Apply", "learned": True, "step": name}


def _iter_leaf_estimators(step: Any) -> Iterator[Any]:
    if isinstance(step, Pipeline | ColumnTransformer):
        for _, child in list_children(step, used_only=True):
            yield from _iter_leaf_estimators(child)
    elif hasattr(step, "fit") and not isinstance(step, FunctionTransformer):
        yield step


def build_leaky_diagram(
    reference_stages: list[DiagramStage], code: str, description: str, score: float, location: LeakLocation
) -> list[DiagramStage]:
    """Return `reference_stages` as changed by the leaky protocol with the finding code `code`."""
    table, split, *steps, _score, _final = reference_stages
    label = f"LEAKY: {description}"
    leaky_stage = {"both": label, "mark": "wrong"}
    reported = {"both": f"Leaky score: {make_formatter(score)(score)}", "mark": "wrong"}
    changed = [index for index, stage in enumerate(steps) if stage.get("step") in location.class_names]
    if location.includes_earlier_steps:
        changed = [index for index in range(max(changed, default=-1) + 1) if "step" in steps[index]]
    match code:
        case "fit-before-split" | "resample-before-split":
            stages = [
                leaky_stage,
                split,
                *(stage for index, stage in enumerate(steps) if index not in changed),
            ]
        case "refit-on-test":
            refitted = {"test": label, "mark": "wrong", "learned": False}
            scaled = [stage | refitted if index in changed else stage for index, stage in enumerate(steps)]
            stages = [split, *scaled] if changed else [split, *steps, leaky_stage]
        case "tuning-score":
            search = {"both": "Score every candidate on the same folds, and select the best"}
            stages = [search, leaky_stage, {"both": "No held-out rows remain to test that selection"}]
        case "train-test-overlap":
            stages = [*({"both": stage["train"]} for stage in steps[1:]), leaky_stage]
        case _:
            stages = [leaky_stage | {"both": f"LEAKY split: {description}"}, *steps]
    return [table, *stages, reported]
