"""Run tasks in threads, in local worker processes or on a Dask cluster."""
