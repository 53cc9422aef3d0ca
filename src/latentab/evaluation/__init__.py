"""Comparing models with and without the learned columns, and the verdict."""
