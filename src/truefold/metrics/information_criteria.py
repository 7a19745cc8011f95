"""AIC and BIC of a fitted linear or logistic model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_selection import SelectorMixin
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.utils import gen_batches, get_tags

from truefold.core.errors import InputError
from truefold.estimators.inspection import flatten_pipeline, is_estimator
from truefold.estimators.libraries import is_resampler

_MAX_PARAMETERS = 5_000
_BATCH_SIZE = 2_000


@dataclass(frozen=True)
class Criteria:
    """The information criteria of a fitted model. Lower `aic` and `bic` are better.

    As in statsmodels, the noise variance is not counted as a parameter.

    Attributes:
        log_likelihood: The log-likelihood of the model on its training rows.
        parameters: The number of parameters; for a penalized model, the effective degrees of freedom.
        rows: The number of training rows.
    """

    log_likelihood: float
    parameters: float
    rows: int

    @property
    def is_saturated(self) -> bool:
        """Whether the model has as many parameters as rows, which makes its likelihood meaningless."""
        return self.parameters > self.rows - 1

    @property
    def aic(self) -> float:
        """The Akaike information criterion."""
        return 2 * self.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return float(np.log(self.rows)) * self.parameters - 2 * self.log_likelihood


def require_likelihood(estimators: list[Any]) -> None:
    """Raise InputError unless the model whose steps are `estimators` has an AIC and a BIC."""
    *transformers, final_estimator = *estimators[:-1], *flatten_pipeline(estimators[-1])
    if type(final_estimator) not in (LinearRegression, Ridge, Lasso, ElasticNet, LogisticRegression):
        raise InputError(
            f"{type(final_estimator).__name__} has no likelihood with a known number of parameters, so no "
            "AIC or BIC. They are for linear, ridge, lasso, elastic-net and logistic regression."
        )
    if getattr(final_estimator, "class_weight", None) is not None:
        raise InputError(
            "With class_weight the fit does not maximise the likelihood, so there is no AIC or BIC."
        )
    for step in transformers:
        if (supervised := _find_supervised_step(step)) is not None:
            raise InputError(
                f"{type(supervised).__name__} learns from the target with parameters that AIC and BIC "
                "cannot count."
            )


def _find_supervised_step(step: Any) -> Any:
    """Return the first estimator in `step` that uses the target, or None.

    A feature selector is exempt, since the columns that it selects are counted as parameters.
    """
    if isinstance(step, SelectorMixin) or not is_estimator(step):
        return None
    needs_target = hasattr(step, "__sklearn_tags__") and get_tags(step).target_tags.required
    if needs_target or is_resampler(step):
        return step
    nested = (value for name, value in step.get_params().items() if "__" not in name)
    return next(
        (supervised for supervised in map(_find_supervised_step, nested) if supervised is not None), None
    )


def compute_information_criteria(model: Any, X: Any, y: Any) -> Criteria:
    """Return the criteria of `model`, which was fitted on `X` and `y`."""
    *transformers, model = flatten_pipeline(model)
    for step in transformers:
        X = X if isinstance(step, str) else step.transform(X)
    model, y = getattr(model, "estimator_", model), np.asarray(y)
    if model.coef_.size > _MAX_PARAMETERS:
        raise InputError(
            f"The model has over {_MAX_PARAMETERS:,} coefficients: too many for AIC and BIC to mean much."
        )
    design = X.toarray() if sparse.issparse(X) else np.asarray(X, float)
    if isinstance(model, LogisticRegression):
        proba = model.predict_proba(X)
        true_proba = proba[np.arange(len(y)), np.unique(y, return_inverse=True)[1]]
        log_likelihood = np.log(np.maximum(true_proba, 1e-300)).sum()
        return Criteria(float(log_likelihood), _compute_logistic_df(model, design, proba), len(y))
    min_variance = max(np.var(y) * np.finfo(float).eps ** 2, np.finfo(float).tiny)
    variance = max(np.mean(np.square(y - model.predict(X))), min_variance)
    log_likelihood = -len(y) / 2 * (np.log(2 * np.pi * variance) + 1)
    return Criteria(float(log_likelihood), _compute_linear_df(model, design), len(y))


def _compute_linear_df(model: Any, design: np.ndarray) -> float:
    """Return the effective degrees of freedom: the trace of the hat matrix over the active coefficients."""
    has_l1_penalty = isinstance(model, ElasticNet)
    design = design[:, model.coef_ != 0] if has_l1_penalty or model.positive else design
    design = design - design.mean(axis=0) if model.fit_intercept else design
    l2_penalty = (
        len(design) * model.alpha * (1 - model.l1_ratio)
        if has_l1_penalty
        else float(getattr(model, "alpha", 0))
    )
    if l2_penalty:
        eigenvalues = np.linalg.svd(design, compute_uv=False) ** 2
        return float(model.fit_intercept + (eigenvalues / (eigenvalues + l2_penalty)).sum())
    return float(model.fit_intercept + (model.rank_ if hasattr(model, "rank_") else _compute_rank(design)))


def _compute_logistic_df(model: LogisticRegression, design: np.ndarray, proba: np.ndarray) -> float:
    """Return the effective degrees of freedom: the trace of inv(penalized Hessian) @ Hessian."""
    l1_ratio = {"l1": 1, "l2": 0}.get(getattr(model, "penalty", ""), model.l1_ratio or 0)
    strength = 0 if getattr(model, "penalty", "") is None else 1 / model.C
    output_count, intercept_count = len(model.coef_), int(model.fit_intercept)
    design = np.hstack([design, np.ones((len(design), intercept_count))])
    if not strength:
        return float(_compute_rank(design) * (proba.shape[1] - 1))
    hessian = _compute_hessian(design, proba[:, -output_count:])
    intercept_penalty = model.intercept_scaling**-2 if model.solver == "liblinear" else 0
    penalty_factors = [1.0] * model.coef_.shape[1] + [intercept_penalty] * intercept_count
    penalty = np.tile(penalty_factors, output_count) * strength * (1 - l1_ratio)
    is_free = np.hstack(
        [(model.coef_ != 0) | (l1_ratio == 0), np.ones((output_count, intercept_count), bool)]
    ).ravel()
    hessian, penalized = hessian[is_free][:, is_free], (hessian + np.diag(penalty))[is_free][:, is_free]
    scale = np.sqrt(np.outer(np.diag(penalized), np.diag(penalized))) + 1e-300
    return float(np.vdot(np.linalg.pinv(penalized / scale, 1e-12, hermitian=True), hessian / scale))


def _compute_hessian(design: np.ndarray, proba: np.ndarray) -> np.ndarray:
    """Return the Hessian of the negative log-likelihood, with a block for each pair of classes."""
    width, size = design.shape[1], design.shape[1] * proba.shape[1]
    hessian = np.zeros((size, size))
    for rows in gen_batches(len(design), _BATCH_SIZE):
        weighted_design = (proba[rows, :, None] * design[rows, None]).reshape(-1, size)
        hessian -= weighted_design.T @ weighted_design
    for start, class_proba in zip(range(0, size, width), proba.T, strict=True):
        block = slice(start, start + width)
        hessian[block, block] = design.T @ (design * (class_proba * (1 - class_proba))[:, None])
    return hessian


def _compute_rank(design: np.ndarray) -> int:
    """Return the rank of `design` with its columns scaled to unit norm."""
    norms = np.linalg.norm(design, axis=0)
    return int(np.linalg.matrix_rank(design[:, norms > 0] / norms[norms > 0])) if norms.any() else 0
