"""Handlers that model library functions and methods. Each module registers the names that it supports."""
