"""The model was trained on rows that are scored as held out.

What it finds: a model that is fitted on all rows, on the test set or on the training set of another split,
and is then scored on a test set. A score that is clearly a training score is not reported.

Why it inflates the score: the model has seen the test labels. A decision tree or a nearest-neighbour model
can score perfectly on noise.

How to fix: split once, fit on the training set and score the test set. Refit on all rows only after that.
"""

from collections.abc import Iterator

from truefold.checker.events import EventTrace, ScoreEvent
from truefold.checker.leaks import Leak
from truefold.core.findings import Severity


def find_leaks(trace: EventTrace) -> Iterator[Leak]:
    tested_fits = {score.fit for score in trace.get_events(ScoreEvent) if score.is_held_out}
    for score in trace.get_events(ScoreEvent):
        if score.fit in tested_fits and score.data.rows == score.fit.data.rows:
            continue  # a training score next to a test score, whichever partition it is computed on
        if score.is_test_score and not score.is_held_out:
            quantifier = "the" if score.data.rows.is_subset(score.fit.data.rows) else "some of the"
            yield Leak(
                Severity.ERROR,
                f"{score.fit.name} was fitted on {quantifier} rows that are later scored as held out.",
                "Split once, and fit on the training set of that split only.",
                score.fit,
                score,
            )
