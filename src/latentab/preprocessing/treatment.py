"""Deciding whether each column is a number, a date, a category or free text.

``latentab run`` and ``latentab inspect`` both use this module, so they apply the same rules.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from latentab.config import Learning
from latentab.data.kinds import kind_of, parse_iso
from latentab.data.magnitudes import rescaled
from latentab.data.spelling import normalised
from latentab.derived import category_names
from latentab.derived.missing import cleaned_name

Role = Literal["number", "datetime", "category", "text"]

# The fraction of values that are distinct falls as a table grows, so it is measured on a sample of
# a fixed size.
SAMPLE_ROWS = 20_000
_MIN_DISTINCT_TEXTS, _MIN_DISTINCT_SHARE = 30, 0.5
# Chinese, Japanese and Thai have no spaces between words, so every four characters count as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = rf"[{_UNSPACED}]{{1,4}}|[^\s{_UNSPACED}]*[\p{{L}}--{_UNSPACED}][^\s{_UNSPACED}]*"
_ALL_NULL = "it is null in every training row"


@dataclass(frozen=True)
class Treatment:
    """How a column will be used, and the reason to show the user."""

    role: Role | None
    """None if the column cannot be used as a feature."""
    why: str


def treatments(train: pl.DataFrame, names: list[str], config: Learning) -> dict[str, Treatment]:
    """Decide the treatment of each named column from its values in the training rows."""
    categories = category_names(config)
    texts = {*config.text.columns, *map(cleaned_name, config.text.columns)}
    return {
        name: _treatment(train.get_column(name), name in categories, name in texts, config)
        for name in names
    }


def sample_of(values: pl.Series, n_rows: int, seed: int = 0) -> pl.Series:
    """Return a reproducible random sample of at most ``n_rows`` non-null values."""
    present = values.drop_nulls()
    if len(present) <= n_rows:
        return present
    return present.gather(np.random.default_rng(seed).choice(len(present), n_rows, replace=False))


def numbers_of(values: pl.Series) -> np.ndarray:
    """Return the values as a float64 array, with NaN for missing values."""
    return rescaled(values, 0, 1)


def typical_words(text: pl.Series) -> float:
    """Return the median number of words in a value.

    A word must contain a letter, so a telephone number such as ``020 7946 0018`` has none.
    """
    counts = sample_of(text, 1000).str.head(1000).str.count_matches(_WORD)
    return float(np.median(counts.to_numpy()))


def _treatment(values: pl.Series, is_category: bool, is_text: bool, config: Learning) -> Treatment:
    kind = kind_of(values.dtype)
    if kind == "other":
        return Treatment(None, f"its type is {values.dtype.base_type()}")
    if kind == "text" or is_category or is_text:
        text = normalised(values).drop_nulls()
        if text.is_empty():
            return Treatment(None, _ALL_NULL)
        if is_category:
            return Treatment("category", "declared categorical")
        return Treatment("text", "listed in text.columns") if is_text else _judge(text, config)
    if kind == "datetime":
        return Treatment("datetime", "dates") if values.count() else Treatment(None, _ALL_NULL)
    if not np.isfinite(numbers_of(values)).any():
        return Treatment(None, _ALL_NULL)
    return Treatment("number", "true or false, as 1 or 0" if kind == "boolean" else "numbers")


def _judge(text: pl.Series, config: Learning) -> Treatment:
    """Decide whether a column of strings contains dates, free text or categories."""
    # The first ten values show that most columns are not dates, which saves parsing the rest.
    if not (parse_iso(text.head(10)).has_nulls() or parse_iso(text.unique()).has_nulls()):
        return Treatment("datetime", "text in which every value is a year-first date")
    sample = sample_of(text, SAMPLE_ROWS)
    n_distinct = sample.n_unique()
    if n_distinct < max(_MIN_DISTINCT_TEXTS, _MIN_DISTINCT_SHARE * len(sample)):
        return Treatment("category", "text whose values repeat")
    if (n_words := typical_words(sample)) < 2:
        return Treatment("category", "text of single words or codes")
    if not config.text.detect:
        return Treatment("category", "text.detect is off")
    share = n_distinct / len(sample)
    return Treatment("text", f"{share:.0%} of values are distinct, of about {n_words:.0f} words")
