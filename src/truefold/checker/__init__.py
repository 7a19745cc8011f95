"""Static leakage analysis: an interpreter that turns source code into events, and rules over the events."""
