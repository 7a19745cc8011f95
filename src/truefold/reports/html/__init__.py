"""Render a result as a self-contained HTML report."""
