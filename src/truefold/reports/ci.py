"""Format the findings of `check` as SARIF 2.1.0 or as GitHub Actions annotations."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from truefold import __version__
from truefold.reports.formatting import escape_unprintable, format_line
from truefold.reports.schema import CheckData, CodeFindingData, LocationData

_SARIF_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# In a SARIF message, brackets start a link and braces a placeholder.
_SARIF_ESCAPES = str.maketrans({"[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A", "\r": "%0D"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})

# Maps a location to its path from the repository's root and its line in that file.
LocationMapper = Callable[[LocationData], tuple[str, int]]


def build_sarif(
    result: CheckData, rules: dict[str, list[str]], map_location: LocationMapper
) -> dict[str, Any]:
    """Return the SARIF log of `result`. `rules` maps each finding code to its title and paragraphs."""
    descriptors = [
        {
            "id": code,
            "shortDescription": {"text": title},
            "fullDescription": {"text": paragraphs[0]},
            "help": {"text": "\n\n".join(paragraphs)},
        }
        for code, (title, *paragraphs) in rules.items()
    ]
    notifications = [
        {
            "level": "warning",
            "message": _build_message(f"Not read: {unread['reason']}"),
            "locations": [_build_location(unread, map_location)],
        }
        for unread in result["unread"]
    ]
    run = {
        "tool": {"driver": {"name": "truefold", "version": __version__, "rules": descriptors}},
        "invocations": [
            {"executionSuccessful": not result["failed"], "toolExecutionNotifications": notifications}
        ],
        "results": [
            _build_sarif_result(finding, list(rules).index(finding["code"]), map_location)
            for finding in result["findings"]
        ],
    }
    return {"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}


def _build_sarif_result(
    finding: CodeFindingData, rule_index: int, map_location: LocationMapper
) -> dict[str, Any]:
    prefix = f"{format_line(finding).capitalize()}: " if finding["cell"] else ""
    steps = [
        {"location": _build_location(step, map_location) | {"message": _build_message(step["role"])}}
        for step in finding["trail"]
    ]
    return {
        "ruleId": finding["code"],
        "ruleIndex": rule_index,
        "level": finding["severity"],
        "message": _build_message(f"{prefix}{finding['message']} Fix: {finding['fix']}"),
        "locations": [_build_location(finding, map_location)],
        "codeFlows": [{"threadFlows": [{"locations": steps}]}],
    }


def _build_location(location: LocationData, map_location: LocationMapper) -> dict[str, Any]:
    path, line = map_location(location)
    uri = Path(path).as_uri() if Path(path).is_absolute() else quote(os.fsencode(path))
    physical = {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}
    logical = {"logicalLocations": [{"name": format_line(location)}]} if location["cell"] else {}
    return {"physicalLocation": physical} | logical


def _build_message(text: str) -> dict[str, str]:
    return {"text": escape_unprintable(text).translate(_SARIF_ESCAPES)}


def iter_github_annotations(result: CheckData, map_location: LocationMapper) -> Iterator[str]:
    """Yield a workflow command for each finding and each unread file or cell."""
    for finding in result["findings"]:
        trail = (f"{format_line(step)} {step['role']}: {step['code'].strip()}" for step in finding["trail"])
        lines = finding["message"], *trail, f"Fix: {finding['fix']}"
        level = _GITHUB_LEVELS[finding["severity"]]
        yield _format_workflow_command(level, map_location(finding), finding["code"], *lines)
    for unread in result["unread"]:
        suffix = f" ({format_line(unread)})" if unread["cell"] else ""
        message = f"Not read{suffix}: {unread['reason']}"
        yield _format_workflow_command("warning", map_location(unread), "not read", message)


def _format_workflow_command(level: str, location: tuple[str, int], title: str, *lines: str) -> str:
    path, line = location
    properties = {"file": path, "line": line, "title": f"truefold {title}"}
    joined = ",".join(
        f"{key}={escape_unprintable(value).translate(_PROPERTY_ESCAPES)}" for key, value in properties.items()
    )
    return f"::{level} {joined}::" + "\n".join(map(escape_unprintable, lines)).translate(_MESSAGE_ESCAPES)
