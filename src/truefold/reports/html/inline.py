"""Convert a figure to inline SVG that scales with its container and inherits the page's color and font."""

import re
from io import StringIO

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from truefold.reports.figures.canvas import TEXT_COLOR, apply_style

_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
# Matplotlib escapes users' text, so a raw "<" can only start a tag.
_TAG_PATTERN = re.compile(r"<[^>]+>(\s+(?=<))?")


def render_svg(figure: Figure, name: str) -> Markup:
    buffer = StringIO()
    with apply_style(), matplotlib.rc_context({"svg.hashsalt": name}):
        figure.savefig(buffer, format="svg", transparent=True, metadata=_NO_METADATA)
    svg = "<svg" + buffer.getvalue().partition("<svg")[2]
    # Matplotlib's style sheet would apply to the whole notebook.
    svg = re.sub(r"<style.*?</style>", "", svg, count=1, flags=re.DOTALL)
    return Markup(_TAG_PATTERN.sub(lambda tag: _restyle_tag(tag[0].strip()), svg))


def _restyle_tag(tag: str) -> str:
    """Remove the fixed size, group ids, font family and text color from one SVG tag."""
    if tag.startswith("<svg"):
        return re.sub(r' (width|height|xmlns(:\w+)?|version)="[^"]*"', "", tag)
    if tag.startswith("<g id="):
        return re.sub(r' id="[^"]*"', "", tag)
    # The attribute that names the font depends on Matplotlib's version.
    tag = re.sub(r"font-family: [^;\"]*;? ?", "", tag)
    tag = re.sub(r"(font: [^;\"]*?px) [^;\"]*", r"\1 system-ui, sans-serif", tag)
    return tag.replace(TEXT_COLOR, "currentColor")
