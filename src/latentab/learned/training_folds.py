"""``TrainingFolds``: recognising a training row, so that it gets its out-of-fold values again."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import safetensors.numpy

from latentab import formats
from latentab.config import Roles
from latentab.data.identity import loose_hashes
from latentab.data.kinds import as_clock
from latentab.data.spelling import in_own_type
from latentab.learned.folds import NO_FOLD
from latentab.learned.model import FeatureModel
from latentab.readers.source import Source

FOLDS_FILE = "training_folds.safetensors"
# If more rows than this share recur over time, so will later ones, which are no training rows.
_MAX_RECURRING = 0.01


@dataclass(frozen=True)
class FoldsInTime:
    """Where the folds follow the time, any row of the training period belongs to one: also a late
    or corrected one, which must not be embedded by a member that knows labels from after it."""

    column: str
    dtype: str
    starts: list[float]
    folds: list[int]
    end: float

    @classmethod
    def of(cls, times: pl.Series, folds: np.ndarray) -> Self | None:
        rows = pl.DataFrame({"at": as_clock(times), "fold": folds}).filter(folds != NO_FOLD)
        each = rows.group_by("at").agg(pl.min("fold"), n=pl.n_unique("fold")).sort("at")
        if each.is_empty() or (each["n"] > 1).all():
            return None
        first = each.filter(pl.col("fold").ne_missing(pl.col("fold").shift()))
        starts, own = first["at"].to_list(), first["fold"].to_list()
        return cls(times.name, str(times.dtype), starts, own, each["at"][-1])

    def find(self, times: pl.Series) -> np.ndarray:
        at = as_clock(in_own_type(times, self.dtype)).to_numpy()
        places = (np.searchsorted(self.starts, at, "right") - 1).clip(0)
        return np.where(at <= self.end, np.array(self.folds)[places], NO_FOLD)


@dataclass(frozen=True)
class TrainingFolds:
    """A row is known by the hash of its features or, if others share those, of its key too."""

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """Sorted."""
    folds: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))
    key: Sequence[str] = ()
    in_time: FoldsInTime | None = None

    def __bool__(self) -> bool:
        return bool(len(self.hashes) or self.in_time)

    @property
    def columns(self) -> list[str]:
        """Those that it reads, if a row has them, besides the features."""
        return list(dict.fromkeys([*self.key, *([self.in_time.column] if self.in_time else [])]))

    @classmethod
    def of(
        cls, hashes: np.ndarray, folds: np.ndarray, is_in_time: bool, keys: pl.DataFrame
    ) -> Self:
        """Take every row of a table. ``is_in_time`` says that only their time orders the folds."""
        rows = pl.DataFrame({"hash": hashes, "fold": folds.astype(np.int8)})
        is_clear = (pl.col("fold").min() == pl.col("fold").max()).over("hash")
        clear = rows.select(is_clear).to_series().to_numpy()
        if is_in_time and (~clear).mean() > _MAX_RECURRING:
            clear = np.zeros(len(rows), bool)
        found = rows.filter(clear)
        if keys.width and not clear.all():
            keyed = rows.filter(~clear).with_columns(
                hash=hashes[~clear] + loose_hashes(keys.filter(~clear))
            )
            found = pl.concat([found, keyed.filter(is_clear)])
        found = found.filter(pl.col("fold") != NO_FOLD).unique("hash").sort("hash")
        key = keys.columns if not clear.all() else []
        return cls(found["hash"].to_numpy(), found["fold"].to_numpy(), key)

    @classmethod
    def of_table(cls, model: FeatureModel, table: Source, folds: np.ndarray, roles: Roles) -> Self:
        if (folds == NO_FOLD).all():
            return cls()
        assert model.network is not None
        columns, key = model.preprocessor.columns, roles.stored_key or [*filter(None, [roles.time])]
        hashes = np.concatenate(list(map(columns.hashes, table.batches(columns.names))))
        is_in_time = len(model.network.serving) == 1 and roles.time not in columns.names
        return cls.of(hashes, folds, is_in_time, table.read(key) if key else pl.DataFrame())

    def with_times(self, table: Source, folds: np.ndarray, roles: Roles) -> Self:
        if roles.time is None:
            return self
        return replace(self, in_time=FoldsInTime.of(table.read([roles.time]).to_series(), folds))

    def find(self, hashes: np.ndarray, known: pl.DataFrame) -> np.ndarray:
        """Return each row's fold, or ``NO_FOLD``. ``known`` has any of the ``columns``."""
        folds, keys = np.full(len(hashes), NO_FOLD), None
        if self.in_time and self.in_time.column in known.columns:
            folds = self.in_time.find(known.get_column(self.in_time.column))
        if self.key and {*self.key} <= {*known.columns}:
            keys = known[list(self.key)]
        for own in self._spellings(hashes, keys) if len(self.hashes) else ():
            places = self.hashes.searchsorted(own).clip(max=len(self.hashes) - 1)
            folds = np.where(self.hashes[places] == own, self.folds[places], folds)
        return folds

    def without(self, hashes: np.ndarray, keys: pl.DataFrame | None) -> Self:
        kept = ~np.isin(self.hashes, np.concatenate(self._spellings(hashes, keys)))
        return replace(self, hashes=self.hashes[kept], folds=self.folds[kept])

    def save(self, folder: Path) -> None:
        if self:
            self.write(folder / FOLDS_FILE)

    def write(self, path: Path) -> None:
        details: dict[str, object] = {
            "format_version": formats.newest("training folds"),
            "key": list(self.key),
        }
        details["in_time"] = self.in_time and asdict(self.in_time)
        arrays = {"hashes": self.hashes, "folds": self.folds}
        path.write_bytes(safetensors.numpy.save(arrays, {"latentab": json.dumps(details)}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (path := folder / FOLDS_FILE).exists():
            return cls()
        with safetensors.safe_open(path, "numpy") as file:
            details = formats.upgraded(
                "training folds", json.loads(file.metadata()["latentab"]), path
            )
            in_time = FoldsInTime(**details["in_time"]) if details["in_time"] else None
            return cls(file.get_tensor("hashes"), file.get_tensor("folds"), details["key"], in_time)

    @staticmethod
    def _spellings(hashes: np.ndarray, keys: pl.DataFrame | None) -> list[np.ndarray]:
        return [hashes] if keys is None else [hashes, hashes + loose_hashes(keys)]
