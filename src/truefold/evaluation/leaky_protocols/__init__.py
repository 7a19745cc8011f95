"""Leaky evaluation protocols, one per module. Each rewrites the plan, so the engine has no leaky mode.

A module has an `ORDER`, which sorts the rows of a contrast, and a function `iter_protocols(reference)`,
which yields a `LeakyProtocol` for each way in which the leak applies to the `ReferenceEvaluation`.
"""
