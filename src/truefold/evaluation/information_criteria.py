"""AIC and BIC: of one model, and as a search's criterion in place of inner folds."""

from dataclasses import dataclass
from typing import Any

from truefold.core.candidates import Candidate
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.engine.engine import Engine
from truefold.engine.parallel.context import ExecutionContext
from truefold.evaluation.inputs import build_dataset, separate_inputs
from truefold.evaluation.plan import infer_model_task
from truefold.metrics.information_criteria import Criteria, compute_information_criteria, require_likelihood
from truefold.metrics.scorers import EstimatorScorer
from truefold.splits.nested import BoundSplitter
from truefold.splits.rules.kfold import KFold

_SATURATED_SCORE = -1e30  # a search needs a finite score


@dataclass(frozen=True)
class _CriterionScorer:
    """A scorer that returns the negated criterion `name`, "aic" or "bic"."""

    name: str

    def __call__(self, model: Any, X: Any, y: Any) -> float:
        criteria = compute_information_criteria(model, X, y)
        return _SATURATED_SCORE if criteria.is_saturated else -float(getattr(criteria, self.name))


def make_criterion_engine(
    name: str,
    model: Any,
    dataset: Dataset,
    splitter: BoundSplitter,
    candidates: list[Candidate],
    *,
    seed: int,
    context: ExecutionContext,
) -> Engine:
    """Return an engine that scores each fit by the information criterion `name`.

    The engine must be given folds whose test rows equal their training rows.
    """
    if dataset.weights is not None:
        raise InputError(f"{name.upper()} is not defined with sample weights: use inner folds.")
    metric = EstimatorScorer(name=name, scorer=_CriterionScorer(name))
    engine = Engine(dataset, model, [metric], splitter=splitter, seed=seed, context=context)
    for candidate in candidates:
        pipeline_spec, threshold = engine.spec_cache.get_spec(candidate)
        if threshold is not None:
            raise InputError(f"{name.upper()} is the same at every threshold: use inner folds to tune one.")
        require_likelihood([step.estimator for step in pipeline_spec.steps])
    return engine


def information_criteria(model: Any, X: Any, y: Any) -> Criteria:
    """Fit a clone of a linear or logistic model on all rows, and return its AIC and BIC.

    Args:
        model: A `LinearRegression`, `Ridge`, `Lasso`, `ElasticNet` or `LogisticRegression`, or a pipeline
            that ends in one. For a penalized model, the effective number of parameters is used.
        X: The features, as for `evaluate`.
        y: The target, as for `evaluate`.

    Returns:
        A `Criteria`.

    Raises:
        InputError: If the model has no likelihood, or its parameters cannot be counted.
    """
    if isinstance(model, str):
        raise InputError(
            "A preset includes a search, so it has no single AIC: pass the `model` of its result."
        )
    dataset, _ = build_dataset(
        separate_inputs(X, {"target": y}), task=None, known_task=infer_model_task(model)
    )
    engine = make_criterion_engine(
        "aic",
        model,
        dataset,
        BoundSplitter(KFold(), dataset.metadata),
        [Candidate()],
        seed=0,
        context=ExecutionContext(),
    )
    criteria = compute_information_criteria(
        engine.fit_candidate(Candidate()), dataset.features, dataset.target
    )
    if criteria.is_saturated:
        raise InputError(
            "The model has as many parameters as rows, so it fits any target and has no AIC or BIC."
        )
    return criteria
