"""The metrics that truefold computes itself. Each module lists its metrics in `METRICS`."""
