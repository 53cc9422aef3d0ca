"""Checking a table against a Great Expectations suite that is kept with its feature set."""
