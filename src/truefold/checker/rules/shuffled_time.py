"""A time series is split at random.

What it finds: lags, differences or rolling windows are computed over the rows, which are then shuffled into
training and test sets.

Why it inflates the score: the neighbours in time of each test row, which have nearly the same values, are in
the training set. The model is scored on interpolation, but in production it must predict the future.

How to fix: test on the latest rows, with `shuffle=False`, `TimeSeriesSplit` or `evaluate(..., time=...)`.
"""

from collections.abc import Iterator

from truefold.checker.events import EventTrace, ScoreEvent, SplitEvent, WindowEvent
from truefold.checker.leaks import Leak
from truefold.core.findings import Severity


def find_leaks(trace: EventTrace) -> Iterator[Leak]:
    for score in trace.get_events(ScoreEvent):
        windows = score.fit.data.get_events(WindowEvent)
        if not (windows and score.is_test_score and score.is_held_out):
            continue
        first_window = min(windows, key=trace.get_index)
        splits = sorted(score.data.get_events(SplitEvent), key=trace.get_index)
        if splits and splits[-1].shuffled and trace.get_index(splits[-1]) > trace.get_index(first_window):
            yield Leak(
                Severity.WARNING,
                f"{splits[-1].name} shuffles rows that {first_window.name} treats as a time series.",
                "Test on the latest rows: use shuffle=False or TimeSeriesSplit.",
                splits[-1],
                score,
                (first_window,),
            )
