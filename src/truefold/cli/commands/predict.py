"""Predict new rows with a saved model.

DATA is parsed with the training schema. Loading a model runs its code: open only files that you trust.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from truefold.cli.options import add_file_arguments, get_read_options, parse_table_path, validate_output_paths
from truefold.core.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a file from evaluate --save-model")
    parser.add_argument("data", metavar="DATA", help="a CSV, TSV, Excel or Parquet file")
    parser.add_argument(
        "--out",
        metavar="FILE",
        type=parse_table_path,
        required=True,
        help="one row of predictions for each row of DATA",
    )
    parser.add_argument(
        "--keep",
        metavar="COL",
        action="append",
        default=[],
        help="copy a column of DATA, such as an id, into FILE (repeatable)",
    )
    add_file_arguments(parser)


def run_command(options: Namespace) -> int:
    from truefold.cli.output import print_result, run_with_progress
    from truefold.core.formatting import format_count, format_list
    from truefold.io import read_model_input
    from truefold.io.model_file import load_model
    from truefold.io.write import write_table
    from truefold.reports import terminal

    validate_output_paths([options.out], inputs=[options.model, options.data])
    model = run_with_progress(lambda: load_model(options.model))
    table, passthrough = run_with_progress(
        lambda: read_model_input(options.data, model.schema, options.keep, **get_read_options(options))
    )
    predictions = run_with_progress(lambda: model.predict(table.frame))
    if conflicts := [name for name in passthrough.columns if name in predictions.columns]:
        raise InputError(f"--keep names {format_list(conflicts)}, which is also a column of the predictions.")
    write_table(passthrough.join(predictions), options.out)
    notes = [
        *model.notes,
        *table.notes,
        f"Wrote {format_count(len(predictions), 'prediction')} to {options.out}.",
    ]
    data = {"rows": len(predictions), "out": str(options.out), "notes": notes}
    print_result(data, terminal.render_notes, as_json=options.json)
    return 0
