"""Convert each kind of result that has a score to one `ScoreSummary`, from which all outputs are rendered."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from truefold.core.formatting import quote_value
from truefold.reports.formatting import NumberFormatter, format_metric_name, make_formatter
from truefold.reports.schema import (
    AdviceData,
    AuditData,
    ComparisonData,
    ContrastData,
    ContrastRowData,
    EvaluationData,
    FindingData,
    HoldoutTestData,
    ImportantFeaturesData,
    IntervalScoreData,
    PairData,
    View,
)

_MIN_GROUPS_FOR_INTERVAL = 20  # as in the small-sample warning


class DisplayedScore(NamedTuple):
    score: float
    interval: list[float]
    group_count: int | None = None  # of the scored rows

    @classmethod
    def from_data(cls, data: IntervalScoreData, group_count: int | None = None) -> "DisplayedScore":
        return cls(data["score"], data["interval"], group_count)

    @property
    def formatter(self) -> NumberFormatter:
        return make_formatter(self.score, *self.interval)

    @property
    def interval_warning(self) -> str | None:
        """A warning if too few groups were scored for the interval to be useful."""
        if self.group_count is None or self.group_count >= _MIN_GROUPS_FOR_INTERVAL:
            return None
        return f"Too few groups ({self.group_count}) for a useful interval"


class DisplayedBaseline(NamedTuple):
    score: float | None  # None if the metric has no value for any baseline
    strategy: str | None

    @property
    def label(self) -> str:
        """The baseline's name with its strategy, such as "baseline (median)"."""
        return f"baseline ({self.strategy})" if self.strategy else "baseline"


@dataclass(frozen=True, kw_only=True)
class ScoreSummary:
    """The score of an evaluation, comparison, contrast, audit or holdout test, with its context."""

    view: View
    metric: str
    higher_is_better: bool = True
    original: DisplayedScore
    corrected: DisplayedScore | None = None  # with the suspected leaks removed
    remedy: AdviceData | None = None
    baseline: DisplayedBaseline  # on the folds of `reported`
    beats_baseline: bool | None  # of `reported`; None if the difference is not significant
    findings: list[FindingData]
    is_checked: bool = True  # whether the leakage checks ran
    passed_checks: dict[str, str] = field(default_factory=dict)
    unchecked: dict[str, str]
    important_features: ImportantFeaturesData | None = None
    is_weighted: bool = False
    weight_column: Any = None
    is_fit_weighted: bool | None = None  # None if the result did not fit the user's model
    model_scores: Mapping[str, IntervalScoreData] = field(default_factory=dict)  # the best first
    model_baseline: DisplayedBaseline | None = None  # on the folds of `model_scores`
    pairs: Sequence[PairData] = ()
    leaky_scores: Sequence[ContrastRowData] = ()
    partition: str | None = None  # "validation" or "test", for a holdout test

    @property
    def reported(self) -> DisplayedScore:
        """The score to report, which is the corrected one if there is one."""
        return self.corrected or self.original

    @property
    def formatter(self) -> NumberFormatter:
        return self.original.formatter

    @property
    def interval_beats_baseline(self) -> bool:
        """Whether the whole interval of the reported score is better than the baseline's score."""
        if self.baseline.score is None:
            return False
        low, high = self.reported.interval
        return low > self.baseline.score if self.higher_is_better else high < self.baseline.score

    def describe_baseline_warning(self) -> str | None:
        """Return a warning if the reported score does not beat its baseline, otherwise None."""
        name = self.baseline.label
        if self.baseline.score is None:
            return "There is no baseline to compare the score with."
        if self.beats_baseline:
            return None
        if self.interval_beats_baseline:
            return f"The score is better than the {name}, but does not beat every trivial predictor."
        relation = "cannot be distinguished from" if self.beats_baseline is None else "is worse than"
        return f"The model {relation} the {name}."

    def describe_weights(self) -> str | None:
        """Describe the score weights and the fit weights, or return None if there are neither."""
        if self.is_weighted:
            source = "the given weights" if self.weight_column is None else quote_value(self.weight_column)
            fit = {None: "", True: "; the fit is weighted too", False: "; the fit is not"}[
                self.is_fit_weighted
            ]
            return f"The score is weighted by {source}{fit}."
        if self.is_fit_weighted:
            return "Sample weights apply to fitting only; the score is unweighted."
        return None

    def list_important_features(self) -> list[tuple[str, str]]:
        """Return (feature set, surrogate score) rows; empty if no surrogate model was fitted."""
        if not (features := self.important_features):
            return []
        scores = {"with all features": features["score"]}
        scores |= {f"without {quote_value(name)}": score for name, score in features["score_without"].items()}
        if features["score_without_all"] is not None:
            scores["without any of these"] = features["score_without_all"]
        metric = format_metric_name(features["metric"])
        return [(label, f"{metric} {score:z.3f}") for label, score in scores.items()]


def summarize_evaluation(data: EvaluationData) -> ScoreSummary:
    corrected = data["remedied"]
    estimate = (corrected or data)["metrics"][data["metric"]]
    return ScoreSummary(
        view="evaluation",
        metric=data["metric"],
        higher_is_better=estimate["higher_is_better"],
        original=DisplayedScore.from_data(data, data["scored_groups"]),
        corrected=DisplayedScore.from_data(corrected, corrected["scored_groups"]) if corrected else None,
        remedy=data["remedy"],
        baseline=DisplayedBaseline(estimate["baseline"], estimate["baseline_strategy"]),
        beats_baseline=estimate["beats_guessing"],
        findings=data["findings"],
        is_checked=data["checked"],
        unchecked=data["unchecked"],
        important_features=data["important_features"],
        is_weighted=data["weighted"],
        weight_column=data["weight_column"],
        is_fit_weighted=data["fit_weighted"],
    )


def summarize_comparison(data: ComparisonData) -> ScoreSummary:
    best = summarize_evaluation(next(iter(data["results"].values())))
    return replace(
        best,
        view="comparison",
        original=DisplayedScore.from_data(data, data["scored_groups"]),
        remedy=data["remedy"],
        findings=data["findings"],
        # The comparison's own test allows for selection bias, but is on the original data.
        beats_baseline=best.beats_baseline if best.corrected else data["beats_baseline"],
        model_scores=data["results"],
        model_baseline=DisplayedBaseline(data["baseline"], data["baseline_strategy"]),
        pairs=data["pairs"],
    )


def summarize_contrast(data: ContrastData) -> ScoreSummary:
    return replace(
        summarize_evaluation(data["evaluation"]),
        view="contrast",
        remedy=data["remedy"],
        findings=data["findings"],
        leaky_scores=data["rows"],
    )


def summarize_audit(data: AuditData) -> ScoreSummary:
    corrected = data["remedied"]
    return ScoreSummary(
        view="audit",
        metric=data["metric"],
        original=DisplayedScore.from_data(data),
        corrected=DisplayedScore.from_data(corrected, corrected["scored_groups"]) if corrected else None,
        remedy=data["remedy"],
        baseline=DisplayedBaseline(data["baseline"], data["baseline_strategy"]),
        beats_baseline=data["beats_baseline"],
        findings=data["findings"],
        passed_checks=data["sound"],
        unchecked=data["unchecked"],
        important_features=data["important_features"],
    )


def summarize_holdout_test(data: HoldoutTestData) -> ScoreSummary:
    baseline = DisplayedBaseline(data["baseline"], data["baseline_strategy"])
    return ScoreSummary(
        view="look",
        metric=data["metric"],
        higher_is_better=data["higher_is_better"],
        original=DisplayedScore.from_data(data, data["scored_groups"]),
        baseline=baseline,
        beats_baseline=data["beats_baseline"],
        findings=data["findings"],
        is_checked=False,
        unchecked=data["unchecked"],
        is_weighted=data["weighted"],
        weight_column=data["weight_column"],
        model_scores=data["results"],
        model_baseline=baseline,
        pairs=data["pairs"],
        partition=data["part"],
    )


SCORE_SUMMARIZERS: dict[View, Callable[[Any], ScoreSummary]] = {
    "evaluation": summarize_evaluation,
    "comparison": summarize_comparison,
    "contrast": summarize_contrast,
    "audit": summarize_audit,
    "look": summarize_holdout_test,
}
