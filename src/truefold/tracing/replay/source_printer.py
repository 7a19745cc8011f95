"""Print estimators, splitters, scorers and their parameters as Python source that rebuilds them."""

import ast
import inspect
import linecache
import math
import sys
from collections import defaultdict
from collections.abc import Mapping
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats.distributions import rv_frozen
from sklearn.metrics import make_scorer
from sklearn.pipeline import Pipeline

from truefold.estimators.sklearn_compat import get_scorer_arguments, get_transform_output
from truefold.tracing.replay.oversampled import Oversampled

_MAX_LINE_LENGTH = 88


class SourceUnavailableError(Exception):
    """A value cannot be written as Python source."""


class RawSource(str):
    """Source code that is printed verbatim."""


class _BracketedSource(NamedTuple):
    opening: str
    items: list["_SourceNode"]
    closing: str


_SourceNode = str | _BracketedSource


class SourcePrinter:
    """Formats values as source and collects their imports. Names from `__main__` get no import."""

    def __init__(self) -> None:
        self._imports: dict[str, set[str]] = defaultdict(set)
        self.definitions: list[str] = []

    def format_value(self, value: Any, prefix: str = "") -> str:
        return _format_wrapped_source(_add_prefix(prefix, self._render_value(value)))

    def format_call(self, function: Any, /, *args: Any, prefix: str = "", **kwargs: Any) -> str:
        return _format_wrapped_source(_add_prefix(prefix, self._render_call(function, args, kwargs)))

    def format_imports(self) -> list[str]:
        return [
            f"from {module} import {', '.join(sorted(names))}"
            for module, names in sorted(self._imports.items())
        ]

    def _render_value(self, value: Any) -> _SourceNode:
        match value:
            case RawSource():
                return str(value)
            case np.generic():
                return self._render_value(value.item())
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case str():
                return repr(value) if '"' in value or "'" in value else f'"{repr(value)[1:-1]}"'
            case None | int() | float() | bytes() | range():
                return repr(value)
            case slice():
                return self._render_call(slice, (value.start, value.stop, value.step), {})
            case list() | pd.Index() | pd.Series():
                return _BracketedSource("[", [*map(self._render_value, value)], "]")
            case tuple():
                return _BracketedSource("(", [*map(self._render_value, value)], ")")
            case set() | frozenset():
                return self._render_call(type(value), [sorted(value, key=repr)], {})
            case np.ndarray():
                return self._render_call(np.array, [value.tolist()], {})
            case np.dtype():
                return self._render_value(value.name)
            case Mapping():
                pairs = [
                    _add_prefix(f"{_format_single_line(self._render_value(key))}: ", self._render_value(item))
                    for key, item in value.items()
                ]
                return _BracketedSource("{", pairs, "}")
        return self._render_object(value)

    def _render_object(self, value: Any) -> _SourceNode:
        if isinstance(value, rv_frozen):
            self._imports["scipy.stats"].add(value.dist.name)
            return self._render_call(RawSource(value.dist.name), value.args, value.kwds)
        if isinstance(value, methodcaller):
            return self._render_call(methodcaller, value.__reduce__()[1], {})
        if scorer := get_scorer_arguments(value):
            options = {
                "response_method": scorer.response_method,
                "greater_is_better": scorer.greater_is_better,
            }
            options = {name: option for name, option in options.items() if option not in ("predict", True)}
            return self._render_call(make_scorer, [scorer.score_func], options | scorer.kwargs)
        if callable(value) and hasattr(value, "__name__"):
            return self._render_reference(value)
        if isinstance(value, Pipeline) and (shorthand := self._render_make_pipeline(value)):
            return _append_set_output(shorthand, value)
        if hasattr(value, "get_params") or hasattr(value, "split") or callable(value):
            return _append_set_output(self._render_constructor(value), value)
        raise SourceUnavailableError(type(value).__name__)

    def _render_constructor(self, value: Any) -> _BracketedSource:
        params = get_non_default_params(value)
        first_param = next(iter(inspect.signature(type(value)).parameters.values()), None)
        is_positional = (
            first_param
            and first_param.default is first_param.empty
            and first_param.kind is first_param.POSITIONAL_OR_KEYWORD
        )
        return self._render_call(
            type(value), [params.pop(first_param.name)] if first_param and is_positional else [], params
        )

    def _render_make_pipeline(self, pipeline: Pipeline) -> _BracketedSource | None:
        """Render `pipeline` as a `make_pipeline` call, if that gives the same step names and parameters."""
        factory = getattr(sys.modules[type(pipeline).__module__], "make_pipeline", None)
        names, steps = zip(*pipeline.steps, strict=True)
        if (
            factory
            and [*get_non_default_params(pipeline)] == ["steps"]
            and names == tuple(factory(*steps).named_steps)
        ):
            return self._render_call(factory, steps, {})
        return None

    def _render_call(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> _BracketedSource:
        keywords = (
            _add_prefix(f"{name}=", self._render_value(argument)) for name, argument in kwargs.items()
        )
        return _BracketedSource(
            f"{_format_single_line(self._render_value(function))}(",
            [*map(self._render_value, args), *keywords],
            ")",
        )

    def _render_reference(self, value: Any) -> str:
        """Render a class or function by name, and import it from the shortest module path that exports it."""
        name = value.__name__
        if name == "<lambda>":
            return _find_lambda_source(value)
        if value is Oversampled:
            return self._include_definition(value)
        parts = (getattr(value, "__module__", None) or "numpy").split(".")
        if parts[0] not in ("builtins", "__main__"):
            module_names = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
            for module_name in module_names:
                exported = vars(sys.modules[module_name]).get(name) if module_name in sys.modules else None
                if inspect.unwrap(exported) is inspect.unwrap(value):  # type: ignore[arg-type]
                    self._imports[module_name].add(name)
                    break
        if name.startswith("Halving"):
            self._imports["sklearn.experimental"].add("enable_halving_search_cv")
        elif name == "IterativeImputer":
            self._imports["sklearn.experimental"].add("enable_iterative_imputer")
        return str(name)

    def _include_definition(self, cls: type) -> str:
        """Add the source and imports of `cls` to the script, and return its name."""
        for node in ast.parse(inspect.getsource(sys.modules[cls.__module__])).body:
            if isinstance(node, ast.ImportFrom):
                self._imports[str(node.module)].update(alias.name for alias in node.names)
        self.definitions = ["", inspect.getsource(cls), ""]
        return cls.__name__


def get_non_default_params(value: Any) -> dict[str, Any]:
    """Return the constructor arguments of an estimator or splitter that differ from their defaults."""
    # XGBoost declares its parameters in base classes.
    classes = (cls for cls in type(value).__mro__[:-1] if "__init__" in vars(cls))
    signatures = [inspect.signature(vars(cls)["__init__"]).parameters for cls in classes]
    defaults = {
        name: parameter.default for signature in reversed(signatures) for name, parameter in signature.items()
    }
    if hasattr(value, "get_params"):
        params = value.get_params(deep=False)
    else:
        attributes = vars(value) | getattr(value, "cvargs", {})
        try:
            params = {name: attributes[name] for name in inspect.signature(type(value)).parameters}
        except KeyError as error:
            raise SourceUnavailableError(type(value).__name__) from error
    return {name: param for name, param in params.items() if not _is_default(param, defaults.get(name, ...))}


def _is_default(value: Any, default: Any) -> bool:
    is_comparable = type(value) is type(default) and isinstance(value, str | int | float | tuple | list)
    return value is default or (is_comparable and repr(value) == repr(default))


def _find_lambda_source(function: Any) -> str:
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError as error:
        raise SourceUnavailableError("lambda") from error
    lambdas = [
        node for node in ast.walk(tree) if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    if len(lambdas) != 1 or code.co_freevars:
        raise SourceUnavailableError("lambda")
    return ast.unparse(lambdas[0])


def _append_set_output(source: _BracketedSource, estimator: Any) -> _BracketedSource:
    if output := get_transform_output(estimator):
        return source._replace(closing=f').set_output(transform="{output}")')
    return source


def _add_prefix(prefix: str, source: _SourceNode) -> _SourceNode:
    return prefix + source if isinstance(source, str) else source._replace(opening=prefix + source.opening)


def _format_single_line(source: _SourceNode) -> str:
    if isinstance(source, str):
        return source
    is_singleton_tuple = (
        len(source.items) == 1 and source.opening.rpartition("=")[2].rpartition(":")[2].strip() == "("
    )
    return (
        source.opening
        + ", ".join(map(_format_single_line, source.items))
        + "," * is_singleton_tuple
        + source.closing
    )


def _format_wrapped_source(source: _SourceNode, indent: str = "") -> str:
    """Format `source` on one line if it fits `_MAX_LINE_LENGTH`, or else with indented items."""
    single_line = indent + _format_single_line(source)
    if isinstance(source, str) or len(single_line) < _MAX_LINE_LENGTH or not source.items:
        return single_line
    inner_indent = indent + "    "
    lines: list[str] = []
    has_only_atoms = all(isinstance(item, str) for item in source.items)
    for item in source.items:
        if has_only_atoms and lines and len(lines[-1]) + len(item) + 2 <= _MAX_LINE_LENGTH:
            lines[-1] += f" {item},"
        else:
            lines.append(_format_wrapped_source(item, inner_indent) + ",")
    return "\n".join([indent + source.opening, *lines, indent + source.closing])
