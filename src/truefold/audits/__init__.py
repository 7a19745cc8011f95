"""Detect leakage in data, and measure the score without it."""
