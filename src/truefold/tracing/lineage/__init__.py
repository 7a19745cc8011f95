"""Recognize the tables that a traced program derives from earlier ones."""
