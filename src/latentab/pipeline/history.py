"""What a new encoder's version inherits: earlier rows, when each was written, and corrections."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from latentab.data.identity import row_hashes
from latentab.errors import InputError
from latentab.feature_store.layout import VersionFolder
from latentab.feature_store.scanning import pick, scan
from latentab.pipeline.conforming import in_stored_types, outgrown_types, retyped, without_extras
from latentab.pipeline.job import Job, log
from latentab.pipeline.ledger import KEY
from latentab.pipeline.matching import Changes, replaced, widened
from latentab.preprocessing.columns import feature_names
from latentab.readers.source import Source, blaming, open_source


def with_stored_rows(job: Job, given: Source, scratch: Path) -> Source:
    """The current version's source rows, as ``update`` would leave them after ``given``."""
    base, key = job.feature_set.find(None), job.config.key_columns
    manifest, types = base.manifest(), scan(base.parts).collect_schema()
    schema = {name: types[name] for name in manifest["columns"]["source"]}
    if manifest["split"]["key"] != key:
        raise InputError(
            f"{manifest['name']!r} is keyed by {manifest['split']['key'] or 'content'}, so its "
            f"rows cannot be matched by {key or 'content'}. Use run to change the key."
        )
    for name in (*key, *feature_names(list(schema), job.config)):
        given.require(name, f"which {manifest['name']!r} has")
    given = without_extras(given, schema)
    with blaming(given.label):
        schema |= outgrown_types(base, schema, given)
        changes = Changes.find(
            base, in_stored_types(given, schema, scratch / "cast"), key, list(schema)
        )

    def parts() -> Iterator[pl.DataFrame]:
        for position, part in enumerate(base.parts):
            old = retyped(pick(scan([part]), list(schema), "").collect(), schema)
            yield replaced(old, *changes.in_part(position, old))
        yield from (widened(rows, schema) for rows in changes.given.marked_batches(changes.added))

    (merged := scratch / "merged").mkdir()
    for position, rows in enumerate(parts()):
        rows.write_parquet(merged / f"{position:06}.parquet", compression="lz4")
    log.info(
        "Took %s rows from version %d, and %s new ones",
        f"{manifest['n_rows']:,}",
        manifest["version"],
        f"{changes.added.sum():,}",
    )
    return replace(open_source(merged, label=given.label), files=given.files, notes=given.notes)


@dataclass(frozen=True)
class Past:
    written_at: pl.Series
    """For each of the job's rows: when it entered the store with these values."""
    base: VersionFolder | None = None
    outdated: np.ndarray | None = None
    """Marks the base's rows that the job's correct."""

    @classmethod
    def of(cls, job: Job, ledger: pl.DataFrame) -> Self:
        now = pl.repeat(datetime.now(UTC), len(ledger), eager=True).alias("_written_at")
        if job.feature_set.current() is None:
            return cls(now)
        base, source = job.feature_set.find(None), job.source()
        manifest, stored = base.manifest(), open_source(base.data)
        if manifest["split"]["key"] != job.config.stored_key:
            return cls(now)
        shared = [name for name in manifest["columns"]["source"] if name in source.schema]

        def contents(table: Source) -> np.ndarray:
            if not job.config.stored_key:  # the key is the content
                return np.zeros(table.n_rows, np.uint64)
            return np.concatenate([row_hashes(batch) for batch in table.batches(shared)])

        before = stored.read([*KEY, "_written_at"]).with_columns(was=contents(stored))
        both = ledger[KEY].join(
            before.with_row_index("place"), on=KEY, how="left", maintain_order="left"
        )
        same = (both["was"] == pl.Series(contents(source))).fill_null(False)
        outdated = np.zeros(stored.n_rows, bool)
        outdated[both["place"].filter(~same).drop_nulls()] = True
        return cls(both["_written_at"].zip_with(same, now), base, outdated)

    def superseded(
        self, job: Job, ledger: pl.DataFrame
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Batches of corrected rows as they were, each with its ledger, for keys that remain."""
        if self.base is None or self.outdated is None or not job.config.keep_superseded:
            return
        stored, schema = open_source(self.base.data), job.source().schema
        if not (self.outdated.any() or self.base.superseded_parts):
            return
        if any(stored.schema.get(name) != dtype for name, dtype in schema.items()):
            job.warn("the columns have changed, so values from before corrections are not kept.")
            return
        names = [*schema, *KEY, "_written_at"]
        earlier = (pick(scan([p]), names, "").collect() for p in self.base.superseded_parts)
        for batches in (earlier, stored.marked_batches(self.outdated, names)):
            for batch in batches:
                rows = batch.join(ledger.drop("_written_at"), on=KEY, maintain_order="left")
                if len(rows):
                    yield rows[:, : len(schema)], rows[ledger.columns]
