"""Comparing the rows that arrive with the rows that a version holds."""
