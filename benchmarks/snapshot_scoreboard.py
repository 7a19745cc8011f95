"""Score the snapshot check on simulated loan portfolios.

python benchmarks/snapshot_scoreboard.py                the kinds of column that the check was tuned on
python benchmarks/snapshot_scoreboard.py --untouched    other kinds and other seeds
"""

import argparse
from collections import Counter
from itertools import cycle

import numpy as np
import pandas as pd
from scipy.special import expit

import truefold

TODAY = pd.Timestamp("2024-06-30")


class LoanBook:
    """Simulated loans with a latent `risk`, an `age` in years, and `back`, the age scaled to [0, 1]."""

    def __init__(self, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.size = size = int(rng.choice([1_000, 2_500, 6_000]))
        years, growing, wait = rng.choice([3, 5, 8]), rng.choice([1, 1.4]), rng.choice([0, 0, 0.08])
        self.back = rng.random(size) ** growing
        self.age = wait + years * self.back
        self.risk, self.noise, known = rng.normal(size=(3, size))
        self.amount = rng.lognormal(9, 0.5, size).round(-1)
        seasoning = rng.choice([0, 1]) * (self.back - 0.5)
        self.table = pd.DataFrame(
            {
                "loan_id": rng.permutation(size) + 10_000,
                "opened": TODAY - pd.to_timedelta((365 * self.age).round(), "D"),
                "amount": self.amount,
                "bureau": (680 - 40 * known).round(),
                "region": rng.choice(["north", "south", "east"], size),
                "default": rng.random(size) < expit(-1.3 + 0.8 * known + 1.5 * self.risk + seasoning),
            }
        ).astype({"default": int})

    def sample_counts(self, rate, exposure=None):
        return self.rng.poisson(rate * np.exp(0.8 * self.risk) * (self.age if exposure is None else exposure))

    def sample_flags(self, share):
        return self.rng.random(self.size) < share


# By column kind: whether a snapshot finding is expected, and the function that generates the column.
TUNED = {
    "count": (True, lambda b: b.sample_counts(1)),
    "rare count": (True, lambda b: b.sample_counts(0.25)),
    "sum of fees": (True, lambda b: (b.sample_counts(1) * b.rng.uniform(20, 40, b.size)).round(2)),
    "accruing sum": (True, lambda b: (100 * b.age * np.exp(0.6 * b.risk)).round(2)),
    "count that stops at term": (True, lambda b: b.sample_counts(1.5, np.minimum(b.age, 2))),
    "flag": (True, lambda b: b.sample_counts(0.3) > 0),
    "status": (True, lambda b: np.array(["current", "late", "collections"])[b.sample_counts(0.4).clip(0, 2)]),
    "count, blank for none": (True, lambda b: pd.Series(b.sample_counts(0.7)).replace(0, np.nan)),
    "rising income": (False, lambda b: np.exp(10.5 - 0.4 * b.risk - 0.08 * b.age).round()),
    "falling rate": (False, lambda b: (3 + 6 * b.back + 0.8 * b.risk).round(2)),
    "price that falls tenfold": (False, lambda b: 50 * np.exp(2.3 * b.back + 0.3 * b.risk)),
    "changing mix": (
        False,
        lambda b: np.where(b.sample_flags(expit(3 * b.back - 2 + b.risk)), "branch", "web"),
    ),
    "drifting count": (False, lambda b: b.sample_counts(1, 1 + 1.5 * b.back)),
    "tenure": (False, lambda b: (12 * b.age).astype(int)),
    "idle count": (False, lambda b: b.rng.poisson(3 * b.age)),
    "idle sum": (False, lambda b: (0.05 * b.amount * b.age).round(2)),
}
HELD_OUT = {
    "bursts": (True, lambda b: b.rng.negative_binomial(2, 2 / (2 + b.age * np.exp(0.9 * b.risk)))),
    "count from one": (True, lambda b: 1 + b.sample_counts(0.8)),
    "count after a grace period": (True, lambda b: b.sample_counts(1, np.maximum(b.age - 0.25, 0))),
    "slowing count": (True, lambda b: b.sample_counts(3, 1 - np.exp(-b.age))),
    "debits": (True, lambda b: -b.rng.gamma(b.sample_counts(1.2), 35).round(2)),
    "worst delay": (True, lambda b: 30 * b.sample_counts(0.6).clip(0, 4)),
    "flag that switches off": (True, lambda b: np.where(b.sample_counts(0.35) > 0, "N", "Y")),
    "date of a reminder": (
        True,
        lambda b: b.table["opened"].where(b.sample_counts(0.4) > 0) + pd.Timedelta("9D"),
    ),
    "falling income": (False, lambda b: (40_000 + 30_000 * b.back - 7_000 * b.risk).round()),
    "rate that falls to zero": (False, lambda b: (5 * b.back + b.risk).round(2)),
    "rising count": (False, lambda b: b.sample_counts(2, 1.05 - b.back)),
    "product that was withdrawn": (False, lambda b: (b.back > 0.45) & b.sample_flags(expit(2 * b.risk))),
    "mix that shifts evenly": (False, lambda b: b.sample_flags((0.25 + 0.6 * b.back) * expit(2 * b.risk))),
    "seasonal amount": (False, lambda b: (1.05 - np.cos(2 * np.pi * b.age)) * np.exp(0.7 * b.risk)),
    "age in whole years": (False, lambda b: b.age.astype(int)),
    "idle flag": (False, lambda b: b.sample_flags(1 - np.exp(-0.5 * b.age))),
}


def find_snapshot_columns(report) -> set[str]:
    alarms = [
        finding for finding in report.findings if finding.code == "snapshot" and finding.severity != "note"
    ]
    return {name for finding in alarms for name in finding.columns}


def score_single_snapshot(kinds, seeds) -> None:
    """Print the detection accuracy for `kinds` on a single snapshot, omitting `time` in half the runs."""
    right: Counter = Counter()
    for number, (kind, (matures, make)) in enumerate(kinds.items()):
        missed = []
        for seed, time in zip(seeds, cycle(["opened", None]), strict=False):
            book = LoanBook(100 * seed + number)
            detected = find_snapshot_columns(
                truefold.audit(book.table.assign(x=make(book)), "default", time=time)
            )
            missed += [f"{100 * seed + number} ({book.size} rows)"] * (
                detected != ({"x"} if matures else set())
            )
        right[matures] += len(seeds) - len(missed)
        print(
            f"{kind}: {'named' if matures else 'quiet'} in {len(seeds) - len(missed)} of {len(seeds)}",
            *missed,
        )
    for matures, words in ((True, "maturing columns named"), (False, "look-alikes left alone")):
        kind_count = sum(is_accumulating == matures for is_accumulating, _ in kinds.values())
        print(f"{words}: {right[matures]} of {len(seeds) * kind_count}")


def score_with_history(kinds, seed: int) -> None:
    """Print the detection accuracy for `kinds` given an earlier snapshot or recording timestamps."""
    right: Counter = Counter()
    makers = [
        [make for is_accumulating, make in kinds.values() if is_accumulating == matures]
        for matures in (True, False)
    ]
    for number, (mature, drift) in enumerate(zip(*makers, strict=True)):
        book = LoanBook(100 * seed + number)
        late = book.table.assign(x=mature(book), drifting=drift(book))
        book.age = book.age / 50
        early = late.assign(x=mature(book), region=late["region"].str.upper()).drop(columns="default")
        changed = (late["x"] != early["x"]) & (late["x"].notna() | early["x"].notna())
        early = early.sample(frac=0.9, random_state=seed).astype(str)
        stamps = late["opened"] + pd.to_timedelta(np.where(changed, 40, -3), "D")
        for form, report in {
            "earlier=": truefold.audit(late, "default", earlier=early, key="loan_id"),
            "test=": truefold.audit(late, "default", test=early),
            "recorded=": truefold.audit(late, "default", time="opened", recorded={"x": stamps}),
        }.items():
            right[form] += find_snapshot_columns(report) == {"x"}
    for form, hits in right.items():
        print(f"{form} names the changed column and no other: {hits} of {len(makers[0])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--untouched", action="store_true")
    parser.add_argument("--books", type=int, default=6, help="for each kind of column")
    options = parser.parse_args()
    kinds, first = (HELD_OUT, 1_000) if options.untouched else (TUNED, 0)
    score_single_snapshot(kinds, range(first, first + options.books))
    score_with_history(kinds, first)


if __name__ == "__main__":
    main()
