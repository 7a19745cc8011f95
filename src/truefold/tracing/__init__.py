"""Run-time leakage analysis: trace a program and record which rows reach each fit and each score."""
