"""Write findings.md from the text that `truefold explain` prints."""

import re
from pathlib import Path

from truefold.audits.explanations import load_explanations

parts = [
    "# Findings",
    "What each finding code means. `truefold explain CODE` prints the same text, which is the docstring of "
    "the code's file in `src/truefold/audits/checks/` or `src/truefold/checker/rules/`. "
    "`python docs/write_findings.py` writes this page.",
    " · ".join(f"[{code}](#{code})" for code in load_explanations()),
]
for code, (title, *paragraphs) in load_explanations().items():
    parts += [
        f"## {code}",
        title,
        *(re.sub(r"^[\w ]{,30}:", r"**\g<0>**", paragraph) for paragraph in paragraphs),
    ]
Path(__file__).with_name("findings.md").write_text("\n\n".join(parts) + "\n", "utf-8")
