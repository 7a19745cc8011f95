"""Events that describe what a program does with its data. The interpreter and the tracer both emit them."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar


class RowSetProtocol(Protocol):
    """A hashable set of rows: symbolic in static analysis, concrete in the tracer."""

    def has_overlap(self, other: Any) -> bool:
        """Return whether the two sets are known to share rows."""

    def is_subset(self, other: Any) -> bool:
        """Return whether all of these rows are known to be in `other`."""


class SourceLocation(NamedTuple):
    path: str
    cell: int | None  # 1-based, counting cells of every type; None in a script
    line: int  # within the cell
    code: str  # the text of that line


@dataclass(frozen=True, eq=False)
class Event:
    location: SourceLocation
    name: str  # the operation, as named in the source: "StandardScaler", "mean", "cross_val_score"


@dataclass(frozen=True)
class TrackedData:
    """A set of rows, and the events that affected their values or selected them."""

    rows: RowSetProtocol
    provenance: frozenset[Event] = frozenset()

    def get_events(self, event_type: type["EventT"]) -> list["EventT"]:
        return [event for event in self.provenance if isinstance(event, event_type)]


@dataclass(frozen=True, eq=False)
class SplitEvent(Event):
    """Rows were partitioned. Cross-validation is one split, whose test set represents every fold."""

    shuffled: bool
    is_cv: bool = False
    varies_in_loop: bool = False  # a loop repeats it with different seeds or sizes


@dataclass(frozen=True, eq=False)
class PreprocessingEvent(Event):
    """A transformer or statistic was fitted on `rows`. It enters the provenance of all that it transforms."""

    rows: RowSetProtocol
    supervised: bool = False


@dataclass(frozen=True, eq=False)
class ResampleEvent(Event):
    """Duplicated or interpolated rows were added. They keep the identity of their source rows."""


@dataclass(frozen=True, eq=False)
class WindowEvent(Event):
    """Values were taken from neighbouring rows of a series: a lag, a rolling mean, a backward fill."""

    looks_ahead: bool


@dataclass(frozen=True, eq=False)
class TargetLeakEvent(Event):
    """The feature `name` is the target, or is derived from the same row's target."""

    target: str


@dataclass(frozen=True, eq=False)
class FitEvent(Event):
    """A model was fitted. `name` is its class, and `data` has the provenance of features and target."""

    data: TrackedData
    params: Hashable = ()  # equal for equal hyperparameters, ignoring seeds
    varies_in_loop: bool = False  # a loop repeats it with different hyperparameters
    tuned: bool = False  # its hyperparameters came from a search
    is_search: bool = False  # the model is itself a search, run on these rows only
    columns: Hashable = None  # equal for the same feature set
    statement_location: SourceLocation | None = None  # the calling top-level statement, if known


@dataclass(frozen=True, eq=False)
class PredictEvent(Event):
    """The model of `fit` made predictions for `data`."""

    fit: FitEvent
    data: TrackedData


@dataclass(frozen=True, eq=False)
class ScoreEvent(Event):
    """The model of `fit` was scored on `data`, which has the provenance of the features only."""

    fit: FitEvent
    data: TrackedData
    is_cv: bool = False  # by cross-validation
    is_internal: bool = False  # a validation score inside a search or a fit
    is_test_score: bool = True  # False for a score that is clearly a training score

    @cached_property
    def is_held_out(self) -> bool:
        return not self.data.rows.has_overlap(self.fit.data.rows)


class SelectionMethod(Enum):
    SEARCH = auto()  # by cross-validation, inside a search
    EARLY_STOPPING = auto()  # of an epoch, a learning rate or a number of trees, during a fit
    BEST_SCORE = auto()  # by the program itself, as the best of several scores


@dataclass(frozen=True, eq=False)
class SelectionEvent(Event):
    """Scores on `rows` were used to select `fit` or its hyperparameters."""

    method: SelectionMethod
    rows: RowSetProtocol
    fit: FitEvent


@dataclass(frozen=True, eq=False)
class BestScoreEvent(Event):
    """The program read the best score of a selection, such as a search's `best_score_`."""

    selection: SelectionEvent


EventT = TypeVar("EventT", bound=Event)


class EventTrace:
    """The events of one program, in execution order."""

    def __init__(self) -> None:
        self.skip_reasons: list[str] = []  # why parts of the program were not analysed
        self.plot_only_scores: set[ScoreEvent] = set()  # plotted by a script, but never printed
        self._indices: dict[Event, int] = {}
        self._events_by_type: dict[type, list[Any]] = {}

    def add_event(self, event: EventT) -> EventT:
        self._indices[event] = len(self._indices)
        self._events_by_type.setdefault(type(event), []).append(event)
        return event

    def get_events(self, event_type: type[EventT]) -> list[EventT]:
        return self._events_by_type.get(event_type, [])

    def get_index(self, event: Event) -> int:
        return self._indices[event]
