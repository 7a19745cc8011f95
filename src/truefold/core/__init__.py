"""Frozen types, errors, validation and hashing. Nothing here imports scikit-learn or reads files."""
