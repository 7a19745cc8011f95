"""A transformer was refitted on the test set.

What it finds: test rows that are scaled, imputed or encoded with their own statistics, by a second `fit` or
`fit_transform`, a function such as `scale`, or the equivalent arithmetic.

Why it biases the score: the model is trained on one scale and scored on another, which depends on the whole
test set. In production, rows arrive one at a time and those statistics are not available. The score may be
too high or too low.

How to fix: fit the transformer once, on the training set, and call `transform` on the test set.
"""

from collections.abc import Iterator

from truefold.checker.events import EventTrace, PreprocessingEvent, ScoreEvent
from truefold.checker.leaks import Leak
from truefold.core.findings import Severity


def find_leaks(trace: EventTrace) -> Iterator[Leak]:
    for score in trace.get_events(ScoreEvent):
        train, test = score.fit.data, score.data
        for step in test.get_events(PreprocessingEvent):
            if (
                step not in train.provenance
                and step.rows.has_overlap(test.rows)
                and not step.rows.has_overlap(train.rows)
            ):
                yield Leak(
                    Severity.ERROR,
                    f"{step.name} was fitted on the test set, so its scale differs from the training set's.",
                    "Fit on the training set only. On the test set, call transform instead of fit_transform.",
                    step,
                    score,
                )
