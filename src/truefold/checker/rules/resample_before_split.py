"""Rows were oversampled, bootstrapped or augmented before the split.

What it finds: SMOTE and its variants, sampling with replacement, and repeated or augmented rows, where the
output is then split or cross-validated. This includes cross-validation of an oversampled training set.

Why it inflates the score: duplicates and interpolations of one row end up in both the training set and the
test set, so the test rows are not new to the model. On pure noise, SMOTE before the split can give a ROC AUC
above 0.9.

How to fix: split first, and resample the training set only. For cross-validation, put the sampler in an
imbalanced-learn pipeline. Undersampling without replacement is not leakage.
"""

from collections.abc import Iterator

from truefold.checker.events import EventTrace, ResampleEvent, ScoreEvent, SplitEvent
from truefold.checker.leaks import Leak
from truefold.core.findings import Severity


def find_leaks(trace: EventTrace) -> Iterator[Leak]:
    for score in trace.get_events(ScoreEvent):
        if not (score.is_test_score and score.is_held_out):
            continue
        shared_events = score.fit.data.provenance & score.data.provenance
        for step in score.data.get_events(ResampleEvent):
            resample_index = trace.get_index(step)
            if step in shared_events and any(
                isinstance(event, SplitEvent) and trace.get_index(event) > resample_index
                for event in shared_events
            ):
                yield Leak(
                    Severity.WARNING if score.is_internal else Severity.ERROR,
                    f"{step.name} duplicated rows before the split, so training and test sets share them.",
                    f"Put the sampler in an imblearn pipeline, and pass it and the raw data to {score.name}."
                    if score.is_cv
                    else "Split first, and resample the training set only.",
                    step,
                    score,
                )
