"""Splitters, nested cross-validation folds, and their validation."""
