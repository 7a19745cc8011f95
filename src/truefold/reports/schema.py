"""The types of what `to_dict()` and `details()` return, which are all that reports read.

The keys are public, since `--json` prints them. Only `NotRequired` keys are added by the command line.
"""

from typing import Any, Literal, NotRequired, TypedDict

# The kind of a result, which selects its renderers.
View = Literal[
    "evaluation", "comparison", "contrast", "audit", "look", "folder", "check", "trace", "features"
]


class ImpactData(TypedDict):
    metric: str
    before: float
    after: float
    interval: list[float] | None


class LocationData(TypedDict):
    path: str | None
    cell: int | None
    line: int | None


class FindingData(LocationData):
    code: str
    severity: str
    message: str
    fix: str
    columns: list[str]
    rows: list[int | str]
    impact: ImpactData | None
    evidence: list[dict[str, Any]]
    fix_error: str | None


class TrailStepData(LocationData):
    code: str
    role: str


class CodeFindingData(FindingData):
    trail: list[TrailStepData]
    pipeline: str | None


class FeatureFindingData(FindingData):
    ahead: Any


class SkippedSourceData(LocationData):
    reason: str


class AdviceData(TypedDict):
    actions: list[str]
    options: list[str]
    command: NotRequired[str]


class ImportantFeaturesData(TypedDict):
    metric: str
    score: float
    score_without: dict[str, float]
    score_without_all: float | None


class EarlyStoppingData(TypedDict):
    split: str
    training_rows: int
    validation_rows: int
    best_iteration: int


class PairData(TypedDict):
    a: str
    b: str
    difference: float
    interval: list[float]
    p_value: float
    verdict: str


class IntervalScoreData(TypedDict):
    score: float
    interval: list[float]


class EstimateData(IntervalScoreData):
    baseline: float | None
    baseline_strategy: str | None
    beats_guessing: bool | None
    fold_scores: list[float]
    higher_is_better: bool


class ScoredResultData(IntervalScoreData):
    """The keys that every result with a score has."""

    metric: str
    baseline: float | None
    baseline_strategy: str | None
    findings: list[FindingData]
    notes: list[str]
    unchecked: dict[str, str]


class CrossValidationData(ScoredResultData):
    """The keys that the results of `evaluate`, `compare` and `contrast` share."""

    checked: bool
    important_features: ImportantFeaturesData | None
    remedied: "EvaluationData | None"
    remedy: AdviceData | None
    scored_groups: int | None
    weighted: bool
    weight_column: Any


class TaskData(TypedDict):
    task: str
    target: Any
    classes: list[Any] | None
    positive: Any
    positives: int | None
    rows: int
    groups: int | None
    splitting: str


class EvaluationData(CrossValidationData, TaskData):
    """`Result.to_dict()`."""

    best_params: dict[str, Any]
    column_frequency: dict[str, float] | None
    columns: list[Any] | None
    criterion: str | None
    early_stopping: EarlyStoppingData | None
    fit_weighted: bool
    fold_params: list[dict[str, Any]]
    fold_scores: list[float]
    metrics: dict[str, EstimateData]
    model: str
    paths: list[dict[str, Any]]
    seed: int
    selection_metric: str
    training_score: float
    tuning_score: float | None


class ComparisonData(CrossValidationData, TaskData):
    """`Comparison.to_dict()`."""

    beats_baseline: bool | None
    best: str
    pairs: list[PairData]
    results: dict[str, EvaluationData]
    tied_with_best: list[str]


class ContrastRowData(TypedDict):
    mistake: str
    description: str
    wrong: float
    right: float
    gap: float
    interval: list[float]


class ContrastData(CrossValidationData):
    """`Contrast.to_dict()`."""

    evaluation: EvaluationData
    rows: list[ContrastRowData]


class GroupedScoreData(IntervalScoreData):
    scored_groups: int | None


class AuditData(ScoredResultData):
    """`Audit.to_dict()`."""

    beats_baseline: bool | None
    important_features: ImportantFeaturesData | None
    remedied: GroupedScoreData | None
    remedy: AdviceData | None
    repeat: dict[str, Any]
    rows: int
    sound: dict[str, str]
    target: Any
    task: str


class SubmissionScoreData(IntervalScoreData):
    is_new: bool


class HoldoutTestData(ScoredResultData):
    """`Look.to_dict()`."""

    beats_baseline: bool | None
    first_look: dict[str, Any] | None
    higher_is_better: bool
    looks: int
    pairs: list[PairData]
    part: str
    positive: Any
    repeat: dict[str, Any]
    results: dict[str, SubmissionScoreData]
    rows: int
    scored_groups: int | None
    weighted: bool
    weight_column: Any


class MarginData(TypedDict):
    metric: str
    size: float


class SplitData(TypedDict):
    """`Split.to_dict()`."""

    files: dict[str, str]
    findings: list[FindingData]
    folder: str
    margin: MarginData
    notes: list[str]
    rows: dict[str, int]


class FileAuditData(TypedDict):
    """`FolderAudit.to_dict()`."""

    classes: dict[str, int]
    conflicts: list[list[str]]
    families: list[list[str]]
    files: list[dict[str, Any]]
    findings: list[FindingData]
    ignored: list[str]
    notes: list[str]
    parts: dict[str, int]
    repeat: dict[str, Any]
    skipped: dict[str, str]
    sound: dict[str, str]
    tables: list[str]
    unchecked: dict[str, str]


class CodeAnalysisData(TypedDict):
    """The keys that the results of `check` and `trace` share."""

    findings: list[CodeFindingData]
    silenced: int


class CheckData(CodeAnalysisData):
    """`Check.to_dict()`."""

    failed: list[str]
    files: list[str]
    unread: list[SkippedSourceData]


class TraceData(CodeAnalysisData):
    """`Tracing.to_dict()`."""

    fits: int
    scores: int
    unfollowed: list[SkippedSourceData]
    status: NotRequired[int]  # the traced program's exit status


class FeatureCheckData(TypedDict):
    """`FeatureCheck.to_dict()`."""

    clean: list[str]
    deterministic: bool
    findings: list[FeatureFindingData]
    notes: list[str]
    runs: int
    unchecked: dict[str, str]


class FigureData(TypedDict, total=False):
    """The part of `details()` that figures plot. A figure whose data is absent or None is omitted."""

    run: EvaluationData  # the corrected evaluation, if there is one
    flow: list[dict[str, Any]]
    wrong_flow: list[dict[str, Any]]
    fold_rows: dict[str, Any]
    periods: list[dict[str, Any]] | None
    tuning: dict[str, Any] | None
    positive: Any
    roc: list[list[float]]
    precision_recall: list[list[float]]
    calibration: list[list[float]]
    confusion: dict[str, Any]
    residuals: dict[str, list[float]]
