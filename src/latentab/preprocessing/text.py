"""Encoding a free-text column as a few numbers, with n-grams or with a sentence model."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError
from latentab.config.sections import TextSettings
from latentab.data.kinds import as_text
from latentab.preprocessing.ngrams import Ngrams
from latentab.preprocessing.sentences import Sentences
from latentab.preprocessing.treatment import sample_of

# Saved encoders refer to these names, so a name must never be given to a different class.
_KINDS: dict[str, type[Ngrams] | type[Sentences]] = {"ngrams": Ngrams, "sentences": Sentences}
_TEXTS_PER_BATCH = 5_000


@dataclass(frozen=True)
class TextEncoder:
    """A fitted text encoder of either kind, with the handling of missing and long texts."""

    fitted: Ngrams | Sentences
    max_characters: int

    @classmethod
    def fit(cls, values: pl.Series, settings: TextSettings, seed: int) -> Self | None:
        """Fit on a sample of the values. Return None if it has fewer than two distinct texts."""
        texts = cleaned(values, settings.max_characters)
        sample = sample_of(texts, settings.sample_rows, seed).unique().sort()
        if len(sample) < 2:
            return None
        kind = Sentences if settings.model else Ngrams
        return cls(kind.fit(sample, settings, seed), settings.max_characters)

    @property
    def size(self) -> int:
        return self.fitted.projection.shape[1]

    def transform(self, values: pl.Series) -> np.ndarray:
        """Return a float32 array of shape ``[rows, size]``, with NaN for missing or blank text."""
        texts = cleaned(values, self.max_characters)
        distinct = texts.drop_nulls().unique().sort()
        vectors = np.full((len(distinct) + 1, self.size), np.nan, np.float32)
        for start in range(0, len(distinct), _TEXTS_PER_BATCH):
            batch = distinct.slice(start, _TEXTS_PER_BATCH)
            try:
                vectors[1 + start : 1 + start + len(batch)] = self.fitted.encode(batch)
            except InputError as error:
                raise InputError(f"column {values.name!r}: {error}") from error
        return vectors[texts.rank("dense").fill_null(0).to_numpy()]

    def arrays(self) -> dict[str, np.ndarray]:
        return {k: np.ascontiguousarray(v) for k, v in self._state() if isinstance(v, np.ndarray)}

    def to_json(self) -> dict[str, Any]:
        """Return the fitted state apart from its arrays, which ``arrays`` returns."""
        kind = next(name for name, kind in _KINDS.items() if isinstance(self.fitted, kind))
        state = {key: value for key, value in self._state() if not isinstance(value, np.ndarray)}
        return {"kind": kind, "max_characters": self.max_characters, "state": state}

    @classmethod
    def from_json(cls, stored: dict[str, Any], arrays: Mapping[str, Any]) -> Self:
        return cls(_KINDS[stored["kind"]](**stored["state"], **arrays), stored["max_characters"])

    def _state(self) -> list[tuple[str, Any]]:
        return [(field.name, getattr(self.fitted, field.name)) for field in fields(self.fitted)]


def cleaned(values: pl.Series, max_characters: int) -> pl.Series:
    """Strip the text and truncate it to ``max_characters``. Blank text becomes null."""
    return as_text(values).str.strip_chars().str.head(max_characters).replace("", None)
