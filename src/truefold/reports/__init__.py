"""Render the output of `to_dict()` as terminal text, HTML and figures. Reports compute no scores."""
