"""What a retrained version inherits: the earlier rows, when each was written, and corrections."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError
from latentab.config import Roles, RunConfig
from latentab.data.identity import KEY, batch_hashes
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import pick, scan
from latentab.pipeline.state.result import Warnings
from latentab.pipeline.stored.changes import Changes
from latentab.pipeline.stored.column_types import (
    in_stored_spelling,
    in_stored_types,
    outgrown_types,
    without_extras,
)
from latentab.pipeline.stored.labels import holds_only_labels, without_unmatched
from latentab.pipeline.stored.merging import merged
from latentab.preprocessing.columns import feature_names
from latentab.readers.fetching import fingerprint_of
from latentab.readers.source import Source, blaming, open_source

log = logging.getLogger("latentab")


def with_stored_rows(base: Version, given: Source, config: RunConfig, scratch: Path) -> Source:
    """Return a version's source rows as an update with ``given`` would leave them."""
    manifest, key, types = base.manifest, config.key_columns, scan(base.parts).collect_schema()
    schema = {name: types[name] for name in manifest.columns.source}
    if manifest.settings.label:
        raise InputError(
            f"{manifest.name!r} answers a question, so a retrain needs its --label and --horizon "
            "too. Use run to replace it with a table."
        )
    if manifest.split.key != key:
        raise InputError(
            f"{manifest.name!r} is keyed by {manifest.split.key or 'content'}, so its "
            f"rows cannot be matched by {key or 'content'}. Use run to change the key."
        )
    labels_only = holds_only_labels(given, config, list(schema))
    for name in (*key, *([] if labels_only else feature_names(list(schema), config))):
        given.require(name, f"which {manifest.name!r} has")
    given = without_extras(given, schema)
    with blaming(given.label):
        given = in_stored_spelling(given, base, [*key, config.target])
        schema |= outgrown_types(base, schema, given)
        # A refresh may have appended these very files already.
        are_new = config.are_new(fingerprint_of(given.files) == manifest.data.fingerprint)
        typed = in_stored_types(given, schema, scratch / "cast")
        changes = Changes.find(base, typed, key, are_new)
        notes = list(given.notes)
        if labels_only:
            changes = without_unmatched(changes, key, notes.append)
    table = merged(base, changes, schema, scratch / "merged")
    log.info(
        "Took %s rows from version %d, and %s new ones; it had %s of those given already",
        f"{manifest.n_rows:,}",
        manifest.version,
        f"{changes.n_added:,}",
        f"{changes.n_same:,}",
    )
    return replace(table, files=given.files, notes=notes)


@dataclass(frozen=True)
class Past:
    """What the current version knows about the rows of a new run."""

    written_at: pl.Series
    """For each of the run's rows, when it entered the store with these values."""
    base: Version | None = None
    outdated: np.ndarray | None = None
    """A mask of the stored rows that the run's rows replace with other values."""

    @classmethod
    def of(cls, base: Version | None, table: Source, keys: pl.DataFrame, config: Roles) -> Self:
        now = pl.repeat(datetime.now(UTC), len(keys), eager=True).alias("_written_at")
        if base is None or base.manifest.split.key != config.stored_key:
            return cls(now)
        stored = open_source(base.data)
        # Without a key of its own, a row's key is a hash of its source columns already.
        own = base.manifest.columns.source if config.stored_key else []
        shared = [name for name in (*own, *base.manifest.columns.derived) if name in table.schema]

        def contents(rows: Source) -> np.ndarray:
            return (
                batch_hashes(rows.batches(shared)) if shared else np.zeros(rows.n_rows, np.uint64)
            )

        before = stored.read([*KEY, "_written_at"]).with_columns(was=contents(stored))
        both = keys[KEY].join(
            before.with_row_index("place"), on=KEY, how="left", maintain_order="left"
        )
        same = (both["was"] == pl.Series(contents(table))).fill_null(False)
        outdated = np.zeros(stored.n_rows, bool)
        outdated[both["place"].filter(~same).drop_nulls()] = True
        return cls(both["_written_at"].zip_with(same, now), base, outdated)

    def superseded(
        self, schema: pl.Schema, ledger: pl.DataFrame, warn: Warnings
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield rows as they were before a correction, in batches, with their bookkeeping columns.

        ``ledger`` has the bookkeeping columns of the run's rows. A key that it lacks is left out.
        """
        if self.base is None or self.outdated is None:
            return
        if not (self.outdated.any() or self.base.superseded_parts):
            return
        stored = open_source(self.base.data)
        if any(stored.schema.get(name) != dtype for name, dtype in schema.items()):
            warn("the columns have changed, so values from before corrections are not kept.")
            return
        names = [*schema, *KEY, "_written_at"]
        earlier = (pick(scan([p]), names, "").collect() for p in self.base.superseded_parts)
        for batches in (earlier, stored.marked_batches(self.outdated, names)):
            for batch in batches:
                rows = batch.join(ledger.drop("_written_at"), on=KEY, maintain_order="left")
                if len(rows):
                    yield rows[:, : len(schema)], rows[ledger.columns]
