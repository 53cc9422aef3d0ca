"""Advice about a table before training: hints about its columns, and a config to start from."""
