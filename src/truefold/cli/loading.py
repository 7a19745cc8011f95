"""Load the tables and the model that the command-line options name."""

import os
import runpy
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import cloudpickle

from truefold.cli.options import get_read_options
from truefold.core.errors import InputError
from truefold.core.formatting import format_list, to_single_line
from truefold.io import TypedTable, read_table
from truefold.io.column_names import normalize_column_name


def load_table(options: Namespace) -> TypedTable:
    return read_table(
        options.data,
        expected_names=[name for name in (options.target, getattr(options, "weight", None)) if name],
        times=[options.time] if options.time else [],
        target=options.target,
        groups=options.groups,
        task=options.task,
        **get_read_options(options),
    )


def load_test_table(options: Namespace, training: TypedTable) -> TypedTable:
    """Read `options.test` with the schema of `training`, restricted to the columns that both have."""
    read_options = get_read_options(options)
    names = {normalize_column_name(name) for name in read_table(options.test, **read_options).frame.columns}
    shared = [name for name in training.schema.names if normalize_column_name(name) in names]
    return read_table(
        options.test,
        target=options.target,
        training_schema=training.schema.select_columns(shared),
        **read_options,
    )


def load_snapshots(options: Namespace) -> dict[str, Any]:
    """Return the options of `add_snapshot_arguments` that are set, as keyword arguments of `audit`."""
    earlier = options.earlier and read_table(
        options.earlier, groups=options.groups, **get_read_options(options)
    )
    arguments = {"earlier": earlier, "key": options.key, "recorded": dict(options.recorded)}
    return {name: value for name, value in arguments.items() if value}


def parse_model_path(spec: str) -> str:
    """Return the FILE.py of a `--model` value of the form FILE.py:NAME."""
    return spec if spec.endswith(".py") else spec.rpartition(":")[0] or spec


def load_estimator(spec: str) -> Any:
    """Return a preset's name unchanged, or load FILE.py:NAME. NAME is optional if the file has one model."""
    if ".py" not in spec:
        return spec
    file = parse_model_path(spec)
    name = spec[len(file) + 1 :]
    if not file.endswith(".py") or (name and not name.isidentifier()):
        raise InputError(f"--model {spec} must be FILE.py:NAME, where NAME is the model's variable.")
    if not Path(file).is_file():
        raise InputError(f"--model: there is no file {file}.")
    directory, loaded_modules = Path(file).resolve().parent, set(sys.modules)
    sys.path.insert(0, os.fspath(directory))  # as `python FILE.py` does
    try:
        # The file's classes belong to no importable module, so cloudpickle serializes them by value.
        namespace = runpy.run_path(file, run_name="truefold_model")
        models = [key for key, value in namespace.items() if _is_model(value)]
        name = name or (models[0] if len(models) == 1 else "")
        definition = namespace.get(name)
        model = definition() if callable(definition) and not _is_model(definition) else definition
    except (Exception, SystemExit) as error:
        raise InputError(f"{file} failed: {type(error).__name__}: {to_single_line(error)}") from error
    if name not in namespace:
        message = f"{file} defines no {name!r}." if name else f"Name the model's variable, as in {file}:NAME."
        raise InputError(message + (f" Its models: {format_list(models)}." if models else ""))
    _register_local_modules(set(sys.modules) - loaded_modules, directory)
    return model


def _is_model(value: Any) -> bool:
    return hasattr(value, "fit") and not isinstance(value, type)


def _register_local_modules(imported: set[str], directory: Path) -> None:
    """Pickle the `imported` modules in `directory` by value, so that a saved model loads without them."""
    for name in imported:
        source = getattr(sys.modules[name], "__file__", None) or ""
        stem = directory.joinpath(*name.split("."))
        if Path(source) in (stem.with_suffix(".py"), stem / "__init__.py"):
            cloudpickle.register_pickle_by_value(sys.modules[name])
