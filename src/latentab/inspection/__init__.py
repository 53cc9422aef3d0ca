"""Advice on a table before any training: hints on its columns, and a config to start from."""
