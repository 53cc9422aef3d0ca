"""The entities that ``delete`` has removed, which no later version may hold."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Self

from pydantic import Field

from latentab.base.errors import DamageError
from latentab.feature_store.state import StateFile

if TYPE_CHECKING:
    import polars as pl

    from latentab.data.keys import Fold
    from latentab.feature_store.layout import FeatureSet


class Deleted(StateFile):
    FILE = "deleted.json"
    WAY_BACK = (
        "Restore it from a backup, or run 'latentab delete {name} KEYS' with every entity that "
        "was ever deleted."
    )

    format_version: int = 2
    hashes: dict[str, list[str]] = Field(default_factory=dict)
    """For each id column, the hashes of its deleted values. The values themselves are not kept.

    In front of each are the differences in spelling that do not count, as in ``space+case:HASH``.
    Format 1 has the hash alone, of the value as the table spelled it.
    """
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

    def adding(self, ids: "pl.Series", stored: "pl.Series", exactly: bool = False) -> Self:
        """Return the list with these ids, in every spelling that the ``stored`` ones allow.

        So deleting ``007`` takes a log's ``7`` too, unless the table has ever told such ids apart.
        """
        from latentab.data.keys import folded, folds_for
        from latentab.data.kinds import as_text

        column, given, known = ids.name, as_text(ids), as_text(stored).drop_nulls().unique()
        earlier = list(filter(None, map(_folds, self._prefixes.get(column, ()))))
        folds = [f for f in folds_for(known) if not exactly and all(f in own for own in earlier)]
        meanings, others = folded(given, folds), known.filter(~known.is_in(given.implode()))
        # An id that is or was a row's own must not take another row with it.
        is_own = given.is_in(known.implode()) | self.among(column, given)
        is_exact = is_own & meanings.is_in(folded(others, folds).implode())
        new = _entries(given.filter(is_exact), ":")
        new |= _entries(meanings.filter(~is_exact), "+".join(folds) + ":")
        return self._with(column, {*self.hashes.get(column, ())} - _entries(given, "") | new)

    def undoing(self, ids: "pl.Series") -> Self:
        from latentab.data.keys import folded
        from latentab.data.kinds import as_text

        left, given = set(self.hashes.get(ids.name, ())), as_text(ids)
        for prefix in self._prefixes.get(ids.name, ()):
            left -= _entries(folded(given, _folds(prefix)), prefix)
        return self._with(ids.name, left, n_undone=1)

    def among(self, column: str, values: "pl.Series", folds: "Sequence[Fold]" = ()) -> "pl.Series":
        """Return a mask of the values of the id column ``column`` that have been deleted.

        ``folds`` are those of the log that the values are from. Only format 1 needs them.
        """
        from latentab.data.keys import folded, other_spellings
        from latentab.data.kinds import as_text

        texts, known = as_text(values), self._known.get(column, set())
        distinct = texts.drop_nulls().unique() if known else texts.clear()
        gone: set[str] = set()
        for prefix in self._prefixes.get(column, ()):
            forms = (
                [folded(distinct, _folds(prefix))] if prefix else other_spellings(distinct, folds)
            )
            for form in forms:
                is_gone = [not known.isdisjoint(_hashes(text, prefix)) for text in form]
                gone.update(compress(distinct.to_list(), is_gone))
        return texts.is_in([*gone]).fill_null(False)

    def _with(self, column: str, entries: set[str], n_undone: int = 0) -> Self:
        hashes = {**self.hashes, column: sorted(entries)}
        return type(self)(hashes=hashes, n_undone=self.n_undone + n_undone)

    @cached_property
    def _known(self) -> dict[str, set[str]]:
        return {column: set(entries) for column, entries in self.hashes.items()}

    @cached_property
    def _prefixes(self) -> dict[str, set[str]]:
        """What stands in front of each column's hashes. For format 1, that is nothing."""
        return {c: {e[: e.find(":") + 1] for e in own} for c, own in self.hashes.items()}


def _folds(prefix: str) -> "list[Fold]":
    from latentab.data.keys import FOLDS

    return [fold for fold in FOLDS if fold in prefix]


def _entries(texts: Iterable[str], prefix: str) -> set[str]:
    return {each for text in texts for each in _hashes(text, prefix)}


def _hashes(text: str, prefix: str) -> list[str]:
    """An id is known as it is written, and also without surrounding space in one Unicode form."""
    return [prefix + _hash(each) for each in {text, unicodedata.normalize("NFC", text.strip())}]


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()
