"""Predefined pipelines, built from standard scikit-learn estimators."""
