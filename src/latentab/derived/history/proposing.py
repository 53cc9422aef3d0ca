"""Listing the columns that a history step could make.

Windows and levels come only from the events that the given rows may know. The caller gives training
and validation rows, so no later event has any say.
"""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, get_args

import numpy as np
import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.config.derive import Function
from latentab.config.durations import span_in_words
from latentab.data.clock import DAY
from latentab.derived.history.definition import Definition, Feature
from latentab.derived.history.fitted import History
from latentab.inputs.description import in_ticks

# Whole weeks from 7 days up, so that a window holds every weekday equally often.
_DURATIONS = np.array(
    [*(n * 1e6 for n in (1, 10, 60, 300, 900, 3600, 10_800))]
    + [n * DAY for n in (1, 3, 7, 28, 91, 364, 1092, 3640)]
)
_NUMBERS = np.outer(10.0 ** np.arange(-3, 19), (1, 3)).ravel()
_MIN_WINDOWS, _MAX_WINDOWS = 3, 6
_MAX_LEVELS, _MIN_LEVEL_SHARE, _MAX_LAST_LEVELS = 8, 0.01, 200
_ORDINALS = {1: "last", 2: "2nd_last", 3: "3rd_last", 5: "5th_last"}
_HALF_LIVES = (2, 10)
_QUICK = ("since_last", "since_first", "count", "sum", "mean")
# A linked column needs the whole log in memory, whichever rows it is made for.
_MAX_LINKED_EVENTS, _MAX_LINKS, _MIN_LINK_LEVELS, _MAX_LINKED_MEASURES = 2_000_000, 3, 4, 16
# A function that the user can name, what it is called inside, and the rest of a Feature's fields.
Draft = tuple[Function, str, str, dict[str, Any]]


def propose(history: History, placed: pl.DataFrame) -> list[Feature]:
    """Return every candidate column, or none if no row has an earlier event."""
    definition, settings = history.definition, history.definition.settings
    if not (windows := choose_windows(history, placed)):
        return []
    drafts = [*_of_times(definition, windows)]
    levels = _level_counts(history, placed)
    for name, role in definition.inputs.items():
        own = _of_number(windows, bool(settings.functions))
        own = own if role == "number" else _of_category(levels[name], windows)
        drafts += [
            (f, called, f"{name}_{text}", {"column": name, **k}) for f, called, text, k in own
        ]
    if "linked" in settings.functions or (settings.selects and not settings.functions):
        drafts += [
            d
            for link in _links(history, placed)
            for d in _linked(link, definition, levels, windows)
        ]
    quick = (None, _quick_window(definition, windows))
    features, taken = list[Feature](), set[str]()
    for function, called, text, fields in drafts:
        if function in (settings.functions or get_args(Function)):
            window = window_name(definition, fields["window"]) if "window" in fields else None
            name = base = "_".join(filter(None, (definition.prefix, text, window)))
            while name.casefold() in taken:  # levels can differ only in case or punctuation
                name = f"{base}_{len(features)}" if name == base else f"{name}_"
            taken.add(name.casefold())
            feature = Feature(name=name, function=called, **fields)
            is_quick = called in _QUICK and feature.window in quick and feature.n == 1
            is_quick &= not feature.link
            is_essential = is_quick and bool(definition.question) and not feature.column
            features.append(
                feature.model_copy(update={"quick": is_quick, "essential": is_essential})
            )
    if question := definition.question:
        name, ahead = f"{definition.prefix}_same_as_last_time", in_ticks(question.horizon)
        features.insert(
            0, Feature(name=name, function="last_time", window=ahead, quick=True, essential=True)
        )
    if not features:
        kinds = ", ".join(f"{name!r} is a {role}" for name, role in definition.inputs.items())
        raise InputError(
            f"{definition.label}: none of the functions {quoted(settings.functions)} applies to "
            f"its columns ({kinds or 'it has none'}). Those for a category are 'last', 'distinct' "
            "and 'share'."
        )
    return features


def choose_windows(history: History, placed: pl.DataFrame) -> list[float]:
    """Return round lengths from the age of a row's latest events to the age of its earliest."""
    definition = history.definition
    probes = [Feature(name=f, function=f) for f in ("since_last", "since_first")]
    ages = history.columns(placed, probes).drop_nulls().to_numpy() * definition.day - definition.lag
    if not len(ages):
        return []
    if definition.settings.windows:
        return sorted(set(map(in_ticks, definition.settings.windows)))
    ladder = _NUMBERS if definition.numeric_time else _DURATIONS
    longest = np.quantile(ages[:, 1], 0.9)
    shortest = max(np.quantile(ages[:, 0], 0.25), longest / 20_000)
    after, stop = np.searchsorted(ladder, [shortest * 1.001, longest * 1.001])
    start = min(max(after - 1, 0), len(ladder) - _MIN_WINDOWS)
    found = ladder[start : max(stop, start + _MIN_WINDOWS)]
    places = np.linspace(0, len(found) - 1, min(len(found), _MAX_WINDOWS))
    asked = [in_ticks(definition.question.horizon)] if definition.question else []
    return sorted({*found[places.round().astype(int)].tolist(), *asked})


def _quick_window(definition: Definition, windows: list[float]) -> float:
    """For a question, the one nearest to three horizons. Otherwise, the middle one."""
    if definition.question is None:
        return windows[len(windows) // 2]
    wanted = 3 * in_ticks(definition.question.horizon)
    return min(windows, key=lambda window: abs(np.log(window / wanted)))


def window_name(definition: Definition, window: float | None) -> str:
    if window is None:
        return "all"
    return span_in_words(window if definition.numeric_time else timedelta(microseconds=window))


def _of_times(definition: Definition, windows: list[float]) -> Iterator[Draft]:
    unit = "time" if definition.numeric_time else "days"
    for n, ordinal in _ORDINALS.items():
        yield "recency", "since_last", f"{unit}_since_{ordinal}", {"n": n}
    yield "recency", "since_first", f"{unit}_since_first", {}
    for window in (*windows, None):
        over = {"window": window}
        yield "count", "count", "count", over
        yield "distinct", "distinct_times", "distinct_times", over
        if not definition.numeric_time and (window is None or window > DAY):
            yield "distinct", "active_days", "active_days", over
        if window:
            yield "decayed", "decayed_count", "decayed_count", over
            yield "trend", "count_trend", "count_trend", over
    for window in (windows[len(windows) // 2], None):
        for statistic in ("mean", "max", "std"):
            yield "gap", f"gap_{statistic}", f"gap_{unit}_{statistic}", {"window": window}


def _of_number(windows: list[float], on_every_window: bool) -> Iterator[Draft]:
    for n in (1, 2, 3):
        yield "last", "last", _ORDINALS[n], {"n": n}
    for n in _HALF_LIVES:
        yield "decayed", "decayed_mean", f"decayed_mean_{n}_events", {"n": n}
    for position, window in enumerate((*windows, None)):
        over = {"window": window}
        yield "sum", "sum", "sum", over
        yield "mean", "mean", "mean", over
        if on_every_window or window is None or position % 2:
            yield "min", "min", "min", over
            yield "max", "max", "max", over
            yield "std", "std", "std", over
            if window:
                yield "trend", "trend", "trend", over


def _of_category(counts: pl.DataFrame, windows: list[float]) -> Iterator[Draft]:
    if len(counts) <= _MAX_LAST_LEVELS:
        yield "last", "last", "last", {}
    common = counts.filter(pl.col("n") >= _MIN_LEVEL_SHARE * pl.col("n").sum())["level"]
    for window in (*windows, None):
        yield "distinct", "distinct", "distinct", {"window": window}
        for level in common.head(_MAX_LEVELS):
            yield "share", "share", f"{_word(level)}_share", {"window": window, "level": level}


def _links(history: History, placed: pl.DataFrame) -> list[str]:
    """Return the categories whose levels last and are shared, unlike an invoice or a race."""
    definition = history.definition
    names = [name for name, role in definition.inputs.items() if role == "category"]
    is_wanted = (
        "linked" in definition.settings.functions or history.log.n_rows <= _MAX_LINKED_EVENTS
    )
    if definition.is_own_past or not (names and is_wanted):
        return []
    ends = placed.group_by("key").agg(end=pl.col("at").max() - definition.lag)
    known = pl.concat(history.parts(ends["key"])).join(ends, on="key")
    known, sizes = known.filter(pl.col("at") < pl.col("end")), {}
    is_shared = (pl.col("key").n_unique() > 1) & (
        pl.col("at").max() - pl.col("at").min() >= definition.day
    )
    for name in names:
        levels = known.drop_nulls(slot := definition.slot(name)).group_by(slot)
        shared = levels.agg(is_shared.alias("is_shared"), n=pl.len()).filter("is_shared")
        if len(shared) >= _MIN_LINK_LEVELS and 2 * shared["n"].sum() >= len(known):
            sizes[name] = len(shared)
    return sorted(sizes, key=lambda name: -sizes[name])[:_MAX_LINKS]


def _linked(
    link: str, definition: Definition, levels: dict[str, pl.DataFrame], windows: list[float]
) -> Iterator[Draft]:
    numbers = (name for name, role in definition.inputs.items() if role == "number")
    measures = [("mean", f"{name}_mean", {"column": name}) for name in numbers]
    for name, counts in levels.items():
        if name != link and len(counts) <= _MAX_LEVELS:
            measures += [
                ("share", f"{name}_{_word(level)}_share", {"column": name, "level": level})
                for level in counts["level"]
            ]
    quick = windows.index(_quick_window(definition, windows))
    for window in (*windows[max(quick - 1, 0) : quick + 1], None):
        way = {"link": link, "window": window}
        yield "linked", "count", f"last_{link}_count", way
        for called, text, fields in measures[:_MAX_LINKED_MEASURES]:
            yield "linked", called, f"last_{link}_{text}", way | fields
            yield "linked", called, f"each_{link}_{text}", way | fields | {"of_each": True}


def _word(level: str) -> str:
    return re.sub(r"\W+", "_", level)[:30].strip("_") or "level"


def _level_counts(history: History, placed: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Count each category's levels among the events that some row may know, commonest first."""
    definition = history.definition
    found: dict[str, list[pl.DataFrame]] = {
        name: [] for name, role in definition.inputs.items() if role == "category"
    }
    ends = placed.group_by("key").agg(end=pl.col("at").max())
    for part in history.parts(ends["key"]) if found else ():
        events = part.join(ends, on="key")
        for name, counts in found.items():
            wait = max(definition.lag, definition.label_delay * (name == definition.target))
            known = events.filter(pl.col("at") < pl.col("end") - wait)
            counts.append(known.group_by(level=definition.slot(name)).len("n").drop_nulls())
    return {
        name: pl.concat(counts).group_by("level").sum().sort("n", "level", descending=[True, False])
        for name, counts in found.items()
    }
