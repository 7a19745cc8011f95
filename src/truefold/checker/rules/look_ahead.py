"""A feature uses values from later rows.

What it finds: a feature computed with a negative shift, a centred window, or a backward fill or interpolation
over time. A target computed from later rows is normal in forecasting, and is not reported.
`truefold.check_features` runs a feature function, so it finds any column that depends on later rows, such as
a rank or mean over the whole column, and any that uses a target or a delayed column before it is available.

Why it inflates the score: at prediction time, the later rows do not exist yet.

How to fix: use trailing windows, positive shifts and forward fills.
"""

from collections.abc import Iterator

from truefold.checker.events import EventTrace, ScoreEvent, WindowEvent
from truefold.checker.leaks import Leak
from truefold.core.findings import Severity


def find_leaks(trace: EventTrace) -> Iterator[Leak]:
    for score in trace.get_events(ScoreEvent):
        for window in score.data.get_events(WindowEvent):
            if window.looks_ahead:
                yield Leak(
                    Severity.ERROR,
                    f"A feature computed by {window.name} uses values from later rows.",
                    "Use earlier rows only: a positive shift, a trailing window or a forward fill.",
                    window,
                    score,
                )
