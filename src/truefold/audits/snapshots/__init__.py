"""Detect values that were recorded after the prediction time, for the `snapshot` check."""
