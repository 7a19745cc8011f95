"""Find held-out evaluations after a model selection, which give an unbiased estimate."""

from collections.abc import Iterable
from typing import NamedTuple

from truefold.checker.events import Event, EventTrace, FitEvent, PredictEvent, RowSetProtocol, ScoreEvent

_MAX_TRACKED_EVALUATIONS = 100  # only the latest are kept, so that the running time stays linear


class _Evaluation(NamedTuple):
    train_rows: RowSetProtocol
    test_rows: RowSetProtocol
    event_index: int


class HeldOutEvaluations:
    """The scores and predictions of a trace whose rows are disjoint from their model's training rows."""

    def __init__(self, trace: EventTrace) -> None:
        self._trace = trace
        self._scores = self._collect_latest_evaluations(
            score for score in trace.get_events(ScoreEvent) if not score.is_internal
        )
        self._predictions = self._collect_latest_evaluations(trace.get_events(PredictEvent))

    def has_later_score(self, since: Event, fit: FitEvent, selection_rows: RowSetProtocol) -> bool:
        """Return whether a model fitted on `fit`'s data is scored after `since`, outside `selection_rows`."""
        return self._has_later_evaluation(self._scores, since, fit, selection_rows)

    def has_later_prediction(self, since: Event, fit: FitEvent, selection_rows: RowSetProtocol) -> bool:
        """Return whether a model fitted on `fit`'s data predicts after `since`, outside `selection_rows`."""
        return self._has_later_evaluation(self._predictions, since, fit, selection_rows)

    def _collect_latest_evaluations(self, events: Iterable[ScoreEvent | PredictEvent]) -> list[_Evaluation]:
        """Return the last evaluation of each disjoint pair of training and test rows, in trace order."""
        latest = {(event.fit.data.rows, event.data.rows): self._trace.get_index(event) for event in events}
        held_out = [
            _Evaluation(train_rows, test_rows, index)
            for (train_rows, test_rows), index in latest.items()
            if not train_rows.has_overlap(test_rows)
        ]
        return sorted(held_out, key=lambda evaluation: evaluation.event_index)[-_MAX_TRACKED_EVALUATIONS:]

    def _has_later_evaluation(
        self, evaluations: list[_Evaluation], since: Event, fit: FitEvent, selection_rows: RowSetProtocol
    ) -> bool:
        start = self._trace.get_index(since)
        return any(
            index > start
            and not test_rows.has_overlap(selection_rows)
            and train_rows.has_overlap(fit.data.rows)
            and not test_rows.has_overlap(fit.data.rows)
            for train_rows, test_rows, index in evaluations
        )
