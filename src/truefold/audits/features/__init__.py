"""Detect leakage in a feature function, by running it on truncated and perturbed copies of a table."""
