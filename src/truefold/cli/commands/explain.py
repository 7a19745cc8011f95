"""Explain what a finding means, why it inflates a score and how to fix it."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "code",
        metavar="CODE",
        nargs="?",
        help="a finding code, such as target-leak (default: list all codes)",
    )


def run_command(options: Namespace) -> int:
    from truefold.audits.explanations import get_explanation, load_explanations
    from truefold.cli.output import print_result
    from truefold.reports import terminal

    if options.code is None:
        titles = {code: paragraphs[0] for code, paragraphs in load_explanations().items()}
        print_result({"codes": titles}, terminal.render_codes, as_json=options.json)
        return 0
    code, (title, *paragraphs) = get_explanation(options.code)
    data = {"code": code, "title": title, "paragraphs": paragraphs, "link": f"docs/findings.md#{code}"}
    print_result(data, terminal.render_explanation, as_json=options.json)
    return 0
