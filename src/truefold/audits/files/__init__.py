"""Audit datasets of files. pandas and scikit-learn load lazily, as that costs more than a small audit."""
