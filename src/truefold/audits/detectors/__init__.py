"""Detectors that the checks share: near-duplicates, synthetic rows, groups, time columns and words."""
