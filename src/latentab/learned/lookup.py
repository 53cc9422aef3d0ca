"""A category column's vectors, as a small table that anyone can join."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError, check_format, did_you_mean, quoted
from latentab.data.kinds import as_number, as_text
from latentab.readers.source import blaming, open_source

FORMAT_VERSION = 1
_METADATA = "latentab"


@dataclass(frozen=True)
class Lookup:
    values: pl.Series
    """The categories, in a series named after the column. A null stands for a missing value."""
    vectors: np.ndarray
    unknown: np.ndarray
    """The vector of any other value. It is kept in the metadata, since it has no key to join on."""

    @property
    def size(self) -> int:
        return self.vectors.shape[1]

    def nearest(self, value: str, count: int) -> list[dict[str, Any]]:
        """Return the ``count`` categories closest to ``value``, by Euclidean distance."""
        texts = as_text(self.values)
        if (position := texts.index_of(value)) is None:
            hint = did_you_mean(value, texts.drop_nulls())
            raise InputError(
                f"column {self.values.name!r} had no value {value!r} in training. {hint}"
            )
        distances = np.linalg.norm(self.vectors - self.vectors[position], axis=1)
        others = [
            int(i)
            for i in np.argsort(distances, kind="stable")
            if i != position and texts[int(i)] is not None
        ]
        return [{"value": texts[i], "distance": float(distances[i])} for i in others[:count]]

    def write(self, path: Path, names: list[str], origin: dict[str, Any]) -> None:
        table = pl.DataFrame(
            [self.values, *(pl.Series(n, v) for n, v in zip(names, self.vectors.T, strict=True))]
        )
        details = {"format_version": FORMAT_VERSION, "unknown": self.unknown.tolist(), **origin}
        table.write_parquet(path, metadata={_METADATA: json.dumps(details)})

    @classmethod
    def read(cls, path: str | Path) -> tuple[Self, dict[str, Any]]:
        """Read a table whose first column is the category and whose others are its vector.

        Return it with the metadata that ``write`` stored, if there is any.
        """
        source = open_source(path)
        table, details = source.read(), {}
        with blaming(source.label):
            if source.files[0].suffix == ".parquet":
                metadata = pl.read_parquet_metadata(source.files[0].read_bytes())
                details = json.loads(metadata.get(_METADATA, "{}"))
                check_format("it", details.get("format_version", 1), FORMAT_VERSION)
            if table.width < 2 or table.is_empty():
                raise InputError(
                    "a lookup needs rows of a category, then the numbers of its vector."
                )
            values, *numbers = table.get_columns()
            vectors = np.column_stack([as_number(column).cast(pl.Float32) for column in numbers])
            if (bad := ~np.isfinite(vectors)).any():
                name = numbers[bad.any(axis=0).argmax()].name
                raise InputError(f"column {name!r} has missing or infinite numbers.")
            if len(twice := values.filter(as_text(values).is_duplicated())):
                raise InputError(
                    f"column {values.name!r} repeats {quoted(twice.unique(maintain_order=True))}."
                )
        unknown = np.array(details.get("unknown", vectors.mean(axis=0)), np.float32)
        return cls(values, vectors, unknown), details
