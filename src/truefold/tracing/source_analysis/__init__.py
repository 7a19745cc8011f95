"""Analyze the source of a traced program for work that no patched call performs."""
