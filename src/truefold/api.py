"""The public functions.

Each imports what it needs when it is called, so that a file audit does not import scikit-learn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from truefold.audits.files.audit import FolderAudit
    from truefold.audits.table import Audit
    from truefold.engine.parallel.context import ExecutionContext
    from truefold.evaluation.comparison import Comparison
    from truefold.evaluation.contrast import Contrast
    from truefold.evaluation.plan import EvaluationArguments, Plan
    from truefold.evaluation.result import Result
    from truefold.splits.rules.walk_forward import RowsOrDuration


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    *,
    search: Any = None,
    groups: Any = None,
    time: Any = None,
    cv: Any = None,
    inner_cv: Any = None,
    metric: Any = None,
    sample_weight: Any = None,
    score_weight: Any = None,
    baseline: Any = None,
    task: str | None = None,
    positive: Any = None,
    checks: bool = True,
    allow: Sequence[Any] = (),
    drop: Sequence[Any] = (),
    gap: RowsOrDuration = 0,
    pick: str = "best",
    seed: int = 0,
    n_jobs: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    scheduler: Any = None,
    shortcuts: bool = True,
) -> Result:
    """Estimate a model's score by nested cross-validation, then tune and fit the model on all rows.

    Args:
        model: A scikit-learn-compatible estimator or pipeline, a search object, or the name of a preset.
            A `GridSearchCV` or `RandomizedSearchCV` supplies its candidates, `scoring` and `refit`, and
            its `cv` if that is a time, group, predefined or custom splitter. The presets are "linear",
            "knn", "svm", "forest" and "boosting"; "auto" selects one that suits the data.
        X: The features: a pandas, Polars or Arrow table, an array, a sparse matrix, a list of texts, or
            the path of a file.
        y: The target. Like `groups`, `time` and the weights, it is either one value per row or the name
            of a column of `X`, which is then not a feature. Rows with a missing target are excluded,
            and a note gives their number.
        search: A parameter grid in scikit-learn's format, a `RandomSearch`, or a feature selection such
            as `ForwardSelection`. With two classes, the key "threshold" tunes the decision threshold
            without additional fits.
        groups: The group of each row, such as a patient or a customer. No group is in both the training
            set and the test set of a split. "code:2" takes the second part of each value of the column
            "code", such as S07 in R01_S07_3.
        time: The time of each row. Every split then trains only on rows before its test set.
        cv: The outer folds: their number, "loo", "holdout", a splitter, or (train, test) pairs of row
            indices.
        inner_cv: The folds of the search. The default is the other outer folds. For linear and logistic
            models, "aic" or "bic" selects by that information criterion instead.
        metric: A metric's name or a scorer, a list of them, or a dict that names them. The first gives
            `Result.score`, and the search optimizes it. The default is "roc_auc" for two classes,
            "accuracy" for more classes or leave-one-out, and "rmse" for regression.
        sample_weight: Row weights, which are passed to the `fit` of every step that accepts them.
        score_weight: Row weights for the inner and outer scores, or False for unweighted scores.
            The default is `sample_weight`, unless that only balances the classes.
        baseline: A predictor that the model must beat, in addition to the best trivial predictor: an
            estimator, one prediction per row, or the name of a column. The column remains a feature.
        task: "classification" or "regression". By default it is inferred from `model`, or else from `y`.
        positive: The positive class of a binary target. The default is a label such as 1, True or
            "yes", or else the minority class.
        checks: Whether to check the data for leakage. If False, `Result.remedied` is None.
        allow: Columns that you know to be legitimate features. The leakage checks exempt them.
        drop: Columns to exclude from the features.
        gap: The number of rows, or a duration such as "7D", to exclude before each test period.
        pick: How the search selects a candidate: "best" for the best mean score, or "simplest" for the
            simplest candidate within one standard error of the best.
        seed: The random seed of the folds, and of every estimator whose `random_state` is not set.
        n_jobs: The maximum number of cores. By default all are used, if the work is long enough to
            justify starting workers. With -1 or a number above 1, your own code also runs in worker
            processes, so that the evaluation survives a crash.
        checkpoint: A directory that stores completed fits, so that an interrupted run can resume.
        scheduler: The address of a Dask scheduler, or a `Client`. Its workers run the fits, as they do
            under `joblib.parallel_config(backend="dask")`.
        shortcuts: Whether to use fast paths, which share work between fits. The scores are the same
            either way. `Result.paths` lists the fast paths that were used.

    Returns:
        A `Result`. Print it, or read its `score`, `interval`, `findings` and `model`.

    Raises:
        InputError: If an argument or a split is invalid, or if fitting or scoring fails.
    """
    from truefold.engine.parallel.context import open_execution_context
    from truefold.evaluation.plan import EvaluationArguments, make_plan

    arguments = EvaluationArguments(
        search=search, groups=groups, time=time, cv=cv, inner_cv=inner_cv, metric=metric,
        sample_weight=sample_weight, score_weight=score_weight, baseline=baseline, task=task,
        positive=positive, allow=allow, drop=drop, gap=gap, pick=pick, seed=seed,
    )  # fmt: skip
    with open_execution_context(n_jobs, scheduler, checkpoint) as context:
        return _evaluate_plan(make_plan(model, X, y, arguments), context, checks=checks, shortcuts=shortcuts)


def compare(
    models: Any,
    X: Any,
    y: Any,
    *,
    search: Any = None,
    checks: bool = True,
    n_jobs: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    scheduler: Any = None,
    shortcuts: bool = True,
    **options: Any,
) -> Comparison:
    """Evaluate several models on the same folds, and test which differences are significant.

    Args:
        models: Two or more models, as a dict from name to model or as a list. Each is anything that
            `evaluate` accepts. None compares all presets that suit the data.
        X: The features, as for `evaluate`.
        y: The target, as for `evaluate`.
        search: One search for all models, or a dict from a model's name to its search.
        checks: Whether to check the data for leakage. The checks run with the best model only.
        n_jobs: As for `evaluate`.
        checkpoint: As for `evaluate`.
        scheduler: As for `evaluate`.
        shortcuts: As for `evaluate`.
        **options: Any other keyword argument of `evaluate`, such as `groups`, `cv` or `metric`.

    Returns:
        A `Comparison`.

    Raises:
        InputError: If an argument or a split is invalid, or if fitting or scoring fails.
        TypeError: If `options` has a keyword that `evaluate` does not accept.
    """
    from truefold.engine.parallel.context import open_execution_context
    from truefold.evaluation.comparison import compare_models
    from truefold.evaluation.run import run_evaluation

    arguments = _parse_arguments("compare", search=search, **options)
    with open_execution_context(n_jobs, scheduler, checkpoint) as context:
        run = partial(run_evaluation, context=context, shortcuts=shortcuts)
        comparison = compare_models(models, X, y, arguments, run)
        if checks:
            best_result = comparison.results[comparison.best]
            comparison.results[comparison.best] = _run_leakage_checks(best_result, run)
    return comparison


def contrast(
    model: Any,
    X: Any,
    y: Any,
    *,
    checks: bool = True,
    n_jobs: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    scheduler: Any = None,
    shortcuts: bool = True,
    **options: Any,
) -> Contrast:
    """Evaluate a model correctly, and then with each leaky protocol that applies to it and to the data.

    Examples are fitting a transformer before the split, ignoring groups, and reporting the tuning score.

    Args:
        model: The model, as for `evaluate`.
        X: The features, as for `evaluate`.
        y: The target, as for `evaluate`.
        checks: As for `evaluate`.
        n_jobs: As for `evaluate`.
        checkpoint: As for `evaluate`.
        scheduler: As for `evaluate`.
        shortcuts: As for `evaluate`.
        **options: Any other keyword argument of `evaluate`, such as `search`, `groups` or `time`.

    Returns:
        A `Contrast`, with one row for each leaky protocol.

    Raises:
        InputError: If an argument or a split is invalid, or if the correct evaluation fails.
        TypeError: If `options` has a keyword that `evaluate` does not accept.
    """
    from truefold.engine.parallel.context import open_execution_context
    from truefold.evaluation.contrast import ReferenceEvaluation, build_contrast
    from truefold.evaluation.plan import make_plan
    from truefold.evaluation.run import make_engine

    arguments = _parse_arguments("contrast", **options)
    with open_execution_context(n_jobs, scheduler, checkpoint) as context:
        result = _evaluate_plan(
            make_plan(model, X, y, arguments), context, checks=checks, shortcuts=shortcuts
        )
        return build_contrast(
            ReferenceEvaluation(result, partial(make_engine, context=context, shortcuts=shortcuts))
        )


def audit(
    X: Any, y: Any = None, *, test: Any = None, paths: Any = None, **options: Any
) -> Audit | FolderAudit:
    """Check a table or a collection of files for leakage.

    For a table, the audit also estimates the score with and without the leaks, using a surrogate model.

    Args:
        X: A table, as for `evaluate`; a directory; or a table or list of file paths.
        y: The target, as for `evaluate`. A directory needs none: its labels are the names of its
            subdirectories, or come from a table in it.
        test: The test data: a second table or path, with or without the target; a pair (X, y); or a
            second directory. It is checked for rows, groups or files that `X` has too, and a table
            also for a distribution shift.
        paths: The column of `X` that holds file paths, in a table that has many other columns.
        **options: For a table: `groups`, `time`, `allow`, `drop`, `task`, `positive` and `seed`, as for
            `evaluate`, and three that find values recorded after the prediction time. `earlier` is an
            earlier export of the same records, as a table or a path. `key` is the column or columns
            that identify a record in both exports; the default is the groups or an ID column.
            `recorded` maps a feature to the column with the time at which it was recorded, and
            requires `time`. For files: `groups`, `seed`, and `allow` with file properties such as
            "duration".

    Returns:
        An `Audit` for a table, or a `FolderAudit` for files.

    Raises:
        InputError: If an argument is invalid, or the data cannot be read.
    """
    from truefold.audits.files.discovery import (
        ManifestOptions,
        is_directory,
        load_if_path,
        should_audit_as_files,
    )

    if paths is None and not is_directory(X):
        table = load_if_path(X, y, options.get("time"), options.get("groups"), options.get("task"))
        if not should_audit_as_files(table, X, y, options):
            from truefold.audits.table import audit as audit_table

            return audit_table(table, y, test=test, **options)
    from truefold.audits.files.audit import audit_files

    return audit_files(X, ManifestOptions(y, paths, options.pop("groups", None)), test=test, **options)


def _parse_arguments(function_name: str, /, **keywords: Any) -> EvaluationArguments:
    """Return `keywords` as typed arguments. Raise TypeError for an unexpected keyword."""
    from truefold.evaluation.plan import EvaluationArguments

    if unknown := keywords.keys() - {field.name for field in fields(EvaluationArguments)}:
        raise TypeError(f"{function_name}() got an unexpected keyword argument {min(unknown)!r}")
    return EvaluationArguments(**keywords)


def _evaluate_plan(plan: Plan, context: ExecutionContext, *, checks: bool, shortcuts: bool) -> Result:
    from truefold.evaluation.run import run_evaluation

    run = partial(run_evaluation, context=context, shortcuts=shortcuts)
    return _run_leakage_checks(run(plan), run) if checks else run(plan)


def _run_leakage_checks(result: Result, run: Callable[[Plan], Result]) -> Result:
    from truefold.audits.remediation import check_result_for_leaks

    return check_result_for_leaks(result, run)
