"""The checks, one per module. A module is named after its finding code; `explain` prints its docstring.

A check that runs on a table defines:

- `check(context)`, which yields `LeakCandidate`, `Finding` or `SkippedCheck` objects;
- `PASSED_MESSAGE`, which is reported if there is no finding;
- `ORDER`, its position in the sequence. Each check sees the table with the fixes of earlier checks applied.
"""
