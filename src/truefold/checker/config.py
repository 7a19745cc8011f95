"""Load `[tool.truefold]` from the nearest pyproject.toml, and find the source files to check."""

import os
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from truefold.checker.leaks import list_rule_codes
from truefold.checker.loading import SOURCE_SUFFIXES, SkippedSource
from truefold.core.errors import InputError
from truefold.core.formatting import format_list

_CONFIG_KEYS = "ignore", "exclude", "per-file-ignores"
_DEPENDENCY_DIRECTORIES = {
    "__pycache__",
    "__pypackages__",
    "node_modules",
    "site-packages",
    "dist-packages",
    "venv",
}
_ENVIRONMENT_MARKERS = "pyvenv.cfg", "conda-meta"


class PathPatterns:
    """Path patterns in .gitignore syntax, relative to `directory`."""

    def __init__(self, directory: Path, lines: Iterable[str]) -> None:
        from pathspec import GitIgnoreSpec  # slow to import, and most runs on one file have no patterns

        valid_patterns: list[Any] = []
        for line in lines:
            with suppress(ValueError):  # Git treats a malformed pattern as matching nothing
                # pathspec would match `out/**` against the directory itself.
                valid_patterns += GitIgnoreSpec.from_lines([line + "/*" * line.endswith("/**")]).patterns
        self._directory, self._spec = directory, GitIgnoreSpec(valid_patterns)

    def match_path(self, path: Path, *, is_directory: bool = False) -> bool | None:
        """Return True if `path` matches, False if a `!` pattern negates it, or None if no pattern applies."""
        relative_path = path.relative_to(self._directory)
        result = self._spec.check_file(relative_path.as_posix() + "/" * is_directory)
        # A pattern that negates a directory does not apply to the files in it.
        if result.include is False and len(relative_path.parts) > 1:
            parent_result = self._spec.check_file(f"{relative_path.parent.as_posix()}/")
            return None if parent_result.index == result.index else False
        return result.include


@dataclass(frozen=True)
class CheckerConfig:
    """The contents of one `[tool.truefold]` table."""

    ignore: frozenset[str] = frozenset()
    exclude: PathPatterns | None = None
    per_file_ignores: tuple[tuple[PathPatterns, frozenset[str]], ...] = ()

    def get_ignored_codes(self, file: Path) -> frozenset[str]:
        return self.ignore.union(
            *(codes for patterns, codes in self.per_file_ignores if patterns.match_path(file))
        )

    def is_excluded(self, path: Path, *, is_directory: bool = False) -> bool:
        return bool(self.exclude and self.exclude.match_path(path, is_directory=is_directory))


class CheckerConfigCache:
    """The configuration of each directory, keyed by absolute path."""

    def __init__(self) -> None:
        self._configs: dict[Path, CheckerConfig] = {}

    def get_config(self, directory: Path) -> CheckerConfig:
        if directory not in self._configs:
            inherited = (
                self._configs.get(ancestor) or _load_config(ancestor)
                for ancestor in (directory, *directory.parents)
            )
            self._configs[directory] = next(filter(None, inherited), CheckerConfig())
        return self._configs[directory]


def _load_config(directory: Path) -> CheckerConfig | None:
    """Return the configuration in `directory`, or None if it has no `[tool.truefold]` table."""
    file = directory / "pyproject.toml"
    try:
        # Do not parse a file that does not mention truefold: its syntax errors are irrelevant.
        if not file.is_file() or b"truefold" not in (content := file.read_bytes()):
            return None
        tools = tomllib.loads(content.decode("utf-8-sig")).get("tool")
        if not isinstance(tools, dict) or "truefold" not in tools:
            return None
        return _parse_config(tools["truefold"], directory)
    except (OSError, ValueError) as error:
        raise InputError(f"Invalid configuration in {file}: {error}") from None


def _parse_config(table: Any, directory: Path) -> CheckerConfig:
    if unknown_keys := [key for key in _validate_table(table, "tool.truefold") if key not in _CONFIG_KEYS]:
        raise InputError(
            f"[tool.truefold] has no key {format_list(unknown_keys)}. "
            f"Valid keys are {format_list(_CONFIG_KEYS)}."
        )
    per_file = _validate_table(table.get("per-file-ignores", {}), "per-file-ignores")
    return CheckerConfig(
        _parse_finding_codes(table.get("ignore", []), "ignore"),
        PathPatterns(directory, _validate_string_list(table["exclude"], "exclude"))
        if "exclude" in table
        else None,
        tuple(
            (PathPatterns(directory, [pattern]), _parse_finding_codes(codes, pattern))
            for pattern, codes in per_file.items()
        ),
    )


def _validate_table(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{key} must be a table.")
    return value


def _validate_string_list(value: Any, key: str) -> Iterable[str]:
    if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise InputError(f"{key} must be a list of strings.")
    return value


def _parse_finding_codes(value: Any, key: str) -> frozenset[str]:
    codes, valid_codes = frozenset(_validate_string_list(value, key)), list_rule_codes()
    if unknown_codes := sorted(codes.difference(valid_codes)):
        raise InputError(
            f"Unknown finding code {format_list(unknown_codes)} in {key}. "
            f"Valid codes are {format_list(valid_codes, len(valid_codes))}."
        )
    return codes


def iter_source_files(directory: str, config_cache: CheckerConfigCache) -> Iterator[str | SkippedSource]:
    """Yield the scripts and notebooks under `directory`, sorted by name.

    Hidden, ignored, excluded and dependency paths are skipped, but never `directory` itself. Symbolic links
    to directories are not followed.
    """
    root = Path(os.path.abspath(directory))
    inherited = [
        patterns
        for patterns in _load_ancestor_gitignores(root)
        if not patterns.match_path(root, is_directory=True)
    ]
    root_config = config_cache.get_config(root)
    overridden_config = root_config if root_config.is_excluded(root, is_directory=True) else None
    stack = [(Path(directory), root, inherited)]
    while stack:
        display_path, current_directory, gitignores = stack.pop()
        try:
            entries = sorted(os.scandir(current_directory), key=lambda entry: entry.name)
            gitignores = [*_load_patterns(current_directory, ".gitignore"), *gitignores]
        except OSError as error:
            yield SkippedSource(str(display_path), f"it cannot be opened ({error.strerror})")
            continue
        config, subdirectories = config_cache.get_config(current_directory), []
        for entry in entries:
            is_directory = entry.is_dir(follow_symlinks=False)
            is_source_file = entry.name.lower().endswith(SOURCE_SUFFIXES)
            if entry.name.startswith(".") or not (is_directory or is_source_file):
                continue
            path = current_directory / entry.name
            matches = (patterns.match_path(path, is_directory=is_directory) for patterns in gitignores)
            if next((match for match in matches if match is not None), False):
                continue
            if config is not overridden_config and config.is_excluded(path, is_directory=is_directory):
                continue
            if not is_directory:
                yield str(display_path / entry.name)
            elif not _is_dependency_directory(path):
                subdirectories.append((display_path / entry.name, path, gitignores))
        stack += reversed(subdirectories)


def find_repository_root(directory: Path) -> Path | None:
    return next(
        (ancestor for ancestor in (directory, *directory.parents) if os.path.exists(ancestor / ".git")), None
    )


def _is_dependency_directory(directory: Path) -> bool:
    return directory.name in _DEPENDENCY_DIRECTORIES or any(
        os.path.exists(directory / marker) for marker in _ENVIRONMENT_MARKERS
    )


def _load_ancestor_gitignores(directory: Path) -> list[PathPatterns]:
    """Return the ignore patterns above `directory` in its repository, nearest first."""
    if not (root := find_repository_root(directory)):
        return []
    ancestors = [ancestor for ancestor in directory.parents if ancestor.is_relative_to(root)]
    gitignores = [patterns for ancestor in ancestors for patterns in _load_patterns(ancestor, ".gitignore")]
    return gitignores + _load_patterns(root, ".git/info/exclude")


def _load_patterns(directory: Path, filename: str) -> list[PathPatterns]:
    if not (os.path.isfile(directory / filename) and os.access(directory / filename, os.R_OK)):
        return []
    text = (directory / filename).read_text("utf-8-sig", "surrogateescape")
    return [PathPatterns(directory, text.splitlines())]
