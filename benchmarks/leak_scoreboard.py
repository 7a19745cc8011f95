"""Score the audit on tables whose leaks are known, and on clean ones.

python benchmarks/leak_scoreboard.py                 the cases used to tune the checks
python benchmarks/leak_scoreboard.py --untouched     the held-out third of the cases
python benchmarks/leak_scoreboard.py DIRECTORY          the tables of DIRECTORY/manifest.json
"""

import argparse
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from pathlib import Path

from leak_planting import generate_planted_cases
from leak_tables import Case, generate_real_cases, generate_synthetic_cases

import truefold
from truefold.io import read_table

_TOLERANCE = 0.05
_CODES = {
    "target_leak": ("target-leak",),
    "id_leak": ("id-leak",),
    "duplicates": ("duplicates", "near-duplicates"),
    "groups": ("shared-groups",),
    "time": ("time-order",),
    "clean": (),
}


def is_held_out(case: Case) -> bool:
    return int(sha256(case.name.encode()).hexdigest(), 16) % 3 == 0


def _read_frame(path: Path, drop: list[str]):
    return read_table(path).frame.drop(columns=drop)


def generate_manifest_cases(directory: Path) -> Iterator[Case]:
    for entry in json.loads((directory / "manifest.json").read_text("utf-8")):
        name, kind = entry["file"], entry["kind"]
        load = partial(_read_frame, directory / name, entry["drop"])
        yield Case(name, kind, load, entry["target"], _CODES[kind], tuple(entry["columns"]))


def score_case(case: Case) -> tuple[str, str]:
    """Audit the table of `case`, and return an outcome label and a summary of the scores and findings."""
    audit = truefold.audit(case.load(), case.target)
    alarms = [finding for finding in audit.findings if finding.severity != "note"]
    final = (audit.remedied or audit).score
    summary = f"{audit.score:.2f} to {final:.2f}"
    summary += "".join(
        f"; {finding.severity} {finding.code} {' '.join(finding.columns)}" for finding in alarms
    )
    if case.clean:
        clean_score = truefold.audit(case.clean(), case.target).score
        return "restored" if abs(
            final - clean_score
        ) <= _TOLERANCE else "off", f"clean {clean_score:.2f}, {summary}"
    if not case.codes:
        return min((str(finding.severity) for finding in alarms), default="quiet"), summary
    named = any(
        finding.code in case.codes
        and finding.impact
        and (not case.columns or {*case.columns} & {*finding.columns})
        for finding in alarms
    )
    return "named" if named else "missed", summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--untouched", action="store_true")
    parser.add_argument("--only", default="", help="a pattern for the names or families to run")
    options = parser.parse_args()
    if options.folder:
        cases = list(generate_manifest_cases(options.folder))
    else:
        everything = *generate_real_cases(), *generate_synthetic_cases(), *generate_planted_cases()
        cases = [case for case in everything if is_held_out(case) == options.untouched]
    tally: dict[str, Counter] = defaultdict(Counter)
    for case in cases:
        if re.search(options.only, f"{case.family}: {case.name}"):
            try:
                outcome, summary = score_case(case)
            except Exception as error:  # counted and shown, so that one table does not end the run
                outcome, summary = "failed", repr(error)
            tally[case.family][outcome] += 1
            print(f"{outcome:8} {case.name}: {summary}", flush=True)
    for family, outcomes in tally.items():
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
        print(f"{family}: {outcomes.total()} tables, {counts}")


if __name__ == "__main__":
    main()
