"""Fit and score models. No other package fits models for an evaluation or starts workers."""
