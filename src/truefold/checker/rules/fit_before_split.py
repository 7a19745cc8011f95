"""Preprocessing or feature selection was fitted on test rows.

What it finds: in code, a scaler, imputer, vectoriser, feature selector or statistic (such as a mean used for
imputation) that was fitted on rows on which the model is later scored. This includes cross-validation of data
that is already scaled. In `evaluate`, it finds a frozen or prefitted estimator, which no fold refits.

Why it inflates the score: the step passes information about the test set to the model. For a scaler the bias
is often small. Selecting 20 of 2,000 features of pure noise in this way can give an accuracy above 0.8.

How to fix: put the unfitted step in a pipeline with the model, so that it is fitted on each training set. A
step that was fitted on other data, such as a pretrained embedding, is not leakage.
"""

from collections.abc import Iterator

from truefold.checker.events import EventTrace, PreprocessingEvent, ScoreEvent
from truefold.checker.leaks import Leak
from truefold.core.findings import Severity


def find_leaks(trace: EventTrace) -> Iterator[Leak]:
    for score in trace.get_events(ScoreEvent):
        if not score.is_test_score:
            continue
        train, test = score.fit.data, score.data
        for step in {*train.get_events(PreprocessingEvent), *test.get_events(PreprocessingEvent)}:
            if not step.rows.has_overlap(test.rows):
                continue
            # A step that was fitted on and applied to the test set only is reported as `refit-on-test`.
            if step not in train.provenance and not step.rows.has_overlap(train.rows):
                continue
            if score.is_held_out:
                yield _make_leak(step, score)


def _make_leak(step: PreprocessingEvent, score: ScoreEvent) -> Leak:
    fitted_on = "the rows and labels" if step.supervised else "the rows"
    if score.is_cv:
        return Leak(
            Severity.WARNING if score.is_internal else Severity.ERROR,
            f"{step.name} was fitted on {fitted_on} of all folds before {score.name} split them.",
            f"Put the step in a pipeline with the model, and pass it and the raw data to {score.name}.",
            step,
            score,
        )
    return Leak(
        Severity.ERROR,
        f"{step.name} was fitted on {fitted_on} on which {score.fit.name} is later scored.",
        "Split first. Fit the step on the training set only and apply it to both sets, as a pipeline does.",
        step,
        score,
    )
