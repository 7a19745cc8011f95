"""Leakage rules, one module for each finding code. `truefold explain` prints the module's docstring.

Each module defines `find_leaks(trace)`, which yields a `Leak` for each score that the leakage affects.
"""
