"""What versions hold of the deleted entities: their rows, and the values that only they have."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from latentab.data.kinds import as_text, kind_of
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import pick, scan


@dataclass(frozen=True)
class Traces:
    deleted: Deleted
    rows: dict[str, list[pl.DataFrame]]
    """Their stored rows, by the space of the version that holds them."""
    values: dict[str, set[str]]
    """For each column, the categories that no other row has, such as an e-mail address."""
    holders: set[int]
    """The versions that hold any of their rows."""

    @classmethod
    def find(cls, versions: Iterable[Version], deleted: Deleted) -> Self:
        """A file that several versions share is read once."""
        rows, values = defaultdict(list), defaultdict[str, set[str]](set)
        seen: dict[str, tuple[Path, bool]] = {}
        holders = set()
        for version in versions:
            manifest, config = version.manifest, version.manifest.settings
            for name, record in manifest.files.items():
                if not name.startswith(("data/", "superseded/")):
                    continue
                if record.sha256 not in seen:
                    version.check(name)
                    mask = deleted_rows(path := version.file(name), deleted)
                    seen[record.sha256] = path, bool(mask.any())
                    if mask.any():
                        rows[manifest.space].append(own := scan([path]).collect().filter(mask))
                        for column in _categories(own, config.categorical, config.target):
                            values[column.name].update(as_text(column).drop_nulls())
                if seen[record.sha256][1]:
                    holders.add(version.number)
        for path, _ in seen.values():
            stored = scan([path])
            if names := [name for name in stored.collect_schema() if values.get(name)]:
                for column in (
                    pick(stored, names, "").collect().filter(~deleted_rows(path, deleted))
                ):
                    texts = as_text(column).unique()
                    values[column.name] -= set(texts.filter(texts.is_in([*values[column.name]])))
        return cls(deleted, dict(rows), dict(values), holders)

    def among(self, column: str, values: pl.Series) -> pl.Series:
        """Return a mask of the values that belong to the deleted entities alone."""
        own = pl.Series([*self.values.get(column, ())], dtype=pl.String).implode()
        return self.deleted.among(column, values) | as_text(values).is_in(own).fill_null(False)


def deleted_rows(part: Path, deleted: Deleted) -> pl.Series:
    """Return a mask of the rows in one of a version's files that belong to deleted entities."""
    rows = scan([part])
    names = [name for name in rows.collect_schema() if deleted.hashes.get(name)]
    mask = pl.repeat(False, rows.select(pl.len()).collect().item(), eager=True)
    for values in pick(rows, names, "").collect() if names else ():
        mask |= deleted.among(values.name, values)
    return mask


def _categories(rows: pl.DataFrame, named: list[str], target: str | None) -> Iterator[pl.Series]:
    for values in rows:
        is_category = kind_of(values.dtype) == "text" or values.name in named
        if is_category and values.name not in (target, "_split"):
            yield values
