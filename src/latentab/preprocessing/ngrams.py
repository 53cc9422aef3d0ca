"""Encoding text as the TF-IDF of its character n-grams, reduced by a truncated SVD.

This is the method of skrub's ``StringEncoder``, and it gives the same numbers. It is fitted with
scikit-learn directly, because skrub has no public way to get the fitted arrays, and those arrays
are what is stored in place of a pickle.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.config.sections import TextSettings

# Saved vocabularies were made with these options, so they must never change.
_NGRAMS: dict[str, Any] = {"analyzer": "char_wb", "ngram_range": (3, 4)}
_SMALLEST_SPREAD = 10 * np.finfo(np.float32).eps


@dataclass(frozen=True, eq=False)
class Ngrams:
    """A fitted n-gram encoder."""

    terms: list[str]
    """The vocabulary of n-grams."""
    idf: np.ndarray
    """The inverse document frequency of each term."""
    projection: np.ndarray
    """The scaled SVD components, of shape ``[terms, size]``."""

    @classmethod
    def fit(cls, texts: pl.Series, settings: TextSettings, seed: int) -> Self:
        """Fit on ``texts``, which must be two or more distinct strings that are not blank."""
        from sklearn.decomposition import TruncatedSVD
        from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

        counter = CountVectorizer(**_NGRAMS, max_features=settings.max_terms).fit(texts.to_list())
        terms = counter.get_feature_names_out().tolist()
        if len(terms) == 1:  # nothing to reduce
            return cls(terms, np.ones(1, np.float32), np.ones((1, 1), np.float32))
        size = min(settings.dimensions, len(texts) - 1, len(terms) - 1)
        tfidf = TfidfVectorizer(**_NGRAMS, vocabulary=terms)
        svd = TruncatedSVD(size, random_state=seed)
        reduced = svd.fit_transform(tfidf.fit_transform(texts.to_list()).astype(np.float32))
        # Scale the output so that the variances of its columns add up to 1, unless it is constant.
        spread = np.sqrt(reduced.var(axis=0).sum())
        projection = svd.components_.T / (spread if spread >= _SMALLEST_SPREAD else 1)
        return cls(terms, tfidf.idf_.astype(np.float32), projection.astype(np.float32))

    def encode(self, texts: pl.Series) -> np.ndarray:
        """Return an array of shape ``[texts, size]``. A text with no known n-gram gets zeros."""
        from scipy.sparse import csr_array

        # An n-gram never spans two words, so it is enough to split each distinct word once.
        words = texts.str.extract_all(r"\S+")
        flat = words.explode().drop_nulls()
        if flat.is_empty():
            return np.zeros((len(texts), self.projection.shape[1]))
        distinct = flat.unique()
        positions = flat.cast(pl.Enum(distinct)).to_physical().to_numpy()
        starts = np.append(0, np.cumsum(words.list.len().to_numpy(), dtype=np.int64))
        uses = csr_array((np.ones(len(flat)), positions, starts), (len(texts), len(distinct)))
        weights = uses @ csr_array(self._counter.transform(distinct.to_list()))
        # Sorting fixes the order of each row's sum, so its result does not depend on the batch.
        weights.sort_indices()
        weights.data *= self.idf[weights.indices]
        lengths = np.sqrt(weights.power(2).sum(axis=1))
        return (weights @ self.projection) / np.where(lengths > 0, lengths, 1)[:, None]

    @cached_property
    def _counter(self) -> Any:
        from sklearn.feature_extraction.text import CountVectorizer

        return CountVectorizer(**_NGRAMS, vocabulary=self.terms)
