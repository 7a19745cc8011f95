"""Detect leakage in scripts and notebooks, without running them."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from truefold.cli.options import add_report_argument
from truefold.core.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", metavar="PATH", nargs="*", help="scripts, notebooks or directories (default: .)")
    add(
        "--format",
        choices=["text", "sarif", "github"],
        default="text",
        help="the output format; github prints GitHub Actions annotations",
    )
    add("--force-exclude", action="store_true", help="apply the setting `exclude` to named files too")
    add_report_argument(parser)


def run_command(options: Namespace) -> int:
    import truefold
    from truefold.cli import EXIT_BAD_INPUT
    from truefold.cli.output import (
        get_exit_status,
        print_annotations,
        print_result,
        print_sarif,
        write_code_report,
    )
    from truefold.core.formatting import format_list
    from truefold.reports import terminal
    from truefold.reports.formatting import escape_unprintable

    if options.json and options.format != "text":
        raise InputError(f"Choose one of --json and --format {options.format}.")
    result = truefold.check(*options.paths, force_exclude=options.force_exclude)
    data: Any = result.to_dict()
    write_code_report(result, options.html)
    if options.format == "text":
        print_result(data, terminal.RENDERERS[result.view], as_json=options.json)
    else:
        {"sarif": print_sarif, "github": print_annotations}[options.format](data)
    if data["failed"]:  # The status is never 0 then, although the other files' results are valid.
        print(
            escape_unprintable(f"truefold: The check itself failed on {format_list(data['failed'])}."),
            file=sys.stderr,
        )
        return get_exit_status(result.findings) or EXIT_BAD_INPUT
    return get_exit_status(result.findings)
