"""Applying a stored version to rows, for the commands, ``Embedder`` and the MLflow models."""
