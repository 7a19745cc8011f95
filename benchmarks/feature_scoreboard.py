"""Measure the accuracy and speed of `check_features` on randomly composed feature functions.

Each feature applies causal operations, at most one leaky operation, and leak-preserving operations to a
source column. A leaky operation can be a no-op, as when ties make a quantile equal the maximum. An unreported
feature is therefore a false negative only if truncating the table at some timestamp changes its values.
`--held-out` selects a second set of operations.
"""

import argparse
import time
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import polars as pl

import truefold

LOOK_AHEAD, TARGET_IN_FEATURES = "look-ahead", "target-in-features"


def apply_by_shop(step):
    """Return an operation that applies `step` to each shop's time-ordered rows."""
    return lambda s, d, k: s.groupby(d["shop"]).transform(lambda values: step(values, k))


def join_as_of(s, d, k, direction):
    right = pd.DataFrame({"step": d["step"], "shop": d["shop"], "value": s})[d["step"] % (k + 1) == 0]
    joined = pd.merge_asof(d[["step", "shop"]], right, on="step", by="shop", direction=direction)
    return joined["value"].set_axis(s.index)


def compute_leave_one_out_mean(s, d, k):
    groups = s.groupby(d["kind"])
    return (groups.transform("sum") - s) / (groups.transform("count") - 1)


PAST = {
    "lag": apply_by_shop(lambda s, k: s.shift(k)),
    "trailing mean": apply_by_shop(lambda s, k: s.rolling(k + 1, min_periods=1).mean()),
    "trailing spread": lambda s, d, k: s.groupby(d["shop"]).rolling(k + 2).std().droplevel(0),
    "expanding mean": apply_by_shop(lambda s, k: s.expanding().mean()),
    "ewm": apply_by_shop(lambda s, k: s.ewm(span=k + 1).mean()),
    "difference": apply_by_shop(lambda s, k: s.diff(k)),
    "gap filled forward": lambda s, d, k: s.where(d["gappy"].notna()).groupby(d["shop"]).ffill(),
    "as-of join": lambda s, d, k: join_as_of(s, d, k, "backward"),
    "mean at the time": lambda s, d, k: s.groupby(d["step"]).transform("mean"),
    "fixed clip": lambda s, d, k: s.clip(-1000, 1000),
}
LEAKS = {
    "negative shift": apply_by_shop(lambda s, k: s.shift(-k)),
    "centred window": apply_by_shop(lambda s, k: s.rolling(2 * k + 1, center=True, min_periods=1).mean()),
    "whole-column rank": lambda s, d, k: s.rank(pct=True),
    "standardised": lambda s, d, k: (s - s.mean()) / s.std(),
    "group mean": lambda s, d, k: s.groupby(d["kind"]).transform("mean"),
    "leave-one-out mean": compute_leave_one_out_mean,
    "forward as-of join": lambda s, d, k: join_as_of(s, d, k, "forward"),
    "one gap filled backward": lambda s, d, k: s.where(d["gappy"].notna()).groupby(d["shop"]).bfill(),
    "mean of a rare group": lambda s, d, k: s.mask(d["kind"] == "rare", s[d["kind"] == "rare"].mean()),
    "last row of a group": lambda s, d, k: s + ~d["shop"].duplicated(keep="last"),
    "clip at a quantile": lambda s, d, k: s.clip(*s.quantile([0.001, 0.999])),
    "a billionth of the next row": apply_by_shop(lambda s, k: s + 1e-9 * s.shift(-1).fillna(s)),
}
OTHER_PAST = {
    "expanding rank": apply_by_shop(lambda s, k: s.expanding().rank(pct=True)),
    "trailing median": apply_by_shop(lambda s, k: s.rolling(k + 2, min_periods=1).median()),
    "trailing skew": apply_by_shop(lambda s, k: s.rolling(k + 9).skew()),
    "running sum": lambda s, d, k: s.groupby(d["shop"]).cumsum(),
    "since the first": apply_by_shop(lambda s, k: s - s.iloc[0]),
    "rank at the time": lambda s, d, k: s + s.groupby(d["step"]).rank(),
    "month so far": lambda s, d, k: s.groupby([d["shop"], d["step"] // 30]).cummax(),
    "single precision": lambda s, d, k: s.astype("float32").astype(float),
}
OTHER_LEAKS = {
    "one gap interpolated": lambda s, d, k: (
        s.where(d["gappy"].notna()).groupby(d["shop"]).transform(lambda values: values.interpolate())
    ),
    "one gap given the mean": lambda s, d, k: s.where(d["gappy"].notna(), s.mean()),
    "min-max scaled": lambda s, d, k: (s - s.min()) / (s.max() - s.min()),
    "quantile bins": lambda s, d, k: pd.qcut(s, 10, labels=False, duplicates="drop") + 0.5,
    "month's total": lambda s, d, k: s.groupby([d["shop"], d["step"] // 30]).transform("sum"),
    "sum of what is left": apply_by_shop(lambda s, k: s[::-1].cumsum()[::-1]),
    "next value on one day": lambda s, d, k: s.mask(d["promotion"] == 1, s.groupby(d["shop"]).shift(-1)),
    "size of the group": lambda s, d, k: s + s.groupby(d["kind"]).transform("size"),
    "top five flagged": lambda s, d, k: s + (s >= s.nlargest(5).min()),
}
# Leak-preserving operations: each output depends on the input value of the same row.
KEEPING = [PAST["trailing mean"], PAST["ewm"], lambda s, d, k: k * s + d["price"]]
FROM_TARGET = {
    "ratio to the target": lambda s, d, k: s / d["price"],
    "unshifted window": PAST["trailing mean"],
    "unshifted expanding mean": PAST["expanding mean"],
    "target fills one gap": lambda s, d, k: d["gappy"].fillna(s),
    "flag of a top target": lambda s, d, k: (s > 125).astype(float),
}


def make_shop_table(rng, rows):
    """Return panel data of shops with one missing value, one promotion, one outlier and a two-row group."""
    shop_count = int(rng.choice([1, 1, 2, 5]))
    step, shop = np.divmod(np.arange(rows), shop_count)
    price = rng.normal(50, 5, rows)
    table = pd.DataFrame(
        {"step": step, "shop": [f"s{index}" for index in range(shop_count)] * (rows // shop_count)}
    )
    table = table.assign(price=price, visits=rng.normal(size=rows), gappy=price + 1, promotion=0)
    table = table.assign(kind=rng.choice(list("abc"), rows), sales=rng.normal(100, 4, rows))
    gap, rare, promotion, top = rng.choice(np.arange(rows // 4, rows - 5 * shop_count), 4, replace=False)
    table.loc[gap, "gappy"], table.loc[promotion, "promotion"], table.loc[top, "sales"] = np.nan, 1, 130
    table.loc[[rare, rare + shop_count * rng.integers(1, 4)], "kind"] = "rare"
    dates = pd.Timestamp("2020") + pd.to_timedelta(step, "h")
    table["when"] = [dates, step * 10, dates.astype(str)][rng.integers(3 if rows < 50_000 else 2)]
    order = [np.arange(rows), np.lexsort((step, shop)), rng.permutation(rows)][rng.integers(3)]
    return table.iloc[order].reset_index(drop=True) if rng.random() < 0.7 else table.iloc[order]


def sample_column_spec(rng, past, leaks):
    """Return a random (source column, operations, leak name or None, expected finding code or None)."""

    def choose(options):
        return list(options)[rng.integers(len(options))]

    source, name, code = choose(["price", "visits", "sales"]), None, None
    steps = [PAST["lag"]] if source == "sales" else []
    draw = rng.random()
    if draw < 0.5:
        steps += [past[choose(past)] for _ in range(rng.integers(1, 4))]
    elif draw < 0.9:
        name, code, source = choose(leaks), LOOK_AHEAD, choose(["price", "visits"])
        steps = [past[choose(past)] for _ in range(rng.integers(3))] + [leaks[name]]
    else:
        name, code, source = choose(FROM_TARGET), TARGET_IN_FEATURES, "sales"
        steps = [FROM_TARGET[name]]
    steps += [choose(KEEPING) for _ in range(rng.integers(2))]
    return source, [(step, int(rng.integers(1, 6))) for step in steps], name, code


ENDINGS = {
    "sorted": lambda d, new, given: d.join(new),
    "as given": lambda d, new, given: given.join(new),
    "new columns": lambda d, new, given: new,
    "renumbered": lambda d, new, given: d.join(new).sort_values(["shop", "step"]).reset_index(drop=True),
    "bare": lambda d, new, given: new.loc[d.sort_values(["shop", "step"]).index].reset_index(drop=True),
    "rows dropped": lambda d, new, given: d.join(new)[d["step"] >= 1].reset_index(drop=True),
    "merged": lambda d, new, given: given.merge(d[["when", "shop"]].join(new), on=["when", "shop"]),
    "dummies": lambda d, new, given: pd.get_dummies(d.join(new), columns=["kind"]),
    "polars": lambda d, new, given: pl.from_pandas(d.join(new)),
}


def build_column(d, source, steps):
    values = d[source]
    for step, k in steps:
        values = step(values, d, k).reindex(d.index)
    return values


def is_changed_by_truncation(table, source, steps):
    d = table.sort_values(["step", "shop"])
    whole = build_column(d, source, steps).to_numpy(float)
    for size in np.flatnonzero(np.diff(d["step"]))[::-1] + 1:
        if not np.allclose(build_column(d[:size], source, steps), whole[:size], 1e-12, 1e-12, equal_nan=True):
            return True
    return False


def make_case(seed, rows, held_out=False, columns=6):
    rng = np.random.default_rng(seed)
    table = make_shop_table(rng, rows)
    operations = (OTHER_PAST, OTHER_LEAKS) if held_out else (PAST, LEAKS)
    column_specs = {f"f{number}": sample_column_spec(rng, *operations) for number in range(columns)}
    ending = list(ENDINGS)[rng.integers(len(ENDINGS))]

    def build_features(input_table):
        input_table = input_table.to_pandas() if ending == "polars" else input_table
        d = input_table.sort_values("when")
        new = {column: build_column(d, source, steps) for column, (source, steps, *_) in column_specs.items()}
        return ENDINGS[ending](d, pd.DataFrame(new), input_table)

    truth = {
        column: (name, code, partial(is_changed_by_truncation, table, source, steps))
        for column, (source, steps, name, code) in column_specs.items()
        if name
    }
    return build_features, pl.from_pandas(table) if ending == "polars" else table, truth


def run_scoreboard(seeds, held_out):
    planted, named, runs, clean, false_positives = Counter(), Counter(), [], 0, 0
    for seed in seeds:
        function, table, truth = make_case(seed, [200, 1000, 5000][seed % 3], held_out)
        result = truefold.check_features(function, table, time="when", target="sales")
        detected = {(finding.columns[0], finding.code) for finding in result.findings}
        for column, (name, code, moves) in truth.items():
            if code == LOOK_AHEAD and (column, code) not in detected and not moves():
                print(f"seed {seed}: no cut moves {column} ({name}), so it is not counted")
                continue
            planted[name] += 1
            named[name] += (column, code) in detected
            if (column, code) not in detected:
                print(f"seed {seed}: missed {column} ({name})")
        wrong = {column for column, _ in detected if column not in truth} | set(result.unchecked)
        if wrong:
            print(f"seed {seed}: blamed {sorted(wrong)}")
        clean, false_positives, runs = (
            clean + 6 - len(truth),
            false_positives + len(wrong),
            [*runs, result.runs],
        )
    for name in sorted(planted):
        print(f"{name:30} {named[name]:4} of {planted[name]}")
    print(f"Leaky columns named: {named.total()} of {planted.total()}.")
    print(f"Clean columns named: {false_positives} of {clean}.")
    print(f"Runs: median {np.median(runs):.0f}, most {max(runs)}.")


def benchmark_speed():
    def build_features(d):
        start = time.process_time()
        by_shop = d.groupby("shop")
        built = d.assign(lag=by_shop["sales"].shift(), lead=by_shop["price"].shift(-2))
        built = built.assign(filled=by_shop["gappy"].bfill(), total=by_shop["visits"].cumsum())
        inside.append(time.process_time() - start)
        return built

    for rows in (1000, 10_000, 100_000, 1_000_000):
        inside, table = (
            [],
            make_shop_table(np.random.default_rng(0), rows).sort_values("step", ignore_index=True),
        )
        check, start = truefold.check_features, time.process_time()
        result = check(build_features, table, time="step", target="sales")
        seconds = time.process_time() - start
        print(
            f"{rows:>9,} rows: {result.runs} runs, {seconds:.2f} CPU s, {sum(inside):.2f} in the function;",
            end=" ",
        )
        print("named", [finding.columns[0] for finding in result.findings])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=(5000, 5200), metavar=("FIRST", "STOP"))
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    benchmark_speed() if options.speed else run_scoreboard(range(*options.seeds), options.held_out)
