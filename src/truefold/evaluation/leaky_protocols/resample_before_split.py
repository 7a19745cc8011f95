"""Resample all rows before the split."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from truefold.core.dataset import SampleMetadata
from truefold.core.folds import Fold
from truefold.engine.fold_data import FoldData
from truefold.engine.pipeline_spec import PipelineStep
from truefold.estimators.libraries import is_resampler
from truefold.evaluation.contrast import LeakyProtocol, ReferenceEvaluation
from truefold.evaluation.report_data.pipeline_diagram import LeakLocation
from truefold.metrics.comparison import ScoredPredictions

ORDER = 3


def iter_protocols(reference: ReferenceEvaluation) -> Iterator[LeakyProtocol]:
    """Yield a protocol that runs the steps up to the last resampler on all rows, if there is a resampler."""
    best = replace(reference.result._outcome.best_candidate, columns=None)
    steps = reference.make_engine(reference.plan).spec_cache.get_spec(best)[0].steps
    sampler_indices = [index for index, step in enumerate(steps[:-1]) if is_resampler(step.estimator)]
    if sampler_indices:
        prefix = steps[: sampler_indices[-1] + 1]
        sampler_name, has_earlier_steps = type(prefix[-1].estimator).__name__, len(prefix) > 1
        yield LeakyProtocol(
            "resample-before-split",
            f"running {'the steps up to ' if has_earlier_steps else ''}{sampler_name} before the split",
            partial(_score_resampled, reference, prefix),
            keeps_rows=False,
            location=LeakLocation((sampler_name,), has_earlier_steps),
        )


def _score_resampled(reference: ReferenceEvaluation, prefix: Sequence[PipelineStep]) -> ScoredPredictions:
    """Apply the steps of `prefix` to all rows, and cross-validate the remaining steps on the output."""
    dataset = reference.plan.dataset
    fold_data = FoldData.from_fold(
        dataset, reference.plan.splits.bound_splitter, Fold.from_all_rows(len(dataset)), []
    )
    for step in prefix:
        fold_data = fold_data.copy_data().apply_step(step)
    row_count = len(fold_data.y_encoded)
    resampled = replace(
        dataset, features=fold_data.X, target=np.asarray(fold_data.y), y_true=fold_data.y_encoded,
        metadata=SampleMetadata(row_count, fold_data.y_encoded), source_rows=np.arange(row_count),
    )  # fmt: skip
    remaining_plan = reference.replace_steps({step.name: "passthrough" for step in prefix})
    return reference.score_plan(reference.resplit_dataset(resampled, remaining_plan))
