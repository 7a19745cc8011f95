"""Split a table into training, validation and test files, and seal the test labels.

Sealing prevents accidental use of the labels; it is not encryption. No file is overwritten.
"""

from argparse import ArgumentParser, Namespace

from truefold.cli.options import add_file_arguments, get_read_options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="a CSV, TSV, Excel or Parquet file")
    add("--out", metavar="DIR", required=True, help="a new or empty output directory")
    add("--target", metavar="COL", help="the column to stratify by, and to seal in the test set")
    add(
        "--groups",
        metavar="COL",
        help="group ids, each kept in one partition; COL:2 uses the second part of a compound id",
    )
    add("--time", metavar="COL", help="the time of each row; the latest rows form the test set")
    add(
        "--sizes",
        metavar="60,20,20",
        default="60,20,20",
        help="the training, validation (may be 0) and test sizes",
    )
    add("--task", metavar="T", type=str.lower, help="classification or regression (default: inferred)")
    add("--positive", metavar="LABEL", help="the positive class (default: 1, true or yes, else the rarer)")
    add("--seed", metavar="N", type=int, default=0, help="the random seed of the split")
    add_file_arguments(parser)


def run_command(options: Namespace) -> int:
    import truefold
    from truefold.cli.output import get_exit_status, print_result, run_with_progress
    from truefold.reports import terminal

    forwarded = {
        name: getattr(options, name)
        for name in ("target", "groups", "time", "sizes", "task", "positive", "seed")
    }
    result = run_with_progress(
        lambda: truefold.split(options.data, options.out, **forwarded, **get_read_options(options))
    )
    print_result(result.to_dict(), terminal.render_split, as_json=options.json)
    return get_exit_status(result.findings)
