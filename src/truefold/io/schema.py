"""The inferred type and format of each column, with which another file is read in the same way."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from truefold.core.serialization import to_jsonable

ColumnKind = Literal["number", "boolean", "date", "text", "empty"]


@dataclass(frozen=True)
class ColumnSchema:
    name: str
    kind: ColumnKind
    decimal: str | None = None
    date_format: str | None = None
    labels: tuple[str, ...] = ()
    """The canonical labels of a text column with few distinct values."""
    categories: tuple[str, ...] = ()
    """The ordered categories of a column stored as categorical. Models such as LightGBM need that dtype."""
    units: tuple[str, ...] = ()
    """For numbers: the main unit ("" for none), then any others that occurred. Empty if not recorded."""


@dataclass(frozen=True)
class Schema:
    columns: tuple[ColumnSchema, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def select_columns(self, names: Iterable[Hashable]) -> "Schema":
        """Return the schema of the columns that are in `names`."""
        selected_names = set(names)
        return Schema(tuple(column for column in self.columns if column.name in selected_names))

    def to_dict(self) -> dict[str, Any]:
        entries = ({key: value for key, value in vars(column).items() if value} for column in self.columns)
        return {"columns": to_jsonable(list(entries))}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Schema":
        entries: Iterable[dict[str, Any]] = (
            {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}
            for entry in data["columns"]
        )
        return cls(tuple(ColumnSchema(**entry) for entry in entries))
