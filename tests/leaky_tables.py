"""Seeded tables of customers, and functions that add leaks to them."""

import numpy as np
import pandas as pd


def make_clean_table(size=600, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(size, 4)).round(4), columns=["age", "spend", "calls", "tenure"])
    table["plan"] = rng.choice(["basic", "plus", "pro"], size)
    risk = table["age"] + 0.5 * table["spend"] + rng.normal(scale=1.3, size=size)
    return table.assign(churned=np.where(risk > 0.3, "yes", "no"))


def add_target_leak(table, name="refund"):
    """Insert a recoding of the target as the second column."""
    table = table.copy()
    table.insert(1, name, np.where(table["churned"] == "yes", 20.0, 5.0))
    return table


def add_sorted_id(table):
    table = table.sort_values("churned", ignore_index=True)
    return table.assign(ticket=np.arange(len(table)) + 1000)


def add_duplicates(table, seed=0):
    return pd.concat([table, table.sample(len(table), replace=True, random_state=seed)], ignore_index=True)


def make_grouped_table(customers=100, visit_count=6, seed=0):
    """Return `visit_count` similar rows per customer. The customer id is the second part of `visit`."""
    rng = np.random.default_rng(seed)
    table = (
        make_clean_table(customers, seed)
        .iloc[np.repeat(np.arange(customers), visit_count)]
        .reset_index(drop=True)
    )
    table[["age", "spend", "calls", "tenure"]] += rng.normal(scale=0.25, size=(len(table), 4)).round(4)
    table["visit"] = [f"R{row % 3}_S{row // visit_count:03}_{row % visit_count}" for row in range(len(table))]
    return table.sample(frac=1, random_state=seed, ignore_index=True)


def make_drifting_table(size=600, seed=0):
    """Return daily sales that follow a random walk."""
    rng = np.random.default_rng(seed)
    price, random_walk = rng.normal(size=size).round(3), rng.normal(size=(2, size)).cumsum(axis=1)
    day = pd.date_range("2020-01-01", periods=size).strftime("%Y-%m-%d")
    return pd.DataFrame(
        {"day": day, "price": price, "stock": random_walk[0].round(2), "sales": random_walk[1] + price}
    )


def get_severities(result):
    """Map the code of each error and warning to its severity."""
    return {finding.code: finding.severity for finding in result.findings[::-1] if finding.severity != "note"}
