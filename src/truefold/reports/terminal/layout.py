"""Layout helpers for all terminal views. User text is wrapped in `Text`, so it is never parsed as markup."""

from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from truefold.reports.formatting import escape_unprintable

Field = tuple[str, str]  # a label and its value


def render_to_string(view: RenderableType) -> str:
    console = Console(file=StringIO(), width=100, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(view, crop=False)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def render_notes(result: Mapping[str, Any]) -> RenderableType:
    return Group(*map(make_text, result["notes"]))


def make_text(content: object, style: str = "") -> Text:
    return Text(escape_unprintable(content), style)


def make_grid(rows: Sequence[Any], right_aligned: int | None = None) -> Table:
    """Return a borderless table in which only the last column wraps. `right_aligned` is a column index."""
    table = Table.grid(padding=(0, 2))
    for index in range(len(rows[0])):
        is_last = index == len(rows[0]) - 1
        table.add_column(
            justify="right" if index == right_aligned else "left", no_wrap=not is_last, overflow="fold"
        )
    for row in rows:
        table.add_row(*row)
    return table


def join_sections(*sections: RenderableType) -> RenderableType:
    """Stack `sections` with an empty line between them."""
    return Group(sections[0], *(Padding(section, (1, 0, 0, 0)) for section in sections[1:]))


def render_fields(fields: list[Field]) -> RenderableType:
    """Return a two-column table of the `fields` whose value is not empty."""
    return make_grid([(make_text(name, "dim"), make_text(value)) for name, value in fields if value])


def make_labeled_fields(label: str, lines: Iterable[str]) -> list[Field]:
    """Return a field for each of `lines`, with `label` on the first only."""
    return [("" if index else label, line) for index, line in enumerate(lines)]


def list_note_fields(notes: Iterable[str]) -> list[Field]:
    return [("Note", note) for note in notes]


def list_check_fields(passed: dict[str, str], unchecked: dict[str, str]) -> list[Field]:
    reasons = (f"{code}: {reason}" for code, reason in unchecked.items())
    return make_labeled_fields("Passed", passed.values()) + make_labeled_fields("Not checked", reasons)
