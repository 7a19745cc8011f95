"""Exceptions that end a replay without a corrected score."""


class ReplayUnsupportedError(Exception):
    """The score cannot be replayed. The message is a clause that follows "Not replayed: "."""


class ReplayTimeoutError(ReplayUnsupportedError):
    """The replay would exceed its time limit. The corrected code is valid, so it is still printed."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"it would take about {seconds:,.0f} s")
