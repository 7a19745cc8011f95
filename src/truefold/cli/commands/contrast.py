"""Compare the leakage-free score with the score that each common mistake would report."""

from argparse import ArgumentParser, Namespace

from truefold.cli.options import add_evaluation_arguments, format_fix_command, get_evaluation_options


def add_arguments(parser: ArgumentParser) -> None:
    add_evaluation_arguments(parser)


def run_command(options: Namespace) -> int:
    import truefold
    from truefold.cli.loading import load_estimator, load_table
    from truefold.cli.output import report_result, run_with_progress

    table = run_with_progress(lambda: load_table(options))
    model = run_with_progress(lambda: load_estimator(options.model))
    result = run_with_progress(
        lambda: truefold.contrast(model, table, options.target, **get_evaluation_options(options))
    )
    remedy = result.evaluation["remedy"]
    fix_command = format_fix_command(options, remedy["options"]) if remedy else None
    return report_result(result, options, fix_command=fix_command)
