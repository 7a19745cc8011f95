"""The public splitters. Saved models refer to these modules by name."""
