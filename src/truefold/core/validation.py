"""Validators of numeric arguments. Each raises an InputError that names the parameter and its value."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from truefold.core.errors import InputError


def validate_integer(name: str, value: Any, minimum: int) -> None:
    """Raise InputError unless `value` is an integer of at least `minimum`."""
    if not _is_integer(value) or value < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")


def validate_fraction(name: str, value: Any) -> None:
    """Raise InputError unless `value` is in the open interval (0, 1)."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a fraction between 0 and 1, not {value!r}.")


def validate_seed(seed: Any) -> None:
    """Raise InputError unless scikit-learn accepts `seed` as an integer `random_state`."""
    if not _is_integer(seed) or not 0 <= seed < 2**32:
        raise InputError(f"seed must be an integer from 0 to 2**32 - 1, not {seed!r}.")


def validate_subset_size(name: str, value: Any) -> None:
    """Raise InputError unless `value` is None, a positive integer or a float in (0, 1)."""
    is_count = _is_integer(value) and value >= 1
    is_fraction = isinstance(value, float | np.floating) and 0 < value < 1
    if not (value is None or is_count or is_fraction):
        raise InputError(f"{name} must be a positive integer or a fraction between 0 and 1, not {value!r}.")


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
