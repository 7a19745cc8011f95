"""Score a model by nested cross-validation, with a confidence interval."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from truefold.cli.options import (
    add_evaluation_arguments,
    format_fix_command,
    get_evaluation_options,
    parse_table_path,
    validate_output_paths,
)
from truefold.core.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_evaluation_arguments(parser)
    add = parser.add_argument_group("output").add_argument
    add("--save-model", metavar="FILE", type=Path, help="write the model, tuned and fitted on all rows")
    add("--predictions", metavar="FILE", type=parse_table_path, help="write the out-of-fold predictions")
    add("--remedied", action="store_true", help="report and save the model with all suspected leaks removed")


def run_command(options: Namespace) -> int:
    import truefold
    from truefold.cli.loading import load_estimator, load_table, parse_model_path
    from truefold.cli.output import report_result, run_with_progress
    from truefold.io.write import write_table
    from truefold.reports.formatting import join_phrases

    if options.remedied and not options.checks:
        raise InputError("--remedied needs the leakage checks: remove --no-checks.")
    validate_output_paths(
        [options.save_model, options.predictions], inputs=[options.data, parse_model_path(options.model)]
    )
    table = run_with_progress(lambda: load_table(options))
    result = run_with_progress(
        lambda: truefold.evaluate(
            load_estimator(options.model), table, options.target, **get_evaluation_options(options)
        )
    )
    notes = []
    if options.remedied and result.remedied and result.remedy:
        notes.append(f"This is the corrected result: {join_phrases(result.remedy.actions)}.")
        result = result.remedied
    fix_command = format_fix_command(options, result.remedy.options) if result.remedy else None
    if options.save_model:
        notes.append(_save_final_model(result, table, options.save_model))
    if options.predictions:
        write_table((result.without_errors or result).predictions, options.predictions)
        notes.append(f"Wrote the out-of-fold predictions{_describe_fixes(result)} to {options.predictions}.")
    return report_result(result, options, notes=notes, fix_command=fix_command)


def _describe_fixes(result: Any) -> str:
    return " with the confirmed leaks removed" if result.without_errors else ""


def _save_final_model(result: Any, table: Any, path: Path) -> str:
    """Save the final model to `path` unless it has a confirmed leak, and return a status message."""
    from truefold.core.dataframes import get_column_names
    from truefold.core.hashing import TrainingRowSketch
    from truefold.evaluation.result import get_scoring_spec
    from truefold.io.model_file import save_model

    corrected = result.without_errors or result
    if any(finding.severity == "error" for finding in corrected.findings):
        return f"Did not write {path}: the model has a leak that could not be removed."
    plan = corrected._plan
    used_columns = set(get_column_names(plan.dataset.features)) - {*plan.id_columns, *plan.masked_features}
    schema = table.schema.select_columns(used_columns)
    trained_rows = TrainingRowSketch.from_table(
        table.frame[list(schema.names)].iloc[plan.dataset.source_rows]
    )
    save_model(
        path,
        corrected.model,
        schema,
        plan.dataset.role_columns["target"],
        trained_rows,
        get_scoring_spec(corrected),
    )
    message = f"Saved the model{_describe_fixes(result)} to {path}."
    has_unfixed_warnings = result.remedied not in (None, corrected)
    return (
        f"{message} Add --remedied to apply the fixes for the warnings too."
        if has_unfixed_warnings
        else message
    )
