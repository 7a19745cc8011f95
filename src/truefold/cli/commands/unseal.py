"""Export the sealed test labels. The ledger records this, and later tests report it."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the output directory of truefold split")
    parser.add_argument("--out", metavar="FILE", help="a new CSV file (default: DIR/test-labels.csv)")


def run_command(options: Namespace) -> int:
    import truefold
    from truefold.cli.output import print_result, run_with_progress
    from truefold.reports import terminal

    path = run_with_progress(lambda: truefold.unseal(options.folder, options.out))
    note = f"Wrote the labels to {path}, in the order of the test file. The test set is no longer held out."
    print_result({"out": str(path), "notes": [note]}, terminal.render_notes, as_json=options.json)
    return 0
