"""The entities that ``delete`` has removed, which no later version may hold."""

import hashlib
import unicodedata
from functools import cached_property
from typing import TYPE_CHECKING, Self

from pydantic import Field

from latentab.base.errors import DamageError
from latentab.feature_store.state import StateFile

if TYPE_CHECKING:
    import polars as pl

    from latentab.feature_store.layout import FeatureSet


class Deleted(StateFile):
    FILE = "deleted.json"
    WAY_BACK = (
        "Restore it from a backup, or run 'latentab delete {name} KEYS' with every entity that "
        "was ever deleted."
    )

    hashes: dict[str, list[str]] = Field(default_factory=dict)
    """For each id column, the hashes of its deleted values. The values themselves are not kept."""
    n_undone: int = 0
    """How often entities have been let back in. Unchanged sources are then read again."""

    @classmethod
    def of(cls, feature_set: "FeatureSet") -> Self:
        found = super().of(feature_set)
        if found.model_fields_set or not (numbers := feature_set.numbers()):
            return found
        try:
            had_some = feature_set.version(numbers[-1]).manifest.deleted
        except DamageError:
            return found
        if had_some and feature_set.storage.read(cls.FILE) is None:
            way_back = cls.WAY_BACK.format(name=feature_set.name)
            raise DamageError(f"{feature_set.storage.location(cls.FILE)} is missing. {way_back}")
        return super().of(feature_set) if had_some else found

    def __bool__(self) -> bool:
        return any(self.hashes.values())

    @cached_property
    def digest(self) -> str | None:
        """Identifies this list, so that a version can record which one it follows."""
        return _hash(repr(sorted(self.hashes.items()))) if self.hashes else None

    def changed(self, column: str, values: "pl.Series", undo: bool = False) -> Self:
        """Return the list with these values added or, with ``undo``, taken out."""
        from latentab.data.kinds import as_text

        before = set(self.hashes.get(column, ()))
        given = {each for text in as_text(values) for each in _hashes(text)}
        after = sorted(before - given if undo else before | given)
        return type(self)(hashes={**self.hashes, column: after}, n_undone=self.n_undone + undo)

    def among(self, column: str, values: "pl.Series") -> "pl.Series":
        """Return a mask of the values of the id column ``column`` that have been deleted."""
        from latentab.data.kinds import as_text

        texts, known = as_text(values), set(self.hashes.get(column, ()))
        distinct = texts.drop_nulls().unique() if known else texts.clear()
        gone = (
            distinct.filter([not known.isdisjoint(_hashes(text)) for text in distinct])
            if known
            else distinct
        )
        return texts.is_in(gone.implode()).fill_null(False)


def _hashes(text: str) -> list[str]:
    """An id is known as it is written, and also without surrounding space in one Unicode form."""
    return [_hash(each) for each in {text, unicodedata.normalize("NFC", text.strip())}]


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()
