"""The parameters through which XGBoost and LightGBM accept a fixed validation set."""

from collections.abc import Mapping
from typing import Any

_VALIDATION_SET_PARAMS = "eval_set", "eval_X", "valid_sets"


def find_fixed_validation_param(params: Mapping[str, Any]) -> str | None:
    """Return the first name in `params`, at any depth, that holds a validation set, or None."""
    for name, value in params.items():
        if name.rpartition("__")[2] in _VALIDATION_SET_PARAMS and value is not None:
            return name
    return None
