"""Matching a log's keys to the table's, though exports spell them differently."""

import re
from collections.abc import Collection
from typing import Literal

import polars as pl

from latentab.base.errors import InputError
from latentab.data.kinds import as_text
from latentab.data.spelling import normalised, respelled

Fold = Literal["space", "decimals", "zeros", "case"]
"""A difference that does not count: a no-break space, ``7.0`` for ``7``, ``007`` for ``7``, or
``a`` for ``A``."""
FOLDS: tuple[Fold, ...] = ("space", "decimals", "zeros", "case")

_FEW, _WORD = 100, re.compile("[A-Za-z][!-~]*")  # of which only the case can be folded
# From here on, a float no longer holds every whole number.
_EXACT: dict[pl.DataType, float] = {pl.Float32(): 2.0**24, pl.Float64(): 2.0**53}


def folds_for(keys: pl.Series) -> list[Fold]:
    """Return the differences that the table's own keys do not rely on to tell entities apart."""
    keys = folded(normalised(keys.unique()), ["space"]).drop_nulls().unique()
    folds: list[Fold] = ["space"]
    if not keys.str.contains(r"^\d+\.\d*[1-9]").any():  # codes such as 250.0 beside 250.1
        keys, folds = folded(keys, ["decimals"]).unique(), [*folds, "decimals"]
    for fold in FOLDS[2:]:
        if (own := folded(keys, [fold])).is_unique().all():
            keys, folds = own, [*folds, fold]
    return folds


def folded(keys: pl.Series, folds: Collection[Fold]) -> pl.Series:
    """Return one spelling for all that differ only in ``folds``. The keys are text."""
    if not folds or keys.cast(pl.UInt64, strict=False).cast(pl.String).equals(keys):
        return keys
    # A served model folds one key at a time, and polars takes a millisecond to start the patterns.
    if len(keys) <= _FEW and all(key is None or _WORD.fullmatch(key) for key in keys):
        return keys.str.to_lowercase() if "case" in folds else keys
    key = pl.first()
    if "space" in folds:
        key = key.str.normalize("NFKC").str.replace_all(r"[\p{Cf}\x00]", "")
        key = key.str.replace_all(r"\s+", " ").str.strip_chars()
    keys, key = keys.to_frame().select(key).to_series(), pl.first()
    if "decimals" in folds:
        powers = keys.filter(keys.str.contains(r"^\d(\.\d+)?[eE]\+\d\d$")).unique()  # R's 1e+05
        key = key.replace(powers, as_text(powers.cast(pl.Float64, strict=False)))
        key = key.str.replace(r"^(-?\d+)[.,]0{1,2}$|^(-?\d+)\.0{4,}$", "${1}${2}")
    if "zeros" in folds:
        key = key.str.replace(r"^0+(\d+)$", "${1}")
    return keys.to_frame().select(key.str.to_lowercase() if "case" in folds else key).to_series()


def respelled_key(values: pl.Series, known: pl.Series) -> pl.Series:
    """As ``respelled``. A key that is still unknown takes the only known spelling that fits."""
    text = respelled(values, known)
    if (strange := text.filter(~text.is_in(known.implode())).unique()).is_empty():
        return text
    folds = [fold for fold in folds_for(known) if fold in FOLDS[:2]]
    options = pl.DataFrame({"known": known, "meaning": folded(known, folds)}).unique()
    found = pl.DataFrame({"text": strange, "meaning": folded(strange, folds)}).join(
        options.unique("meaning", keep="none"), on="meaning"
    )
    return text.replace(found["text"], found["known"])


def other_spellings(keys: pl.Series, folds: Collection[Fold]) -> list[pl.Series]:
    """Return the ways in which the table may spell these keys, where it cannot be looked up."""
    found = [keys, *(folded(keys, {*folds} & {*FOLDS[:n]}) for n in (2, 3, 4))]
    found += [found[-1].str.to_uppercase()] * ("case" in folds)
    return [own for i, own in enumerate(found) if not any(map(own.equals, found[:i]))]


def look_alikes(strays: pl.Series, keys: pl.Series) -> pl.Series:
    """Return those of the ``strays``, which match none of the ``keys``, that seem meant to."""

    def bare(text: pl.Series) -> pl.Series:
        return folded(folded(text, FOLDS).str.replace_all(r"^(-\d)$|[\W_]", "${1}"), FOLDS)

    is_rounded = strays.str.contains(r"^\d([.,]\d+)?[eE]\+\d+$|^\d{1,6}0{6,}$")
    return strays.filter(bare(strays).is_in(bare(keys).implode()) | is_rounded)


def check_whole(keys: pl.Series) -> None:
    """Refuse keys that have lost their last digits, as when pandas reads ids beside blanks."""
    if keys.dtype in _EXACT and len(
        lost := keys.filter(keys.abs() > _EXACT[keys.dtype]).drop_nans()
    ):
        raise InputError(
            f"the key {keys.name!r} has type {keys.dtype}, which has rounded {len(lost):,} values, "
            f"such as {lost[0]:.0f}. Export it as text or as integers."
        )
