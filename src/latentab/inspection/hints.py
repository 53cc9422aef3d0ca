"""Finding columns that may need different settings, such as ids and leaks of the target.

The results, called hints, are only advice. They never change how a column is treated.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from latentab.config import Learning, Roles
from latentab.config.fields import join_commas
from latentab.data.kinds import as_clock, as_text, kind_of
from latentab.data.rows import Rows
from latentab.data.split import sample_mask
from latentab.inspection.strength import Labels, bins_of, levels_of
from latentab.preprocessing.treatment import SAMPLE_ROWS, Treatment, numbers_of, typical_words

Kind = Literal["leak", "id", "group", "code", "text", "phrases", "spelled_numbers"]
# Hints are shown in this order. Each phrase follows a column's name to make a sentence.
HEADLINES: dict[Kind, str] = {
    "leak": "may give the target away",
    "id": "may be an id",
    "group": "may name a group",
    "code": "may be a category coded as integers",
    "spelled_numbers": "may be numbers saved as text",
    "text": "is read as free text",
    "phrases": "may do better as free text",
}
_CONDITIONS: dict[Kind, str] = {
    "leak": "If it is not known when you predict",
    "text": "To make it a category",
}

_MAX_CELLS, _MIN_ROWS = 2_000_000, 200
_MIN_VALUES = 20
# The R² above which a single column is suspected of leaking the target. The limit is higher for
# classification, where one measurement can legitimately separate the classes, and highest for
# categories and dates, since a shop or a day can legitimately explain much of the target.
_NUMBER_LEAK, _NUMBER_LEAK_OF_CLASSES, _CERTAIN_LEAK = 0.6, 0.8, 0.9
_MAX_DOUBTFUL_LEAKS, _FEW_VALUES = 3, 60
_NEARLY_ALL = 0.95
_ID_WORDS = {"id", "key", "uuid", "guid", "index", "idx"}
_CODE_WORDS = _ID_WORDS | {
    *("code", "type", "kind", "category", "class", "status", "sku", "zip", "zipcode", "postcode"),
    *("region", "zone", "state", "country", "city", "district", "store", "shop"),
}


@dataclass(frozen=True)
class Hint:
    """One piece of advice about one column."""

    kind: Kind
    column: str
    evidence: str
    setting: str | None
    """The setting in which to list the column to follow the advice, if there is one."""
    strength: float = 0.0


def find_hints(train: Rows, treated: Mapping[str, Treatment], config: Learning) -> list[Hint]:
    """Return at most one hint for each column, based on a sample of the training rows."""
    n_rows = min(max(_MAX_CELLS // max(len(treated), 1), _MIN_ROWS), SAMPLE_ROWS)
    rows = train.where(sample_mask(np.ones(len(train), bool), n_rows, 0))
    labels, hints = Labels.of(rows), []
    declared = {config.id, config.group, *config.categorical, *config.text.columns}
    cleared = {config.time, config.group, *config.known_in_advance}
    for values in rows.frame:
        if (treatment := treated.get(values.name)) is None or treatment.role is None:
            continue
        leak = None if values.name in cleared else _leak(values, treatment, labels, config)
        other = None if values.name in declared else _misread(values, treatment, labels, config)
        hints.append((leak, other))
    # If many columns predict the target well, an easy task is more likely than many leaks.
    n_doubtful = sum(bool(leak and leak.strength < _CERTAIN_LEAK) for leak, _ in hints)
    floor = _CERTAIN_LEAK if n_doubtful > _MAX_DOUBTFUL_LEAKS else 0
    found = (leak if leak and leak.strength >= floor else other for leak, other in hints)
    order = list(HEADLINES)
    ranked = sorted(filter(None, found), key=lambda hint: (order.index(hint.kind), -hint.strength))
    return list(_with_one_key(ranked))


def sentences(hints: list[Hint], limit: int = 5) -> list[str]:
    """Return one warning for each kind of hint, naming at most ``limit`` columns in each."""
    told = []
    for kind, headline in HEADLINES.items():
        if not (alike := [hint for hint in hints if hint.kind == kind]):
            continue
        first, shown = alike[0], alike[:limit]
        text = f"{first.column!r} {headline}: {first.evidence}."
        if len(alike) > 1:
            rest = (
                f" and {len(alike) - limit:,} more, which 'latentab inspect --json' lists"
                if len(alike) > limit
                else ""
            )
            text += f" Likewise {', '.join(repr(hint.column) for hint in shown[1:])}{rest}."
        if options := flags(shown):
            text += f" {_CONDITIONS.get(kind, 'If so')}: {options}"
        told.append(text)
    return told


def flags(hints: Iterable[Hint]) -> str:
    """Return the command-line options that follow these hints, quoted for a shell."""
    columns: dict[str, list[str]] = {}
    for hint in hints:
        if hint.setting:
            columns.setdefault(hint.setting, []).append(hint.column)
    words = []
    for setting, names in columns.items():
        value = names[0] if setting in ("id", "group") else join_commas(names)
        if "." in setting:
            words += ["--set", f"{setting}={value}"]
        # A separate value that starts with a dash would be parsed as another option.
        else:
            words += [f"--{setting}={value}"] if value.startswith("-") else [f"--{setting}", value]
    return shlex.join(words)


def _leak(
    values: pl.Series, treatment: Treatment, labels: Labels | None, config: Roles
) -> Hint | None:
    """Return a hint if this column alone predicts the target suspiciously well."""
    if labels is None:
        return None
    if treatment.role == "number":
        levels = bins_of(numbers := numbers_of(values))
        limit = _NUMBER_LEAK_OF_CLASSES if labels.n_classes else _NUMBER_LEAK
        if len(np.unique(numbers)) <= min(_FEW_VALUES, len(numbers) / 10):
            # A number with few values, such as the hour, is judged like a category.
            limit = _CERTAIN_LEAK
    elif treatment.role == "datetime":
        levels, limit = bins_of(as_clock(values).to_numpy()), _CERTAIN_LEAK
    else:
        levels, limit = levels_of(as_text(values)), _CERTAIN_LEAK
        # Many small groups of rows that each share a label, such as households, call for a grouped
        # split rather than for dropping the column.
        small_sets = levels.max() > max(np.count_nonzero(levels) / 10, 50)
        if small_sets and labels.explained_by(levels, repeats_only=True) >= limit:
            if config.group or treatment.role == "text":
                return None
            evidence = (
                "rows with the same value have the same label, and a random split would put them "
                "in both the training and the test set"
            )
            return Hint("group", values.name, evidence, "group", 1.0)
    if (strength := labels.explained_by(levels)) < limit:
        return None
    evidence = f"alone it explains {strength:.0%} of {config.target!r}"
    return Hint("leak", values.name, evidence, "ignore", strength)


def _misread(
    values: pl.Series, treatment: Treatment, labels: Labels | None, config: Learning
) -> Hint | None:
    """Return a hint if the column may be meant as a different kind from the one inferred."""
    if treatment.role == "text":
        return Hint("text", values.name, treatment.why, "categorical")
    if values.name == config.time:
        return None
    if treatment.role == "category" and kind_of(values.dtype) == "text":
        return _of_strings(as_text(values), config)
    if treatment.role == "number" and values.dtype.is_numeric():
        return _of_numbers(values, labels, config)
    return None


def _of_strings(values: pl.Series, config: Learning) -> Hint | None:
    name, present = values.name, values.drop_nulls()
    if (n_distinct := present.n_unique()) < _MIN_VALUES:
        return None
    numbers = present.str.strip_chars().cast(pl.Float64, strict=False)
    if (
        numbers.count() >= _NEARLY_ALL * len(present)
        and (numbers % 1 != 0).sum() > len(present) / 4
    ):
        evidence = "as text, each value is a category; convert the column to use it as a quantity"
        return Hint("spelled_numbers", name, evidence, None)
    if typical_words(present) >= 2:
        if n_distinct < 100 or not config.text.detect:
            return None
        return Hint(
            "phrases", name, f"it has {n_distinct:,} values of several words", "text.columns"
        )
    return _id(values, n_distinct, config) if n_distinct >= _NEARLY_ALL * len(present) else None


def _of_numbers(values: pl.Series, labels: Labels | None, config: Roles) -> Hint | None:
    numbers = numbers_of(values)
    present = numbers[np.isfinite(numbers)]
    if len(present) < _MIN_VALUES or (present % 1).any():
        return None
    distinct, counts = np.unique(present, return_counts=True)
    word = _last_word(values.name)
    if len(distinct) >= _NEARLY_ALL * len(present):
        # If these were measurements, so many values in so narrow a range would be expected to
        # include at least ten repeats by chance.
        spread = 2 * (distinct[3 * len(distinct) // 4] - distinct[len(distinct) // 4])
        unlikely = len(distinct) == len(present) and len(present) ** 2 / (2 * spread) >= 10
        is_id = word in _ID_WORDS or unlikely or (np.diff(present) > 0).all()
        return _id(values, len(distinct), config) if is_id else None
    if len(distinct) < 3:
        return None
    if word in _CODE_WORDS:
        evidence = f"it has {len(distinct):,} integer values, and its name ends in {word!r}"
    elif _are_serial_numbers(distinct, counts):
        evidence = f"its {len(distinct):,} values are long, not round, and repeat unevenly"
    elif labels and _order_means_nothing(numbers, distinct, labels):
        evidence = f"its {len(distinct):,} values predict the target, but their order does not"
    else:
        return None
    return Hint("code", values.name, evidence, "categorical")


def _are_serial_numbers(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the most frequent values look like codes rather than amounts.

    An amount that many rows share is usually round, or zero.
    """
    commonest = distinct[np.argsort(-counts)[:20]]
    return bool(
        len(distinct) >= 10
        and distinct[0] >= 0
        and np.quantile(commonest, 0.25) >= 1000
        and not 1800 <= np.median(commonest) <= 2100  # years
        and (commonest % 5 == 0).mean() < 0.5
        and counts.mean() >= 3
        and counts.var() >= 5 * counts.mean()
        and distinct[counts.argmax()] != 0
    )


def _order_means_nothing(numbers: np.ndarray, distinct: np.ndarray, labels: Labels) -> bool:
    """Whether the values predict the target, but neighbouring values are no more alike than others.

    This is tested only for integers that nearly fill their range, as label-encoded categories do.
    """
    if len(distinct) < 10 or len(distinct) < 0.8 * (np.ptp(distinct) + 1):
        return False
    levels = np.searchsorted(distinct, numbers)
    sizes = np.bincount(levels)
    if np.median(sizes) < 0.5 * sizes.mean() or np.median(sizes) < 5:
        # This is probably a count. The mean target of its rare values is too noisy to compare.
        return False
    return labels.explained_by(levels) >= 0.1 and labels.smoothness(levels) < 0.3


def _id(values: pl.Series, n_distinct: int, config: Roles) -> Hint:
    if n_distinct < len(values):
        return Hint("id", values.name, "hardly any value repeats", "ignore")
    setting = "ignore" if config.id else "id"
    named = _last_word(values.name) in _ID_WORDS
    return Hint("id", values.name, "no value repeats", setting, 1 + named)


def _with_one_key(hints: list[Hint]) -> Iterator[Hint]:
    """Suggest ``--id`` and ``--group`` for at most one column each, since each takes one column."""
    taken = set()
    for hint in hints:
        if hint.setting in ("id", "group") and hint.setting in taken:
            yield replace(hint, setting="ignore" if hint.setting == "id" else None)
        else:
            yield hint
        taken.add(hint.setting)


def _last_word(name: str) -> str:
    """Return the last word of a name such as ``customerID`` or ``Zip Code 2``, in lower case."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return words[-1].lower() if words else ""
