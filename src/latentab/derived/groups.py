"""Groups of rows: how many rows each has had, and which row stands for it."""

import numpy as np
import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.data.kinds import as_flag, as_text
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.description import Input
from latentab.readers.source import Source, blaming


def with_sizes(inputs: PinnedInputs, source: Source, group: str | None) -> PinnedInputs:
    """Record how many rows each of the source's groups has."""
    if group is None:
        return inputs
    pinned, now = inputs.of(_described(group)), _sizes(source, group)
    before = pinned.read(now.columns).join(now, on="key", how="semi")
    return inputs.swapped(pinned, pinned.replacing(before, now))


def missing_members(inputs: PinnedInputs, source: Source, group: str | None) -> str | None:
    """Return a message if any known group has fewer rows in ``source`` than it had before."""
    if group is None:
        return None
    now = _sizes(source, group)
    before = inputs.of(_described(group)).read(now.columns)
    both = now.join(before, on="key", maintain_order="left")
    if (short := both.filter(pl.nth(1) < pl.nth(2))["key"]).is_empty():
        return None
    return (
        f"{len(short):,} groups of {group!r} come with fewer rows than they had, such as "
        f"{quoted(short, 3)}. A group's values need all its members, so send all "
        "of its rows together."
    )


def leads(source: Source, group: str, lead: str | None) -> np.ndarray:
    """For each row, return the index of its group's first row in which ``lead`` is true, or else
    of its group's first row."""
    rows = source.read(list(filter(None, (group, lead))))
    groups = as_text(rows.get_column(group))
    with blaming(source.label):
        if n_missing := groups.null_count():
            raise InputError(f"group column {group!r} is missing in {n_missing:,} rows.")
        flags = as_flag(rows.get_column(lead)) if lead else groups.is_null()
    table = pl.DataFrame({"group": groups, "flag": flags}).with_row_index("row")
    first = pl.coalesce(pl.col("row").filter("flag").first(), pl.col("row").first())
    return table.select(first.over("group")).to_series().to_numpy()


def _described(group: str) -> Input:
    return Input(role="rows", name="group sizes", key=[group], row_keys=[group])


def _sizes(source: Source, group: str) -> pl.DataFrame:
    groups = as_text(source.read([group]).to_series()).drop_nulls().alias("key")
    return groups.value_counts(name=".rows").sort("key")
