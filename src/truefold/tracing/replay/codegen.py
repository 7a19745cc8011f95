"""Generate a standalone script for a corrected experiment."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.metrics import make_scorer
from sklearn.model_selection import cross_val_predict, cross_val_score, train_test_split

from truefold.core.formatting import format_list
from truefold.tracing.replay.experiments import ReplayExperiment, ValidationProtocol
from truefold.tracing.replay.scorers import MetricReplayScorer, ReplayScorer
from truefold.tracing.replay.source_printer import RawSource, SourcePrinter, SourceUnavailableError
from truefold.tracing.replay.splitting import CVSplitSpec, HoldoutSplitSpec

_MAX_LINES, _MAX_COLUMN_NAMES = 150, 20
_MODEL, _X, _Y, _GROUPS = map(RawSource, ("model", "X", "y", "groups"))
_PARTITION_NAMES = "X_train, X_test, y_train, y_test"


def generate_script(
    experiment: ReplayExperiment, scorer: ReplayScorer, protocol: ValidationProtocol
) -> str | None:
    """Return the script, or None if it is too long or a value, such as a closure, has no source."""
    printer = SourcePrinter()
    try:
        model = printer.format_value(experiment.model, "model = ")
        lines = _ScriptWriter(printer, experiment, scorer).format_lines(protocol)
    except SourceUnavailableError:
        return None
    code = "\n".join([*printer.format_imports(), "", *printer.definitions, model, "", *lines, "print(score)"])
    return code if code.count("\n") < _MAX_LINES else None


def _count_column_transformers(steps: Iterable[Any]) -> int:
    return sum(isinstance(step, ColumnTransformer) for step in steps)


class _ScriptWriter:
    """Writes the statements that split the data, fit `model` and assign `score`."""

    def __init__(self, printer: SourcePrinter, experiment: ReplayExperiment, scorer: ReplayScorer) -> None:
        self._format_call, self._format_value = printer.format_call, printer.format_value
        self._experiment, self._scorer = experiment, scorer

    def format_lines(self, protocol: ValidationProtocol) -> list[str]:
        split_spec = self._experiment.splitting
        if protocol is ValidationProtocol.SEARCH:
            groups = "" if getattr(split_spec, "groups", None) is None else ", groups=groups"
            return [*self._format_full_data_comment(), f"score = model.fit(X, y{groups}).best_score_"]
        if protocol is ValidationProtocol.HOLDOUT or not isinstance(split_spec, CVSplitSpec):
            return self._format_holdout(protocol)
        options = self._build_cv_options(split_spec, protocol)
        if protocol is ValidationProtocol.POOLED:
            assert isinstance(self._scorer, MetricReplayScorer)
            method = self._scorer.response.method
            options |= {} if method == "predict" else {"method": method}
            output = self._format_call(cross_val_predict, _MODEL, _X, _Y, prefix="output = ", **options)
            return [*self._format_full_data_comment(), output, self._format_metric_call("y", "output")]
        preamble = []
        if (scoring := self._build_scoring_options()) is None:  # `make_scorer` cannot express this response.
            scorer_lines = ["def scorer(model, X_test, y_test):", *self._format_score("return ").splitlines()]
            preamble, scoring = ["\n    ".join(scorer_lines), ""], {"scoring": RawSource("scorer")}
        scores = self._format_call(cross_val_score, _MODEL, _X, _Y, prefix="scores = ", **options, **scoring)
        return [*preamble, *self._format_full_data_comment(), scores, "score = scores.mean()"]

    def _format_holdout(self, protocol: ValidationProtocol) -> list[str]:
        split_spec = self._experiment.splitting
        if protocol is not ValidationProtocol.HOLDOUT:
            preamble = [
                *self._format_data_comment(f"In each of your folds, {_PARTITION_NAMES}"),
                "# The score is the mean over the folds.",
            ]
        elif isinstance(split_spec, HoldoutSplitSpec):
            options = split_spec.options | ({"stratify": _Y} if split_spec.stratified else {})
            split_statement = self._format_call(
                train_test_split, _X, _Y, prefix=f"{_PARTITION_NAMES} = ", **options
            )
            preamble = [*self._format_full_data_comment(), split_statement]
        else:
            preamble = self._format_data_comment(f"Your own {_PARTITION_NAMES}")
        return [*preamble, "model.fit(X_train, y_train)", self._format_score()]

    def _build_cv_options(self, folds: CVSplitSpec, protocol: ValidationProtocol) -> dict[str, Any]:
        options: dict[str, Any] = {} if folds.cv is None else {"cv": folds.cv}
        if not folds.is_splitter:
            options["cv"] = RawSource("folds")
        if folds.groups is not None:
            options["groups"] = _GROUPS
            options |= {"params": {"groups": _GROUPS}} if protocol is ValidationProtocol.NESTED else {}
        return options

    def _build_scoring_options(self) -> dict[str, Any] | None:
        scorer = self._scorer
        if not isinstance(scorer, MetricReplayScorer):
            return {} if scorer.scoring is None else {"scoring": scorer.scoring}
        if scorer.is_swapped or scorer.response != ("predict", None, None):
            return None
        return {"scoring": make_scorer(scorer.function, **scorer.options)}

    def _format_score(self, prefix: str = "score = ") -> str:
        if isinstance(self._scorer, MetricReplayScorer):
            return self._format_metric_call("y_test", f"model.{self._scorer.response.method}(X_test)", prefix)
        if self._scorer.scoring is not None:
            return f"{prefix}{self._format_value(self._scorer.scoring)}(model, X_test, y_test)"
        return f"{prefix}model.score(X_test, y_test)"

    def _format_metric_call(self, y_true: str, output: str, prefix: str = "score = ") -> str:
        scorer = self._scorer
        assert isinstance(scorer, MetricReplayScorer)
        arguments = RawSource(y_true), RawSource(scorer.response.format_source(output))
        return self._format_call(
            scorer.function,
            *(arguments[::-1] if scorer.is_swapped else arguments),
            prefix=prefix,
            **scorer.options,
        )

    def _format_full_data_comment(self) -> list[str]:
        """Return the comment for a script that splits X and y itself."""
        lines = self._format_data_comment("X and y")
        if not self._is_split_reproducible():
            lines.append("# Your split has no fixed seed, so the score will vary between runs.")
        return lines

    def _format_data_comment(self, names: str) -> list[str]:
        """Return comment lines that describe the data expected in the variables `names`."""
        data = self._experiment.data
        comment = (
            f"{names}: the {len(data.X):,} rows"
            + " of your training set" * self._experiment.is_training_subset
        )
        comment += ", as they were before these steps." if data.steps else "."
        if data.steps and any(isinstance(label, str) for label in data.X.labels):
            labels = (label if isinstance(label, str) else "(no name)" for label in data.X.labels)
            max_names = _MAX_COLUMN_NAMES if data.X.width <= _MAX_COLUMN_NAMES else 5
            comment += (
                f" The column{'s are' if data.X.width > 1 else ' is'} {format_list(labels, max_names)}."
            )
        elif _count_column_transformers(data.steps) > _count_column_transformers(
            [fit.estimator for fit in dict.fromkeys(data.fit_calls)]
        ):
            comment += " The columns are in the order in which your model received them."
        if isinstance(folds := self._experiment.splitting, CVSplitSpec) and not folds.is_splitter:
            comment += " folds: your list of (train, test) indices."
        return textwrap.wrap(comment, 88, initial_indent="# ", subsequent_indent="# ")

    def _is_split_reproducible(self) -> bool:
        """Return whether running the printed split gives the recorded test indices."""
        experiment = self._experiment
        split_spec, X, y = experiment.splitting, experiment.data.X.data, experiment.data.y.data
        if split_spec is None or hasattr(getattr(split_spec, "cv", None), "__iter__"):
            return True
        cv = split_spec.cv if isinstance(split_spec, CVSplitSpec) else None
        seed = split_spec.options.get("random_state") if isinstance(split_spec, HoldoutSplitSpec) else None
        if not (np.isscalar(seed := getattr(cv, "random_state", seed)) or seed is None):
            return False
        return all(
            np.array_equal(recorded[1], regenerated[1])
            for recorded, regenerated in zip(
                experiment.splits, split_spec.make_splits(experiment.model, X, y), strict=False
            )
        )
