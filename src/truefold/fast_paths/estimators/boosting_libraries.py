"""Derive every `n_estimators` of XGBoost and LightGBM from the first rounds of the longest fit."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from truefold.core import dataframes
from truefold.engine.fast_path import FastPath, StepOutput, is_positive_integer
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.estimators.early_stopping import is_dart
from truefold.fast_paths.arrays import encode_predictions, fit_reference_estimator

_LIGHTGBM_OBJECTIVE_ALIASES = "objective", "objective_type", "app", "application", "loss"
_LIGHTGBM_ITERATION_ALIASES = (
    "num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round", "num_rounds",
    "nrounds", "num_boost_round", "max_iter",
)  # fmt: skip


class BoosterPrefixFastPath(FastPath):
    name = "first rounds of one booster"
    varying_params = frozenset({"n_estimators"})
    supported_params = None

    @abstractmethod
    def _get_predict_params(self, model: Any, step: PipelineStep) -> dict[str, Any] | None:
        """Return the `predict` arguments that truncate `model` to a fit of `step`, or None if unknown."""

    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        largest_step = max(steps, key=lambda step: step.params["n_estimators"])
        model = fit_reference_estimator(largest_step, fold_data)
        for step in steps:
            predict_params = {} if step is largest_step else self._get_predict_params(model, step)
            if predict_params is not None:
                yield step, [_make_outputs(model, X, predict_params) for X in fold_data.test_sets]


class XGBoostFastPath(BoosterPrefixFastPath):
    estimator_classes = "xgboost.XGBClassifier", "xgboost.XGBRegressor"
    releases_gil = True

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        params = step.params
        if params["booster"] not in (None, "gbtree") or params.get("rate_drop") or params.get("one_drop"):
            return "its later rounds change the earlier ones"
        if params["callbacks"] or callable(params["objective"]):
            return "it has callbacks or a custom objective"
        return (
            None
            if is_positive_integer(params["n_estimators"])
            else "its n_estimators is not a positive integer"
        )

    def _get_predict_params(self, model: Any, step: PipelineStep) -> dict[str, Any] | None:
        round_count = step.params["n_estimators"]
        if step.validation_spec:
            *_, validation_scores = model.evals_result()["validation_0"].values()
            round_count = _find_best_round(validation_scores, model.best_iteration + 1, round_count)
        return {"iteration_range": (0, round_count)}


class LightGBMFastPath(BoosterPrefixFastPath):
    estimator_classes = "lightgbm.LGBMClassifier", "lightgbm.LGBMRegressor"

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        params = step.params
        if is_dart(params):
            return "its later rounds change the earlier ones"
        if any(callable(params.get(name)) for name in _LIGHTGBM_OBJECTIVE_ALIASES):
            return "it has a custom objective"
        overriding = [
            name for name in (*_LIGHTGBM_ITERATION_ALIASES, "early_stopping_min_delta") if name in params
        ]
        if overriding:
            return f"its {overriding[0]} is set"
        return (
            None
            if is_positive_integer(params["n_estimators"])
            else "its n_estimators is not a positive integer"
        )

    def _get_predict_params(self, model: Any, step: PipelineStep) -> dict[str, Any] | None:
        round_count = step.params["n_estimators"]
        # A round that finds no split adds no tree. Only with random sampling can a later round split.
        may_skip_rounds = model.n_iter_ < model.n_estimators
        if step.validation_spec:
            validation_scores = list(model.evals_result_["valid_0"].values())
            if len(validation_scores) != 1 or not model.best_iteration_:
                return None
            round_count = _find_best_round(validation_scores[0], model.best_iteration_, round_count)
            may_skip_rounds = not np.diff(validation_scores[0][: model.best_iteration_]).all()
        return (
            None
            if may_skip_rounds and _uses_random_sampling(step.params, model)
            else {"num_iteration": round_count}
        )


def _uses_random_sampling(params: Mapping[str, Any], model: Any) -> bool:
    """Return whether LightGBM may sample rows or columns. Any extra parameter could enable that."""
    extra_params = params.keys() - type(model)().get_params().keys() - {"verbose", "verbosity"}
    is_subsampled = params["subsample"] != 1 or params["colsample_bytree"] != 1
    return bool(extra_params) or is_subsampled or params["boosting_type"] != "gbdt"


def _find_best_round(scores: Sequence[float], overall_best_round: int, round_count: int) -> int:
    """Return the 1-based round that early stopping would select in a fit of `round_count` rounds."""
    if round_count >= overall_best_round:
        return overall_best_round
    higher_is_better = scores[overall_best_round - 1] > scores[0]
    return int((np.argmax if higher_is_better else np.argmin)(scores[:round_count])) + 1


def _make_outputs(model: Any, X: dataframes.Features, predict_params: dict[str, Any]) -> ModelOutputs:
    def bind_method(name: str) -> Any:
        return partial(getattr(model, name), X, **predict_params) if hasattr(model, name) else None

    return ModelOutputs(
        lambda: encode_predictions(model, model.predict(X, **predict_params)),
        bind_method("predict_proba"),
        bind_method("decision_function"),
    )


FAST_PATHS = XGBoostFastPath(), LightGBMFastPath()
