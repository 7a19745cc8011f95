"""Detect leakage in a table or a directory of files, and report the score without it."""

from argparse import ArgumentParser, Namespace
from typing import Any

from truefold.cli.options import (
    add_report_argument,
    add_snapshot_arguments,
    add_table_arguments,
    format_fix_command,
    get_read_options,
    parse_table_path,
    validate_output_paths,
)
from truefold.core.errors import InputError

_FORWARDED_OPTIONS = "time", "allow", "drop", "task", "positive", "seed"


def add_arguments(parser: ArgumentParser) -> None:
    add_table_arguments(parser, weights=False, directories=True)
    parser.add_argument("--test", metavar="DATA|DIR", help="test data, to check for overlap and shift")
    parser.add_argument(
        "--seed", metavar="N", type=int, default=0, help="the random seed of the samples and folds"
    )
    add_snapshot_arguments(parser)
    add = parser.add_argument_group("a directory, or a table of paths").add_argument
    add("--paths", metavar="COL", help="audit the files that this column lists (default: detected)")
    add("--groups-out", metavar="FILE", type=parse_table_path, help="write each file's path, label and group")
    add_report_argument(parser)


def run_command(options: Namespace) -> int:
    from truefold.audits.files.discovery import is_directory, should_audit_as_files
    from truefold.cli.output import run_with_progress

    if options.paths or is_directory(options.data):
        return _audit_files(options)
    from truefold.cli.loading import load_table

    table = run_with_progress(lambda: load_table(options))
    if should_audit_as_files(table, options.data, options.target, vars(options)):
        return _audit_files(options)
    if options.target is None:
        raise InputError("Name the column to predict with --target (see truefold audit --help).")
    if options.groups_out:
        raise InputError("--groups-out needs a directory, or a column of files named with --paths.")
    return _audit_table(table, options)


def _audit_table(table: Any, options: Namespace) -> int:
    from truefold.audits.table import audit
    from truefold.cli.loading import load_snapshots, load_test_table
    from truefold.cli.output import report_result, run_with_progress

    test = run_with_progress(lambda: load_test_table(options, table)) if options.test else None
    forwarded = {name: getattr(options, name) for name in ("groups", *_FORWARDED_OPTIONS)}
    forwarded |= run_with_progress(lambda: load_snapshots(options))
    result = run_with_progress(lambda: audit(table, options.target, test=test, **forwarded))
    fix_command = None
    if result.remedy:
        fix_command = format_fix_command(options, [*result.remedy.options, f"--metric {result.metric}"])
    return report_result(result, options, fix_command=fix_command)


def _audit_files(options: Namespace) -> int:
    from truefold.audits.files.audit import audit_files
    from truefold.audits.files.discovery import ManifestOptions
    from truefold.cli.output import report_result, run_with_progress

    validate_output_paths(
        [options.groups_out], inputs=filter(None, [options.data, options.test, options.html])
    )
    columns = ManifestOptions(options.target, options.paths, options.groups, get_read_options(options))
    forwarded = {name: getattr(options, name) for name in (*_FORWARDED_OPTIONS, "earlier", "key", "recorded")}
    result = run_with_progress(lambda: audit_files(options.data, columns, test=options.test, **forwarded))
    notes = []
    if options.groups_out:
        run_with_progress(lambda: result.to_table(options.groups_out))
        notes.append(f"Wrote {options.groups_out}: pass --groups group to evaluate and split.")
    return report_result(result, options, notes=notes)
