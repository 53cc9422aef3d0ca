"""How a column is to be read, and why. ``run`` and ``inspect`` both ask here."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.kinds import as_number, as_text, kind_of, parse_iso
from latentab.derived import category_names
from latentab.derived.missing import cleaned_name

Role = Literal["number", "datetime", "category", "text"]

# The share of distinct values falls as a table grows, so it is judged on a sample of one size.
SAMPLE_ROWS = 20_000
_MIN_DISTINCT_TEXTS, _MIN_DISTINCT_SHARE = 30, 0.5
# Chinese, Japanese and Thai put no spaces between words: four of their letters count as one.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = rf"[{_UNSPACED}]{{1,4}}|[^\s{_UNSPACED}]*[\p{{L}}--{_UNSPACED}][^\s{_UNSPACED}]*"
_ALL_NULL = "it is null in every training row"


@dataclass(frozen=True)
class Treatment:
    role: Role | None
    """None for a column that cannot be a feature."""
    why: str


def treatments(train: pl.DataFrame, names: list[str], config: RunConfig) -> dict[str, Treatment]:
    categories = category_names(config)
    texts = {*config.text.columns, *map(cleaned_name, config.text.columns)}
    return {
        name: _treatment(train.get_column(name), name in categories, name in texts, config)
        for name in names
    }


def sample_of(values: pl.Series, n_rows: int, seed: int = 0) -> pl.Series:
    """At most this many of the values that are not null, the same ones at every call."""
    present = values.drop_nulls()
    if len(present) <= n_rows:
        return present
    return present.gather(np.random.default_rng(seed).choice(len(present), n_rows, replace=False))


def numbers_of(values: pl.Series) -> np.ndarray:
    """Float64, with NaN for a missing value. The short cut tells on thousands of columns."""
    plain = values.dtype.is_integer() or values.dtype.is_float()
    return (values.cast(pl.Float64) if plain else as_number(values)).to_numpy()


def typical_words(text: pl.Series) -> float:
    """The median number of words in a value. A word has a letter, so ``020 7946 0018`` has none."""
    counts = sample_of(text, 1000).str.head(1000).str.count_matches(_WORD)
    return float(np.median(counts.to_numpy()))


def _treatment(values: pl.Series, is_category: bool, is_text: bool, config: RunConfig) -> Treatment:
    kind = kind_of(values.dtype)
    if kind == "other":
        return Treatment(None, f"its type is {values.dtype.base_type()}")
    if kind == "text" or is_category or is_text:
        text = as_text(values).drop_nulls()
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


def _judge(text: pl.Series, config: RunConfig) -> Treatment:
    """Whether strings are dates, free text or a category."""
    # The first few values settle it for most columns, without a pass over all.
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
