"""Refusing a log that has the same events twice, as overlapping exports do.

Equal rows alone prove nothing, since a customer can buy the same thing twice on one day.
"""

import re
from typing import NoReturn

import polars as pl

from latentab.base.errors import InputError
from latentab.data.kinds import kind_of
from latentab.data.spelling import normalised
from latentab.inputs import segments
from latentab.inputs.description import Input, shown
from latentab.inputs.pinned import PinnedInput
from latentab.inputs.segments import AT
from latentab.readers.source import Source

_AN_ID = re.compile(r"(?:^|[\W_])(?i:(?:uu|gu)?id)$|[a-z]I[dD]$")
_MAX_IDS, _FEW = 2_000_000, 3


def check_repeated_ids(wanted: Input, source: Source) -> None:
    """Refuse rows that are equal in every column, one of which tells all other rows apart."""
    if wanted.role != "log" or wanted.event_id or wanted.keeps_repeats:
        return
    names = (n for n, t in source.schema.items() if t.is_integer() or kind_of(t) == "text")
    head, step = source.rows.head(10_000), max(source.n_rows // _MAX_IDS, 1)
    for name in (n for n in names if _AN_ID.search(n) and n not in wanted.key):
        if not _identifies(_hashed(head.collect(), name, 1)):
            continue
        rows = pl.concat(_hashed(batch, name, step) for batch in source.batches())
        if _identifies(rows) and (n_twice := len(rows) - rows["id"].n_unique()):
            found = f"{'about ' * (step > 1)}{n_twice * step:,} events are there twice"
            _refuse(wanted, f"{found}, equal in every column and with the same {name!r}", name)


def check_overlap(after: PinnedInput, before: PinnedInput, wanted: Input) -> None:
    """Refuse new events if, for some time, most of a file's are those of another file."""
    added = after.segments[len(before.segments) :]
    if wanted.role != "log" or wanted.event_id or wanted.keeps_repeats or len(after.files) < 2:
        return
    if not (added := [each for each in added if each.first is not None and each.last is not None]):
        return
    span = min(each.first or 0 for each in added), max(each.last or 0 for each in added)
    names = ["key", "at", *after.types]
    # The first range of keys is sample enough.
    keys = segments.key_ranges(after.wanted(between=span))[0]
    rows = after.read([*names, "file"], keys, span)
    rows = rows.select("at", "file", event=rows.select(names).hash_rows())
    counts = rows.group_by("file", "event").agg(AT.first(), n=pl.len())
    counts = counts.with_columns(is_shared=pl.len().over("event") > 1)
    shared = pl.col("is_shared")
    start, end = (AT.filter(shared).quantile(share).over("file") for share in (0.05, 0.95))
    files = (
        counts.filter(AT.is_between(start, end))
        .group_by("file")
        .agg(shared.sum(), n=pl.len(), n_repeated=(pl.col("n") > 1).sum(), at=AT.min())
    )
    # If a file repeats its own events nearly as often, equal events are simply common.
    is_copy = (shared >= _FEW) & (shared > 0.8 * pl.col("n")) & (shared > 3 * pl.col("n_repeated"))
    if len(copies := files.filter(is_copy).sort("at")):
        when = shown(copies["at"][0], wanted.numeric_time)
        _refuse(wanted, f"its files overlap: from about {when}, two of them have the same events")


def _hashed(rows: pl.DataFrame, name: str, step: int) -> pl.DataFrame:
    ids = normalised(rows.get_column(name))
    both = pl.DataFrame({"id": ids.hash(), "row": rows.hash_rows()})
    return both.filter(ids.is_not_null() & (both["id"] % step == 0))


def _identifies(rows: pl.DataFrame) -> bool:
    return rows["id"].n_unique() == rows["row"].n_unique()


def _refuse(wanted: Input, found: str, column: str = "COLUMN") -> NoReturn:
    raise InputError(
        f"{found}. To count each once, name the column that identifies an event with --set "
        f"{wanted.setting('event_id')}={column}, or remove the overlap. If they are separate "
        f"events, add --set {wanted.setting('keeps_repeats')}=true."
    )
