"""Explain why a fit failed, in terms of the user's data."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
from scipy import sparse

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.errors import InputError
from truefold.core.folds import Fold
from truefold.core.formatting import format_count, format_list, to_single_line
from truefold.engine.pipeline_spec import PipelineStep
from truefold.estimators.libraries import is_resampler


@contextmanager
def translate_fit_errors(step: PipelineStep, fold: Fold, dataset: Dataset) -> Iterator[None]:
    """Convert any error of `step` to a one-line InputError that names the step, fold and likely cause."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        message = (
            to_single_line(str(error).strip().partition("\n")[0])[:300].rstrip(".") or type(error).__name__
        )
        if message.endswith("fits failed"):  # scikit-learn's searches put the cause after a traceback.
            message += f" ({to_single_line(str(error).strip().splitlines()[-1])[:300]})"
        step_label = type(step.estimator).__name__ + (f" (step {step.name!r})" if step.name else "")
        cause = ""
        with suppress(
            TypeError, ValueError
        ):  # If the features are not a table, only the step's message is shown.
            cause = _diagnose_error(str(error), step, fold, dataset)
        raise InputError(f"{step_label} failed on {fold.name}: {message}. {cause}".strip()) from error


def _diagnose_error(message: str, step: PipelineStep, fold: Fold, dataset: Dataset) -> str:
    """Describe the likely cause in `dataset` of the error `message`, or return an empty string."""
    if dataset.classes is not None and (is_resampler(step.estimator) or "class" in message.lower()):
        class_counts = np.bincount(dataset.y_true[fold.train], minlength=dataset.n_classes)
        if class_counts.min() < 10:
            label = format_list([dataset.classes[class_counts.argmin()]])
            row_count = format_count(int(class_counts.min()), "training row")
            return f"The smallest class, {label}, has {row_count} there."
    for role, name in dataset.role_columns.items():
        if isinstance(name, str) and repr(name) in message:
            return f"Column {name!r} gives the {role}, so it is not among the features."
    if sparse.issparse(dataset.features):
        return ""
    table = dataframes.to_pandas(dataset.features)
    if "infinity" in message:
        return _describe_invalid_cells(table.isin([np.inf, -np.inf]), "infinite", dataset)
    if "unknown categor" in message.lower():
        return _describe_unseen_categories(message, table, fold)
    if "NaN" in message or "missing value" in message or "NAType" in message:
        description = _describe_invalid_cells(table.isna(), "missing", dataset)
        return description and f"{description} Put an imputer in the pipeline, or use a preset."
    if "could not convert" in message or "dtype" in message:
        names = [name for name, values in table.items() if values.dtype.kind not in "biuf"]
        if names:
            return f"These columns are not numbers: {format_list(names)}. Encode them, or use a preset."
    return ""


def _describe_invalid_cells(mask: pd.DataFrame, problem: str, dataset: Dataset) -> str:
    columns = mask.columns[mask.any()]
    if not len(columns):
        return ""
    row = dataset.source_rows[mask[columns[0]].to_numpy().argmax()]
    return f"There are {problem} values in column {format_list(columns)} (first in row {row})."


def _describe_unseen_categories(message: str, table: pd.DataFrame, fold: Fold) -> str:
    for name, values in table.items():
        held_out = values.iloc[fold.excluded_rows].drop_duplicates()
        unseen = [
            category
            for category in held_out[~held_out.isin(values.iloc[fold.train])].head(1_000)
            if _is_value_in_message(message, category)
        ]
        if unseen:
            return (
                f"Column {name!r} has {format_list(unseen)} in test rows only: "
                "set the encoder's handle_unknown."
            )
    return ""


def _is_value_in_message(message: str, value: object) -> bool:
    quoted = message.partition("[")[2].rpartition("]")[0]
    return repr(value) in quoted if isinstance(value, str) else str(value) in quoted
