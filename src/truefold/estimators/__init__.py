"""Inspection of estimator structure, and special cases for third-party libraries."""
