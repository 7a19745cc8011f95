"""The target, or a function of it, is among the features.

What it finds: features taken from a table that still contains the target column, or a feature computed from
the same row's target. `truefold.check_features` perturbs a row's target and reports the columns that change.

Why it inflates the score: the model uses the target, which is not available at prediction time.

How to fix: drop the target, and every column derived from it, from the features. The targets of earlier rows
are valid features.
"""

from collections.abc import Iterator

from truefold.checker.events import EventTrace, ScoreEvent, TargetLeakEvent
from truefold.checker.leaks import Leak
from truefold.core.findings import Severity
from truefold.core.formatting import quote_value


def find_leaks(trace: EventTrace) -> Iterator[Leak]:
    for score in trace.get_events(ScoreEvent):
        for event in score.fit.data.get_events(TargetLeakEvent):
            name, target = quote_value(event.name), quote_value(event.target)
            message = f"The feature {name} leaks the target {target}."
            yield Leak(
                Severity.ERROR,
                f"The target {target} is among the features." if name == target else message,
                f"Drop {name} from the features.",
                event,
                score,
            )
