"""Immutable, versioned Parquet feature sets. docs/store.md gives the format."""

from latentab.feature_store.reading import FeatureStore

__all__ = ["FeatureStore"]
