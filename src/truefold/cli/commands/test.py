"""Score models or predictions on a sealed test set, and record the evaluation.

Loading a model file runs its code: open only files that you trust.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from truefold.cli.options import add_report_argument


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="the output directory of truefold split")
    add("--model", metavar="FILE", type=Path, action="append", help="a saved or pickled model (repeatable)")
    add(
        "--predictions",
        metavar="FILE",
        type=Path,
        action="append",
        help="a prediction column and optional proba_CLASS columns, in the test file's order (repeatable)",
    )
    add(
        "--validation",
        action="store_true",
        help="score on the validation set; not counted as a test-set evaluation",
    )
    add("--metric", metavar="NAME", help="such as roc_auc, f1 or rmse; by default the saved model's")
    add("--positive", metavar="CLASS", help="the positive class; by default the saved model's")
    add_report_argument(parser)


def run_command(options: Namespace) -> int:
    import truefold
    from truefold.cli.output import report_result, run_with_progress

    forwarded = {
        name: getattr(options, name) for name in ("model", "predictions", "metric", "positive", "validation")
    }
    result = run_with_progress(lambda: truefold.test(options.folder, **forwarded))
    return report_result(result, options)
