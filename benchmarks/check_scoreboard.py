"""Compute the per-file F1 score of `truefold check` against reference labels.

    python benchmarks/check_scoreboard.py DIRECTORY...

Each directory holds scripts and notebooks, and a labels.jsonl with a line for each:

    {"file": "007.ipynb", "preprocessing": 1, "overlap": 0, "test_reuse": 0, "refit": 0, "grey": ["refit"]}

`grey` lists the leak kinds whose label is ambiguous.
"""

import json
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import truefold

CODES = {
    "preprocessing": {"fit-before-split"},
    "overlap": {"resample-before-split", "train-test-overlap"},
    "test_reuse": {"test-reuse"},
    "refit": {"refit-on-test"},
}


def find_codes(path):
    try:
        return {finding.code for finding in truefold.check(path).findings if finding.severity != "note"}
    except truefold.InputError:  # A rejected file counts as having no findings.
        return set()


def format_f1(outcomes):
    true_positives, false_positives, false_negatives = (
        outcomes[True, True],
        outcomes[True, False],
        outcomes[False, True],
    )
    f1 = 2 * true_positives / max(1, 2 * true_positives + false_positives + false_negatives)
    return f"{f1:.2f} ({true_positives}, {false_positives}, {false_negatives})"


def main(directories):
    clear_cases, all_cases = ({kind: Counter() for kind in CODES} for _ in range(2))
    seconds = []
    for directory in map(Path, directories):
        for labels in map(json.loads, (directory / "labels.jsonl").read_text("utf-8").splitlines()):
            start = time.perf_counter()
            detected_codes = find_codes(directory / labels["file"])
            seconds.append(time.perf_counter() - start)
            for kind, codes in CODES.items():
                outcome = bool(detected_codes & codes), bool(labels[kind])
                all_cases[kind][outcome] += 1
                clear_cases[kind][outcome] += kind not in labels.get("grey", ())
    print("| F1 (found, false alarms, missed) | Clear cases | With grey cases |\n|---|---|---|")
    for kind in CODES:
        print(f"| {kind} | {format_f1(clear_cases[kind])} | {format_f1(all_cases[kind])} |")
    print(f"{len(seconds)} files, median {1000 * statistics.median(seconds):.1f} ms")


if __name__ == "__main__":
    main(sys.argv[1:])
