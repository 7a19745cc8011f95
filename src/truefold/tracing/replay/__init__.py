"""Recompute a leaky score with every fitted step inside the split, and generate the corrected code."""
