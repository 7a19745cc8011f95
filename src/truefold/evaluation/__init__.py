"""`evaluate`, `compare` and `contrast`: from the arguments to a plan, and from the plan to a result."""
