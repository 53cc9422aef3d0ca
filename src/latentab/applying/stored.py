"""What a served model reads from one version of the store, indexed by key."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import polars as pl

from latentab.applying.entities import present_in
from latentab.data.keys import FOLDS, folded
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import pick, scan
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.description import joined_key
from latentab.inputs.key_index import KeyIndex


@dataclass(frozen=True)
class Stored:
    version: Version
    inputs: PinnedInputs
    deleted: Deleted
    index: KeyIndex
    scratch: TemporaryDirectory[str] | None = None
    """For a version from before a deletion, it holds the inputs' files without those entities."""

    @classmethod
    def of(cls, version: Version, inputs: PinnedInputs, before: Self | None) -> Self:
        """Files that the version ``before`` has too are not indexed again."""
        deleted, scratch = Deleted.of(version.feature_set), None
        if deleted and version.manifest.deleted != deleted.digest:
            scratch = TemporaryDirectory(prefix="latentab-")
            inputs = inputs.without(deleted, Path(scratch.name))
        segments = (each.identity for pin in inputs for each in pin.all_segments)
        parts = (own.sha256 for own in version.manifest.files.values())
        index = before.index.keeping([*segments, *parts]) if before else KeyIndex()
        indexed = PinnedInputs(pin.but(index=index) for pin in inputs)
        return cls(version, indexed, deleted, index, scratch)

    def now(self) -> pl.Series:
        time = str(self.version.manifest.settings.time)
        return present_in(self._schema[time], self.version).alias(time)

    def rows_of(self, ids: pl.Series, columns: Sequence[str]) -> pl.DataFrame:
        """Return the stored rows of these entities, and of any whose ids are spelled alike."""
        manifest = self.version.manifest
        names = [*manifest.settings.key_columns, *columns]
        none = pick(pl.LazyFrame(schema=self._schema), names, manifest.label).collect()
        found = self.index.find(self._parts, plainest(ids))
        rows = pl.concat([none, *(each[none.columns] for each in found)], how="vertical_relaxed")
        return rows.filter(~self.deleted.among(rows.columns[0], rows.to_series()))

    @cached_property
    def _schema(self) -> pl.Schema:
        with self.version.explaining_damage():
            return scan(
                self.version.locations()[:1], self.version.storage.reader_options()
            ).collect_schema()

    @cached_property
    def _parts(self) -> list[tuple[str, partial[tuple[pl.DataFrame, pl.Series]]]]:
        files = self.version.manifest.files
        return [
            (files[f"data/{p.name}"].sha256, partial(self._read, p)) for p in self.version.parts
        ]

    def _read(self, part: Path) -> tuple[pl.DataFrame, pl.Series]:
        manifest = self.version.manifest
        rows = pick(scan([part]), manifest.columns.source, manifest.label).collect()
        rows = rows.cast({pl.Categorical: pl.String, pl.Enum: pl.String})
        return rows, plainest(rows.get_column(str(manifest.settings.id)))


def plainest(ids: pl.Series) -> pl.Series:
    """Return the ids as text that is the same however they are spelled."""
    return folded(joined_key([ids]), FOLDS)
