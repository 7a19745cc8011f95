"""Metrics, their confidence intervals, paired tests and baselines."""
