"""``Embedder``, the scikit-learn transformer."""

from latentab.embedder.estimator import Embedder

__all__ = ["Embedder"]
