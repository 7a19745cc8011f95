"""Options that several commands share."""

import os
import shlex
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import truefold
from truefold.core.errors import InputError

_FORWARDED_OPTIONS = (
    "target", "model", "groups", "time", "weight", "drop", "allow", "task", "positive", "cv", "gap", "metric",
    "select", "inner_cv", "pick", "seed", "score_weight", "baseline", "sheet", "encoding", "decimal",
    "date_format",
)  # fmt: skip
_FILE_OPTIONS = "data", "test", "earlier", "save_model"
_MODEL_METAVAR = "PRESET|FILE.py:NAME"
_DEFAULTS = {"model": "auto", "gap": 0, "pick": "best", "seed": 0}


def add_file_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("file format (detected automatically by default)")
    group.add_argument("--sheet", metavar="NAME", help="the worksheet of an Excel file")
    group.add_argument("--encoding", metavar="NAME", help="the text encoding, such as cp1251 or shift_jis")
    group.add_argument("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    group.add_argument("--date-format", metavar="FORMAT", help="the date format, such as %%d/%%m/%%y")
    group.add_argument(
        "--header", action=BooleanOptionalAction, help="whether the first row holds the column names"
    )


def get_read_options(options: Namespace) -> dict[str, Any]:
    return {
        name: getattr(options, name) for name in ("sheet", "encoding", "decimal", "date_format", "header")
    }


def add_table_arguments(parser: ArgumentParser, *, weights: bool = True, directories: bool = False) -> None:
    """Add the DATA argument and the options that assign roles to its columns."""
    data_help = (
        "a CSV, TSV, ARFF, Excel or Parquet file, or a ZIP of one" + ", or a directory of files" * directories
    )
    parser.add_argument("data", metavar="DATA|DIR" if directories else "DATA", help=data_help)
    add = parser.add_argument_group("columns").add_argument
    add("--target", metavar="COL", required=not directories, help="the column to predict")
    add(
        "--groups",
        metavar="COL",
        help="group ids, never split across folds; COL:2 uses the second part of a compound id",
    )
    add("--time", metavar="COL", help="the time of each row; selects walk-forward folds")
    if weights:
        add("--weight", metavar="COL", help="sample weights, for fitting and by default for scoring")
        add(
            "--score-weight",
            metavar="COL|false",
            help="sample weights for scoring (default: --weight, unless that only balances the classes)",
        )
        add("--baseline", metavar="COL", help="a reference prediction that the model must beat")
    add("--drop", metavar="COL", action="append", default=[], help="exclude a column (repeatable)")
    add(
        "--allow",
        metavar="COL",
        action="append",
        default=[],
        help="mark a column as leakage-free (repeatable)",
    )
    add("--task", metavar="T", type=str.lower, help="classification or regression (default: inferred)")
    add("--positive", metavar="LABEL", help="the positive class (default: 1, true or yes, else the rarer)")
    add_file_arguments(parser)


def add_snapshot_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("values recorded after the prediction time").add_argument
    add("--earlier", metavar="DATA", help="an earlier export of the same records")
    add(
        "--key", metavar="COL", action="append", default=[], help="the record id in both exports (repeatable)"
    )
    add(
        "--recorded",
        metavar="COL=WHEN",
        action="append",
        default=[],
        type=_parse_recorded_option,
        help="WHEN holds the time at which COL was recorded; needs --time (repeatable)",
    )


def _parse_recorded_option(spec: str) -> tuple[str, str]:
    name, _, timestamp_column = spec.partition("=")
    if not (name and timestamp_column):
        raise ArgumentTypeError(f"{spec!r} must be two columns, as in income=income_checked_on")
    return name, timestamp_column


def add_evaluation_arguments(parser: ArgumentParser, *, multiple_models: bool = False) -> None:
    """Add the options that `evaluate`, `compare` and `contrast` share."""
    add_table_arguments(parser)
    add = parser.add_argument_group("model").add_argument
    model_choices = "linear, knn, svm, forest, boosting, or a model in a Python file"
    if multiple_models:
        add(
            "--model",
            metavar=_MODEL_METAVAR,
            action="append",
            help=f"two or more of {model_choices} (default: all presets)",
        )
    else:
        add(
            "--model",
            metavar=_MODEL_METAVAR,
            default="auto",
            help=f"{model_choices} (default: one that suits the table)",
        )
    add("--no-checks", dest="checks", action="store_false", help="skip the leakage checks")
    add_protocol_arguments(parser)
    add_report_argument(parser)


def add_report_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", type=Path, help="also write a self-contained HTML report")


def add_protocol_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("folds and scores").add_argument
    add("--cv", metavar="N|loo|holdout", help="the outer folds (default: 10, or 5 from 1,000 rows)")
    add(
        "--gap",
        metavar="N|DURATION",
        default=0,
        help="rows, or a duration such as 7D, to exclude before each test period",
    )
    add(
        "--metric",
        metavar="NAME",
        action="append",
        help="such as roc_auc, f1, rmse; the first is the selection metric (repeatable)",
    )
    add(
        "--select",
        metavar="HOW[:N]",
        help="select N features in each fold: forward, backward or evolutionary",
    )
    add(
        "--inner-cv",
        metavar="N|aic|bic",
        help="the inner folds or the selection criterion (default: the other outer folds)",
    )
    add(
        "--pick",
        choices=["best", "simplest"],
        default="best",
        help="the selection rule; simplest is the one-standard-error rule",
    )
    add("--seed", metavar="N", type=int, default=0, help="the random seed of the folds and models")
    add = parser.add_argument_group("long runs").add_argument
    add("--jobs", metavar="N", type=int, default=-1, help="the maximum number of cores (default: all)")
    add("--checkpoint", metavar="DIR", help="save completed fits here, so that an interrupted run resumes")
    add("--scheduler", metavar="ADDRESS", help="run the fits on this Dask cluster, such as tcp://host:8786")


def get_evaluation_options(options: Namespace) -> dict[str, Any]:
    """Return the options of `add_evaluation_arguments` as keyword arguments of `evaluate`."""
    forwarded = (
        "groups", "time", "drop", "allow", "task", "positive", "gap", "pick", "seed", "checks", "checkpoint",
        "scheduler", "baseline",
    )  # fmt: skip
    return {name: getattr(options, name) for name in forwarded} | {
        "sample_weight": options.weight,
        "score_weight": False if str(options.score_weight).lower() == "false" else options.score_weight,
        "cv": _parse_int_or_keyword(options.cv),
        "inner_cv": _parse_int_or_keyword(options.inner_cv),
        "search": options.select and _parse_select_option(options.select),
        "metric": options.metric and [name for names in options.metric for name in names.split(",")],
        "n_jobs": options.jobs,
    }


def _parse_int_or_keyword(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def _parse_select_option(spec: str) -> Any:
    method, _, size = spec.lower().partition(":")
    if method not in ("forward", "backward", "evolutionary") or (size and not size.isdecimal()):
        raise InputError(
            f"--select must be forward, backward or evolutionary, with an optional :N, not {spec!r}."
        )
    feature_count = int(size) if size else None
    if method == "evolutionary":
        return truefold.EvolutionarySelection(max_features=feature_count)
    return (truefold.ForwardSelection if method == "forward" else truefold.BackwardSelection)(feature_count)


def format_fix_command(options: Namespace, fix_options: Iterable[str]) -> str:
    """Return the `truefold evaluate` command line with the user's `options` and `fix_options`."""
    arguments = ["truefold evaluate", shlex.quote(options.data)]
    for name in _FORWARDED_OPTIONS:
        values = getattr(options, name, None)
        for value in values if isinstance(values, list) else [values]:
            if value is not None and value != _DEFAULTS.get(name):
                separator = "=" if str(value).startswith("-") else " "
                arguments.append(f"--{name.replace('_', '-')}{separator}{shlex.quote(str(value))}")
    if options.header is not None:
        arguments.append("--header" if options.header else "--no-header")
    # The audit excluded these columns from the features, and `evaluate` has no option for their roles.
    dropped_columns = [
        *getattr(options, "key", []),
        *(timestamp_column for _, timestamp_column in getattr(options, "recorded", [])),
    ]
    arguments += [
        f"--drop={shlex.quote(name)}"
        for name in dropped_columns
        if name not in (options.groups, options.time)
    ]
    return " ".join(dict.fromkeys([*arguments, *fix_options]))


def validate_output_paths(outputs: list[Path | None], *, inputs: Iterable[Any]) -> None:
    """Raise InputError, before any work, if one of `outputs` is not writable or is one of `inputs`."""
    used_paths = [Path(input_path).expanduser().resolve() for input_path in inputs]
    for path in filter(None, outputs):
        if path.resolve() in used_paths:
            raise InputError(f"{path} is already in use by this command: choose another file to write.")
        directory, is_special = path.resolve().parent, path.exists() and not path.is_file()
        if is_special or not directory.is_dir() or not os.access(directory, os.W_OK):
            raise InputError(f"Cannot write {path}: it must be an ordinary file in a writable directory.")
        used_paths.append(path.resolve())


def validate_html_path(options: Namespace) -> None:
    """Raise InputError if `--html` would overwrite anything but an HTML file, such as data or a ledger."""
    if path := getattr(options, "html", None):
        if path.suffix.lower() not in (".html", ".htm") and path.exists():
            raise InputError(
                f"--html would overwrite {path}, which is not an HTML file: choose another file."
            )
        validate_output_paths(
            [path], inputs=filter(None, (getattr(options, name, None) for name in _FILE_OPTIONS))
        )


def parse_table_path(name: str) -> Path:
    from truefold.io.write import OUTPUT_TABLE_SUFFIXES

    if Path(name).suffix.lower() not in (*OUTPUT_TABLE_SUFFIXES, ""):
        raise ArgumentTypeError(f"{name} must end in .csv, .tsv or .parquet")
    return Path(name)
