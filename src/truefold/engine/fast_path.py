"""The interface of a fast path, which computes a group of steps exactly from shared work, if applicable."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from truefold.core.dataset import Dataset
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import MASK_STEP_NAME, SELECT_STEP_NAME, PipelineSpec, PipelineStep
from truefold.engine.responses import ModelOutputs
from truefold.engine.tasks import FitTask

# For a final step, its outputs on each test set. For a transformer, the transformed data.
StepOutput = tuple[PipelineStep, Sequence[ModelOutputs] | FoldData]


class SubsetBatch(NamedTuple):
    """Many subsets of the columns of one `FoldData`."""

    fold_data: FoldData
    column_masks: np.ndarray  # Boolean, of shape (subsets, columns).
    requested_subsets: list[np.ndarray]  # For each test set, the indices of the subsets to compute.
    drops_columns: bool  # Whether unused columns are dropped, rather than held constant.
    is_bitwise_identical: np.ndarray  # For each subset, whether separate preprocessing is bitwise identical.
    needs_only_predict: bool  # Whether only the output of `predict` will be read.


class SubsetOutputs(NamedTuple):
    """One step's outputs on one test set, with the rows of all `subset_indices` concatenated."""

    step: PipelineStep
    test_index: int
    subset_indices: np.ndarray
    outputs: ModelOutputs


class FastPathNotApplicable(Exception):
    """The remaining steps of a group cannot be computed exactly. The message is shown to the user."""


class FastPath(ABC):
    """Computes the outputs of several candidates from shared work.

    A step matches only if its exact class is listed and each parameter is listed or has its default
    value, so a subclass or a new parameter uses the reference path.
    """

    name: ClassVar[str]
    estimator_classes: ClassVar[tuple[str, ...]]  # As "module.Class", so that nothing needs to be imported.
    varying_params: ClassVar[frozenset[str]]  # May differ within a group.
    supported_params: ClassVar[frozenset[str] | None]  # Any value, equal within a group. None means all.
    min_group_size: ClassVar[int] = 2  # The smallest group for which it saves time.
    releases_gil: ClassVar[bool] = False  # Whether threads speed it up.

    @property
    def supports_cross_fold(self) -> bool:
        return type(self).compute_fold_outputs is not FastPath.compute_fold_outputs

    def get_unsupported_reason(self, step: PipelineStep) -> str | None:
        """Return why the value of a listed parameter is unsupported or invalid, or None."""
        return None

    @abstractmethod
    def compute_outputs(self, steps: list[PipelineStep], fold_data: FoldData) -> Iterator[StepOutput]:
        """Yield outputs for a group without modifying `fold_data`. Omitted steps use the reference path."""

    def compute_fold_outputs(
        self, dataset: Dataset, tasks: list[FitTask], specs: list[PipelineSpec]
    ) -> Iterator[tuple[FitTask, PipelineSpec, Sequence[ModelOutputs]]]:
        """Yield the outputs of `specs`, sharing computation across the folds of `tasks`.

        The outputs cover all classes of `dataset`.
        """
        return iter(())

    def compute_subset_outputs(
        self, steps: list[PipelineStep], subsets: SubsetBatch
    ) -> Iterator[SubsetOutputs]:
        """Yield the outputs of `steps` on the feature `subsets`. Unsupported combinations are omitted."""
        return iter(())


class FastPathMatch(NamedTuple):
    fast_path: FastPath
    group_key: Hashable


class FastPathRouter:
    """Finds and caches the fast path of each step."""

    def __init__(self, fast_paths: Sequence[FastPath], disabled_reason: str = "") -> None:
        self._fast_paths, self._disabled_reason = fast_paths, disabled_reason
        self._matches: dict[PipelineStep, FastPathMatch | str] = {}

    @property
    def has_fast_paths(self) -> bool:
        return bool(self._fast_paths)

    def match_step(self, step: PipelineStep) -> FastPathMatch | str:
        """Return the fast path that matches `step`, or the reason why none does."""
        # A feature search creates an unbounded number of these steps, so they are not cached.
        if step.name in (MASK_STEP_NAME, SELECT_STEP_NAME):
            return "it chooses columns"
        if step not in self._matches:
            self._matches[step] = self._find_match(step)
        return self._matches[step]

    def _find_match(self, step: PipelineStep) -> FastPathMatch | str:
        estimator_class: Any = type(step.estimator)
        reason = self._disabled_reason or f"{estimator_class.__name__} has no shortcut"
        for fast_path in self._fast_paths:
            if not any(_has_qualified_name(estimator_class, name) for name in fast_path.estimator_classes):
                continue
            fixed = {
                name: value for name, value in step.params.items() if name not in fast_path.varying_params
            }
            allowed = fixed if fast_path.supported_params is None else fast_path.supported_params
            unsupported = [
                name
                for name, value in fixed.items()
                if name not in allowed
                and not _is_equal_param(value, _get_default_params(estimator_class).get(name))
            ]
            unsupported_reason = (
                f"its {unsupported[0]} is set" if unsupported else fast_path.get_unsupported_reason(step)
            )
            if unsupported_reason is None:
                fixed_key = tuple((name, _make_param_key(value)) for name, value in fixed.items())
                return FastPathMatch(fast_path, (step.name, estimator_class, fixed_key))
            reason = f"{estimator_class.__name__}: {unsupported_reason}"
        return reason


def is_positive_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= 1)


def is_nonnegative_number(value: Any) -> bool:
    """Return whether `value` is a finite number that is at least 0."""
    return isinstance(value, int | float | np.integer | np.floating) and bool(0 <= value < np.inf)


def _has_qualified_name(estimator_class: type, name: str) -> bool:
    module, _, class_name = name.rpartition(".")
    return (
        estimator_class.__name__ == class_name
        and getattr(sys.modules.get(module), class_name, None) is estimator_class
    )


@cache
def _get_default_params(estimator_class: type) -> dict[str, Any]:
    return dict(estimator_class().get_params())


def _is_equal_param(value: Any, default: Any) -> bool:
    return _make_param_key(value) == _make_param_key(default)


def _make_param_key(value: Any) -> Hashable:
    """Return a comparison key for the parameter `value` that is invariant under `clone`."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return type(value).__name__, repr(value)
    if isinstance(value, dict):
        return tuple((_make_param_key(key), _make_param_key(item)) for key, item in value.items())
    if isinstance(value, list | tuple | np.ndarray):
        return type(value).__name__, tuple(map(_make_param_key, value))
    return id(value)
