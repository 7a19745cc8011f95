"""The exception for invalid input."""


class InputError(ValueError):
    """Invalid input. The message is one line that names the column, row or argument."""
