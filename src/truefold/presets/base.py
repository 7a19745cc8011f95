"""Select a preset and build its pipeline and parameter grid."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from truefold.core import dataframes
from truefold.core.dataset import Dataset
from truefold.core.discovery import import_submodules
from truefold.core.errors import InputError
from truefold.core.formatting import format_list
from truefold.metrics.base import Metric
from truefold.presets.column_types import ColumnsByType
from truefold.presets.preprocessing import build_preprocessing, has_unequal_weights

AUTO_PRESET = "auto"


@dataclass(frozen=True)
class ProblemSpec:
    """The properties of the dataset and metrics from which a preset configures its model."""

    row_count: int
    n_classes: int
    min_training_rows: int
    needs_proba: bool
    is_weighted: bool
    has_unequal_weights: bool


class PresetModel(NamedTuple):
    """An estimator with its parameter grid, which lists the simplest values first."""

    estimator: Any
    grid: dict[str, list[Any]]
    needs_scaling: bool = True
    needs_dense: bool = True
    max_rows: float = np.inf


class Preset(NamedTuple):
    """A preset built for one dataset. `dropped_columns` are the identifier columns that it ignores."""

    name: str
    pipeline: Pipeline
    grid: dict[str, list[Any]]
    dropped_columns: list[Any]


def list_preset_names() -> list[str]:
    return list(import_submodules("truefold.presets.models"))


def build_preset(
    name: str,
    dataset: Dataset,
    metrics: tuple[Metric, ...],
    *,
    min_training_rows: int,
    keep: tuple[Any, ...],
) -> Preset:
    """Build the preset `name` for `dataset`. Identifier columns listed in `keep` are not dropped."""
    columns = ColumnsByType.from_dataset(dataset, keep)
    name = name.strip().lower()
    name = _choose_auto_preset(dataset, columns) if name == AUTO_PRESET else name
    if name not in list_preset_names():
        raise InputError(f"There is no preset {name!r}. The presets are {format_list(list_preset_names())}.")
    needs_proba = any(metric.response_method == "proba" for metric in metrics)
    problem = ProblemSpec(
        len(dataset),
        dataset.n_classes,
        min_training_rows,
        needs_proba,
        is_weighted=dataset.weights is not None,
        has_unequal_weights=has_unequal_weights(dataset),
    )
    preset_model: PresetModel = import_submodules("truefold.presets.models")[name].build_model(problem)
    if len(dataset) > preset_model.max_rows:
        raise InputError(
            f"The {name} preset would not finish on {len(dataset):,} rows (its limit is "
            f"{preset_model.max_rows:,}). The boosting and linear presets have no limit."
        )
    if name == "boosting" and sparse.issparse(dataset.features):
        raise InputError("The boosting preset cannot take a sparse matrix. Use the linear preset.")
    preprocessing = build_preprocessing(
        dataset, columns, scale=preset_model.needs_scaling, dense=preset_model.needs_dense
    )
    grid = {f"model__{key}": values for key, values in preset_model.grid.items()}
    if _should_tune_threshold(metrics[0]):
        grid["threshold"] = _list_thresholds(preset_model.estimator)
    pipeline = Pipeline([*preprocessing, ("model", preset_model.estimator)])
    _set_default_output(pipeline)
    return Preset(name, pipeline, grid, columns.identifiers)


def _set_default_output(pipeline: Pipeline) -> None:
    """Call `set_output(transform="default")` on each transformer in `pipeline`."""
    for part in pipeline.get_params().values():
        if hasattr(part, "set_output") and not isinstance(part, Pipeline | ColumnTransformer):
            part.set_output(transform="default")


def _choose_auto_preset(dataset: Dataset, columns: ColumnsByType) -> str:
    """Return "linear" for small, wide, text-heavy or many-class data, and otherwise "boosting"."""
    X, row_count = dataset.features, len(dataset.metadata.representative_rows)
    column_count = dataframes.count_columns(X)
    is_text_heavy = sparse.issparse(X) or len(columns.text) * 4 > column_count - len(columns.identifiers)
    has_few_rows = row_count < max(500, 5 * column_count)
    return "linear" if is_text_heavy or has_few_rows or dataset.n_classes > 20 else "boosting"


def _should_tune_threshold(metric: Metric) -> bool:
    is_binary_label_metric = metric.n_classes == 2 and metric.response_method == "predicted"
    return is_binary_label_metric and metric.supports_threshold_tuning


def _list_thresholds(estimator: Any) -> list[float]:
    """Return the decision thresholds to search. The default is first, so that it wins ties."""
    if not hasattr(estimator, "predict_proba"):
        return [0.0, -0.25, 0.25, -0.5, 0.5, -0.75, -0.9, -1.0]
    return [0.5, 0.4, 0.6, 0.3, 0.7, 0.25, 0.2, 0.8, 0.15, 0.1, 0.9, 0.05, 0.02, 0.01]
