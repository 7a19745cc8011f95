"""Make steps that cross-validate internally respect the groups, time order and duplicates of the data."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multioutput import ClassifierChain, RegressorChain
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import TargetEncoder

from truefold.core.dataset import SampleMetadata
from truefold.core.findings import Finding, Severity
from truefold.engine.pipeline_spec import PipelineSpec, PipelineStep
from truefold.estimators.early_stopping import AUTO_STOPPING_ROW_COUNT
from truefold.estimators.libraries import is_resampler
from truefold.splits.external import has_fixed_indices, is_structured
from truefold.splits.nested import BoundSplitter
from truefold.splits.rules.kfold import KFold
from truefold.steps import WeightedTargetEncoder

# These pass every row, in order, to their nested estimators.
_ROW_PRESERVING_ESTIMATORS = (
    ColumnTransformer, FeatureUnion, FixedThresholdClassifier, Pipeline, RFE, SelectFromModel,
    TransformedTargetRegressor, VotingClassifier, VotingRegressor,
)  # fmt: skip
# These predict every row once, which walk-forward folds cannot do for the first rows.
_CROSS_PREDICTING_ESTIMATORS = (
    ClassifierChain, RegressorChain, StackingClassifier, StackingRegressor, TargetEncoder,
    WeightedTargetEncoder,
)  # fmt: skip

IndexPairs = list[tuple[np.ndarray, np.ndarray]]


class InternalCV(NamedTuple):
    """An estimator that has a `cv` parameter."""

    param_name: str
    estimator: Any
    receives_step_rows: bool  # Whether it receives the step's rows unchanged, so their indices are valid.

    @property
    def predicts_every_row(self) -> bool:
        is_single_calibrator = (
            isinstance(self.estimator, CalibratedClassifierCV) and self.estimator.ensemble is False
        )
        return is_single_calibrator or isinstance(self.estimator, _CROSS_PREDICTING_ESTIMATORS)


@lru_cache(maxsize=256)
def _find_internal_cvs(step: PipelineStep) -> list[InternalCV]:
    internal_cvs = []
    for prefix, part in step.parts.items():
        cv = step.params.get(f"{prefix}cv", "prefit")
        if not (isinstance(cv, str) and cv == "prefit"):
            ancestors = (
                ancestor
                for ancestor_prefix, ancestor in step.parts.items()
                if prefix.startswith(ancestor_prefix) and ancestor_prefix != prefix
            )
            internal_cvs.append(InternalCV(f"{prefix}cv", part, all(map(_is_row_preserving, ancestors))))
    return internal_cvs


def _is_row_preserving(estimator: Any) -> bool:
    resamples = any(is_resampler(step) for _, step in getattr(estimator, "steps", ()))
    return type(estimator) in _ROW_PRESERVING_ESTIMATORS or (
        isinstance(estimator, Pipeline) and not resamples
    )


def _describe_split_constraint(splitter: BoundSplitter) -> tuple[str, str] | None:
    """Return the finding code and description of the constraint that `splitter` enforces, or None."""
    if splitter.is_walk_forward:
        return "time-order", "the order in time"
    if splitter.metadata.groups is not None:
        return "shared-groups", "the groups"
    return None if splitter.metadata.families is None else ("duplicates", "the duplicate rows")


def make_internal_cv_params(
    step: PipelineStep, rows: np.ndarray | None, splitter: BoundSplitter
) -> dict[str, IndexPairs]:
    """Return the `cv` parameters to set before `step` is fitted on `rows`."""
    if rows is None:
        return {}
    return {
        internal_cv.param_name: pairs
        for internal_cv in _find_internal_cvs(step)
        if internal_cv.receives_step_rows
        and (_describe_split_constraint(splitter) or _has_unseeded_shuffle(internal_cv.estimator))
        and (pairs := _make_index_pairs(internal_cv, rows, splitter))
    }


def _has_unseeded_shuffle(part: Any) -> bool:
    is_deterministic = getattr(part, "shuffle", True) is False or isinstance(
        getattr(part, "random_state", None), int
    )
    return type(part) is TargetEncoder and isinstance(part.cv, int) and not is_deterministic


def _try_estimator_splitter(internal_cv: InternalCV, metadata: SampleMetadata) -> IndexPairs | None:
    """Return the folds of the estimator's own time, group or custom splitter, if they respect `metadata`.

    An empty list means that `cv` is left unchanged. None means that the splitter cannot be used.
    """
    cv, groups, time = internal_cv.estimator.cv, metadata.groups, metadata.time
    if not is_structured(cv) or has_fixed_indices(cv):
        return None
    is_unconstrained = groups is None and time is None
    if is_unconstrained and not internal_cv.predicts_every_row:
        return []
    try:
        pairs = list(cv.split(np.empty((metadata.size, 0)), metadata.strata, groups))
    except (ValueError, TypeError, LookupError, AttributeError):  # It needs the features, or more groups.
        return [] if is_unconstrained else None
    if internal_cv.predicts_every_row and sum(len(test) for _, test in pairs) != metadata.size:
        return None
    for train, test in pairs:
        if groups is not None and np.isin(groups[test], groups[train]).any():
            return None
        if time is not None and time[train].max() >= time[test].min():
            return None
    return pairs


def _make_index_pairs(internal_cv: InternalCV, rows: np.ndarray, splitter: BoundSplitter) -> IndexPairs:
    """Return (train, test) indices into `rows`. An empty list means that `cv` is left unchanged."""
    cv, metadata = internal_cv.estimator.cv, splitter.metadata.take(rows)
    if (pairs := _try_estimator_splitter(internal_cv, metadata)) is not None:
        return pairs
    n_splits = cv if isinstance(cv, int) else getattr(cv, "n_splits", 5)
    if internal_cv.predicts_every_row:
        # Every row must be tested, so duplicates are held out together, like a group.
        groups = next((ids for ids in (metadata.groups, metadata.families) if ids is not None), None)
        if splitter.is_walk_forward and metadata.groups is None:
            time = rows if metadata.time is None else metadata.time
            groups = np.searchsorted(np.sort(time), time) * n_splits // len(rows)
        metadata = replace(metadata, groups=groups, families=None, time=None)
        splitter, rows = BoundSplitter(KFold(), metadata), np.arange(len(rows))
    unit_count = metadata.size if metadata.groups is None else len(np.unique(metadata.groups))
    if unit_count < 2 and isinstance(internal_cv.estimator, WeightedTargetEncoder):
        return []  # One group or time cannot be divided, so the encoder's own folds apply.
    folds = splitter.make_nonempty_folds(rows, max(2, min(n_splits, unit_count)))
    return [(fold.train, fold.test) for fold in folds]


def find_unconstrained_cv(spec: PipelineSpec, splitter: BoundSplitter) -> Iterator[Finding]:
    """Yield a finding for each estimator in `spec` whose internal split cannot use `splitter`."""
    if (constraint := _describe_split_constraint(splitter)) is None:
        return
    code, ignored = constraint
    resampled, final_step = False, spec.flat_steps[-1]
    gets_validation_set = final_step.validation_spec and (
        splitter.is_walk_forward or splitter.metadata.groups is not None
    )
    for step in spec.steps:
        for internal_cv in _find_internal_cvs(step):
            name = type(internal_cv.estimator).__name__
            if resampled or not internal_cv.receives_step_rows:
                yield Finding(
                    code, Severity.WARNING,
                    f"{name} splits rows already resampled or split, so its folds ignore {ignored}. "
                    "The outer score is leakage-free, but the step's own validation is optimistic.",
                    f"Move {name} before the resampling, or out of the estimator around it.",
                )  # fmt: skip
            elif (
                splitter.is_walk_forward
                and internal_cv.predicts_every_row
                and not isinstance(internal_cv.estimator, WeightedTargetEncoder)
            ):
                yield Finding(
                    code, Severity.WARNING,
                    f"{name} needs a prediction for every training row, so it cannot walk forward: within "
                    "the training set it also learns from later rows. The outer score is leakage-free.",
                    f"Replace {name} with a step that needs no internal cross-validation.",
                )  # fmt: skip
        for part in step.parts.values():
            if gets_validation_set and part is final_step.estimator:
                continue
            if option := _find_random_validation_param(part, splitter.metadata.size):
                yield Finding(
                    code, Severity.WARNING,
                    f"{type(part).__name__} holds out random rows for {option}, which ignores {ignored}. "
                    "The outer score is leakage-free, but the model's own validation is optimistic.",
                    f"Turn {option} off, and tune the model in the search instead.",
                )  # fmt: skip
        resampled |= is_resampler(step.estimator)


def _find_random_validation_param(part: Any, row_count: int) -> str | None:
    """Return the parameter that makes `part` hold out random rows, or None."""
    if getattr(part, "probability", None) is True:
        return "probability"
    if getattr(part, "validation_fraction", None) is None:
        return None
    if not hasattr(part, "early_stopping"):
        return "n_iter_no_change" if getattr(part, "n_iter_no_change", None) else None
    stops_early = (
        row_count > AUTO_STOPPING_ROW_COUNT if part.early_stopping == "auto" else part.early_stopping
    )
    return "early_stopping" if stops_early else None
