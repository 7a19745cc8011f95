"""Render the Jinja templates. Every value is escaped except the SVG figures, which Matplotlib escapes."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from truefold import __version__
from truefold.core.formatting import quote_value
from truefold.reports import formatting, summaries, verdict
from truefold.reports.schema import View
from truefold.reports.score_summary import SCORE_SUMMARIZERS

_SCORE_TITLES: dict[View, str] = {
    "evaluation": "Evaluation",
    "audit": "Audit",
    "comparison": "Comparison",
    "contrast": "Contrast",
    "look": "Held-out test",
}
# The template, the title and the verdict function of each view that has no score.
_UNSCORED_VIEWS: dict[View, tuple[str, str, Callable[[Any], verdict.Verdict]]] = {
    "folder": ("files.html", "Audit of files", verdict.get_files_verdict),
    "check": ("code.html", "Static analysis of code", verdict.get_check_verdict),
    "trace": ("code.html", "Trace of a run", verdict.get_trace_verdict),
    "features": ("code.html", "Check of feature code", verdict.get_feature_check_verdict),
}


def render_html(view: View, data: dict[str, Any], *, full_page: bool) -> str:
    """Return the report of `data`, from `report_data()`, as a document or as a fragment for a notebook."""
    if view in _SCORE_TITLES:
        from truefold.reports.html.scores import build_score_context  # imports Matplotlib

        article_template, title = "scores.html", _SCORE_TITLES[view]
        if (target := data["details"]["repeat"]["target"]) is not None:
            title += f", predicting {quote_value(target)}"
        context = build_score_context(data, SCORE_SUMMARIZERS[view](data))
    else:
        article_template, title, get_verdict = _UNSCORED_VIEWS[view]
        context = {"verdict": get_verdict(data)}
    template = _make_environment().get_template("page.html" if full_page else article_template)
    style = Markup(files(__package__).joinpath("report.css").read_text("utf-8"))
    return template.render(context, data=data, style=style, title=title, article_template=article_template)


@cache
def _make_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("truefold.reports", "html"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_template_value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(formatting=formatting, summaries=summaries, version=__version__)
    return environment


def _escape_template_value(value: Any) -> Any:
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return formatting.escape_unprintable(value) if is_plain_text else value
