"""One module per estimator family. Each defines `FAST_PATHS` and must be cheap to import."""
