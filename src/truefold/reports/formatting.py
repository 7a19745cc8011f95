"""Format numbers, metric names and source locations for display."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from truefold.reports.schema import LocationData

NumberFormatter = Callable[[float], str]

_METRIC_TITLES = {
    "roc_auc": "ROC AUC",
    "r2": "R²",
    "log_loss": "log loss",
    "average_precision": "average precision",
    "balanced_accuracy": "balanced accuracy",
    "brier": "Brier score",
    "medae": "median absolute error",
}
_METRIC_ALIASES = {
    "ap": "average_precision", "pr_auc": "average_precision", "auroc": "roc_auc", "brier_score": "brier",
    "logloss": "log_loss", "matthews_corrcoef": "mcc", "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape", "mean_squared_error": "mse", "mean_squared_log_error": "msle",
    "median_absolute_error": "medae", "r2_score": "r2", "root_mean_squared_error": "rmse",
    "root_mean_squared_log_error": "rmsle",
}  # fmt: skip
_ACRONYMS = {"auc", "f1", "mae", "mape", "mcc", "mse", "msle", "rmse", "rmsle"}
# Control codes could inject terminal commands, and direction marks could reorder its text.
# A lone surrogate, as in an undecodable file name, cannot be encoded at all.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: object) -> str:
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], str(text))


def capitalize_first(text: str) -> str:
    """Return `text` with its first letter in upper case and, unlike `str.capitalize`, the rest unchanged."""
    return text[0].upper() + text[1:]


def format_metric_name(name: str) -> str:
    """Return the display name of the metric `name`, such as "MAE (negated)" for neg_mean_absolute_error."""
    if name.startswith("neg_"):
        return f"{format_metric_name(name.removeprefix('neg_'))} (negated)"
    name = _METRIC_ALIASES.get(name, name)
    return name.upper() if name in _ACRONYMS else _METRIC_TITLES.get(name, name)


def format_metric_heading(name: str) -> str:
    return capitalize_first(format_metric_name(name))


def make_formatter(*values: float) -> NumberFormatter:
    """Return a formatter for the scale of `values`: 3 decimals near 1, else about 4 significant digits."""
    magnitude = max(abs(value) for value in values)
    if magnitude and not 1e-5 < magnitude < 1e12:
        return "{:.3g}".format
    decimals = 3 if not magnitude or 0.1 <= magnitude < 10 else max(0, 3 - math.floor(math.log10(magnitude)))
    return lambda value: f"{value:z,.{decimals}f}"


def format_interval(interval: Sequence[float], formatter: NumberFormatter) -> str:
    return f"{formatter(interval[0])} to {formatter(interval[1])}"


def format_p_value(value: float) -> str:
    return f"{value:.3f}" if value >= 0.001 else "<0.001"


def join_phrases(phrases: Sequence[str]) -> str:
    """Return `phrases` as "a, b, and c"."""
    *first, last = phrases
    return f"{', '.join(first)}, and {last}" if first else last


def format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def format_params(params: dict[str, Any]) -> str:
    return ", ".join(
        f"{name.removeprefix('model__')}={format_value(value)}" for name, value in params.items()
    )


def format_cell(value: Any) -> str:
    """Format one cell of a finding's evidence."""
    if value is None:
        return "(missing)"
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def format_line(location: LocationData) -> str:
    """Return "line 2" or, in a notebook, "cell 5, line 2"."""
    numbers = {"cell": location["cell"], "line": location["line"]}
    return ", ".join(f"{unit} {number}" for unit, number in numbers.items() if number)


def format_location(location: LocationData) -> str:
    """Return `location` in the form that editors link to: train.py:12, or study.ipynb:cell 5:2."""
    parts = location["path"], location["cell"] and f"cell {location['cell']}", location["line"]
    return ":".join(str(part) for part in parts if part)


def format_step_location(step: LocationData, finding: LocationData) -> str:
    """Return the location of `step`, without its path if that is the path of `finding`."""
    return format_line(step) if step["path"] == finding["path"] else format_location(step)
