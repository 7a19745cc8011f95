"""The output methods that all results inherit. Renderers are slow to import, so they load lazily."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from truefold.core.serialization import to_jsonable
from truefold.reports.schema import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class BaseReportMixin:
    """Render a result as terminal text and as HTML, both from `to_dict()`."""

    view: ClassVar[View]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data, as `--json` prints it."""
        return to_jsonable(self)

    def details(self) -> dict[str, Any]:
        """Return the data that the HTML report needs beyond `to_dict()`, such as the seed and versions."""
        return {}

    def report_data(self) -> dict[str, Any]:
        """Return `to_dict()` with two more keys: `view`, the kind of result, and `details`."""
        return self.to_dict() | {"view": self.view, "details": to_jsonable(self.details())}

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return the report as a self-contained HTML document, and write it to `path` if one is given."""
        return write_html_report(self.view, self.report_data(), path)

    def __repr__(self) -> str:
        from truefold.reports import terminal

        return terminal.render_to_string(terminal.RENDERERS[self.view](self.to_dict()))


class ReportMixin(BaseReportMixin):
    """Add figures, and display the HTML report in a notebook."""

    def figures(self) -> dict[str, "Figure"]:
        """Return the report's figures by name, as new Matplotlib figures that you can restyle and save."""
        from truefold.reports.figures import draw_figures
        from truefold.reports.score_summary import SCORE_SUMMARIZERS

        data = self.report_data()
        summary = SCORE_SUMMARIZERS[self.view](data)
        return {spec.name: figure for spec, figure in draw_figures(summary, data["details"])}

    def _repr_html_(self) -> str:
        from truefold.reports.html.render import render_html

        return render_html(self.view, self.report_data(), full_page=False)


def write_html_report(view: View, data: dict[str, Any], path: str | os.PathLike[str] | None) -> str:
    """Return the HTML report of `data`, from `report_data()`, and write it to `path` unless that is None."""
    from truefold.io.write import write_atomically
    from truefold.reports.html.render import render_html

    html = render_html(view, data, full_page=True)
    if path is not None:
        with write_atomically(Path(path).expanduser()) as temporary_path:
            temporary_path.write_text(html, "utf-8", "backslashreplace")
    return html
