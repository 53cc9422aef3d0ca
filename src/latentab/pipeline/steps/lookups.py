"""Writing the entity encoder's category vectors as lookup files."""

from dataclasses import replace

import polars as pl

from latentab.data.kinds import as_text
from latentab.feature_store.layout import VersionFolder, default_name
from latentab.feature_store.manifest import LookupRecord
from latentab.learned.lookup import Lookup
from latentab.readers.source import Source

_WARNING = "These vectors have seen the labels of every training row."


def write_lookups(
    staged: VersionFolder,
    lookups: dict[str, Lookup],
    names: list[str],
    table: Source,
    spaces: list[str | None],
) -> dict[str, LookupRecord]:
    """Return the manifest's record of them. ``names`` are the embedding's columns, in order."""
    staged.lookups.mkdir()
    records, stems = {}, set()
    for position, (column, lookup) in enumerate(lookups.items()):
        stem = default_name(column)
        while stem.casefold() in stems:
            stem += f"-{position}"
        stems.add(stem.casefold())
        own, names = names[: lookup.size], names[lookup.size :]
        # In the source's own type, so that a join needs no cast.
        typed = table.read([column]).to_series().unique().drop_nulls()
        spelled = pl.DataFrame({"text": as_text(typed), "typed": typed}).unique("text")
        values = (
            lookup.values.alias("text")
            .to_frame()
            .join(spelled, on="text", how="left", maintain_order="left")
        )
        origin = {"label_exposed": True, "note": _WARNING, "spaces": spaces}
        path = staged.lookups / f"{stem}.parquet"
        replace(lookup, values=values["typed"].alias(column)).write(path, own, origin)
        records[column] = LookupRecord(
            file=path.relative_to(staged.path).as_posix(),
            columns=own,
            unknown=lookup.unknown.tolist(),
            label_exposed=True,
            note=_WARNING,
        )
    return records
