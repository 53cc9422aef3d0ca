"""Checking a table against its feature set's Great Expectations suite, and measuring drift."""
