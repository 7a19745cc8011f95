"""Compare models on the same folds, and test which differences are significant."""

from argparse import ArgumentParser, Namespace

from truefold.cli.options import add_evaluation_arguments, format_fix_command, get_evaluation_options
from truefold.core.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_evaluation_arguments(parser, multiple_models=True)


def run_command(options: Namespace) -> int:
    import truefold
    from truefold.cli.loading import load_estimator, load_table
    from truefold.cli.output import report_result, run_with_progress

    if options.model and len(set(options.model)) < 2:
        raise InputError("Pass --model for two or more models, or omit it to compare the presets.")
    table = run_with_progress(lambda: load_table(options))
    models = run_with_progress(
        lambda: options.model and {spec: load_estimator(spec) for spec in options.model}
    )
    result = run_with_progress(
        lambda: truefold.compare(models, table, options.target, **get_evaluation_options(options))
    )
    fix_command = None
    if remedy := result.results[result.best].remedy:
        best_options = Namespace(**vars(options) | {"model": result.best})
        fix_command = format_fix_command(best_options, remedy.options)
    return report_result(result, options, fix_command=fix_command)
