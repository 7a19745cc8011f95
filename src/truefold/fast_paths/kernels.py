"""SVM kernels in NumPy, rounded as in libsvm."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

RADIAL, POLYNOMIAL, SIGMOID = range(3)
KERNEL_TYPES = {"rbf": RADIAL, "poly": POLYNOMIAL, "linear": POLYNOMIAL, "sigmoid": SIGMOID}
_CHUNK_CELLS = 2**15


class SVMKernel(NamedTuple):
    kernel_type: int
    gamma: float
    coef0: float
    degree: int

    @classmethod
    def from_params(cls, params: Mapping[str, Any], feature_count: int, variance: float) -> "SVMKernel":
        if params["kernel"] == "linear":
            return cls(POLYNOMIAL, 1.0, 0.0, 1)
        gamma_by_name = {
            "scale": 1 / (feature_count * variance) if variance else 1,
            "auto": 1 / feature_count,
        }
        gamma = float(gamma_by_name.get(params["gamma"], params["gamma"]))
        return cls(KERNEL_TYPES[params["kernel"]], gamma, float(params["coef0"]), int(params["degree"]))

    def evaluate(self, pairwise_terms: np.ndarray) -> np.ndarray:
        """Return kernel values from squared distances for the RBF kernel, and otherwise from dot products."""
        if self.kernel_type == RADIAL:
            exponent = pairwise_terms * -self.gamma
            return np.exp(exponent, out=exponent)
        base = self.gamma * pairwise_terms + self.coef0
        return np.tanh(base) if self.kernel_type == SIGMOID else compute_integer_power(base, self.degree)

    def compute_upper_bound(self, max_squared_norm: float) -> float:
        """Return a bound on the kernel's magnitude for rows whose squared norm is within the argument."""
        if self.kernel_type != POLYNOMIAL:
            return 1
        return compute_integer_power(self.gamma * max_squared_norm + abs(self.coef0), self.degree)


def compute_integer_power(base: Any, degree: int) -> Any:
    """Return `base ** degree` by repeated squaring, which rounds as libsvm does."""
    result = base * 0 + 1
    while degree:
        if degree % 2:
            result = result * base
        base, degree = base * base, degree // 2
    return result


def compute_train_pairwise_terms(X: np.ndarray, *, radial: bool) -> np.ndarray:
    """Return squared distances if `radial`, and otherwise dot products, for all pairs of rows.

    The dot products are computed one at a time, as in libsvm. A matrix product would round differently.
    """
    products = np.vecdot(X[:, None], X)
    squared_norms = products.diagonal()
    return squared_norms[:, None] + squared_norms - 2 * products if radial else products


def compute_test_pairwise_terms(X_test: np.ndarray, X: np.ndarray, *, radial: bool) -> np.ndarray:
    if not radial:
        return np.vecdot(X_test[:, None], X)
    chunk_size = max(1, _CHUNK_CELLS // X.size)
    differences = (
        X_test[start : start + chunk_size, None] - X for start in range(0, len(X_test), chunk_size)
    )
    return np.concatenate([np.vecdot(difference, difference) for difference in differences])
