"""A table with its derived columns, seen as the rows that were given or as one row a group."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from latentab.config import USUAL_SILENCE, RunConfig
from latentab.data.kinds import as_flag, as_text
from latentab.derived.base import Warn
from latentab.derived.derivation import Derivation
from latentab.readers.source import Source


class DerivedRows:
    """Unless groups are collapsed, all of its views have the same rows."""

    def __init__(self, given: Source, derivation: Derivation, columns: pl.DataFrame) -> None:
        self.derivation = derivation
        """With whatever these rows add to its calendars."""
        self.members = given.beside(columns)
        """The rows that were given, with their derived columns."""

    @classmethod
    def declared(cls, config: RunConfig, given: Source, warn: Warn) -> Self:
        """Make the columns that a config asks for."""
        return cls(given, *Derivation.declared(config, given, warn))

    @classmethod
    def replayed(cls, derivation: Derivation, given: Source, warn: Warn) -> Self:
        """Make the columns that a stored version has."""
        return cls(given, *derivation.replay(given, warn))

    def one_per_group(self) -> Source:
        """Return the rows as the store holds them."""
        if not self.derivation.group:
            return self.members
        return Source.of(self.members.read()[np.unique(self._leads)], self.members.label)

    def one_per_member(self, columns: Sequence[str] | None = None) -> Source:
        """Return, in the place of each given row, the row that represents its group."""
        if not self.derivation.group:
            return self.members
        return Source.of(self.members.read(columns)[self._leads], self.members.label)

    def check_groups(self, target: str | None, warn: Warn) -> None:
        """Warn where it is not clear which row should represent a group."""
        if not self.derivation.group:
            return
        leads, flag = self._leads, self.derivation.lead
        if flag:
            flags = as_flag(self.members.read([flag]).to_series()[np.unique(leads)])
            if n_leaderless := (~flags).sum():
                warn(
                    f"{n_leaderless:,} groups have no row flagged by {flag!r}; their first "
                    "row stands for them."
                )
        elif target is not None and target in self.members.schema:
            labels = as_text(self.members.read([target]).to_series())
            if n_split := len(np.unique(leads[labels.ne_missing(labels[leads]).to_numpy()])):
                warn(
                    f"the rows of {n_split:,} groups differ in {target!r}, and the first row's "
                    "label is used. groups.lead can name a column that flags the row to use."
                )

    def silences(self) -> dict[str, float]:
        """Return, by step, how long its log has been silent at the newest row's time."""
        found: dict[str, float] = {}
        for history in self.derivation.histories:
            if not history.is_own_past:
                found[history.definition.prefix] = history.silence(history.place(self.members))
        return found

    def check_logs(self, warn: Warn, remedy: str = "") -> None:
        """Warn if rows are so much later than a log's end that it must be lacking events."""
        silences = self.silences()
        for history in self.derivation.histories:
            definition, end = history.definition, history.log.extent.last
            if end is not None and silences.get(definition.prefix, 0) > USUAL_SILENCE:
                warn(
                    f"the events of {definition.name!r} end on {definition.shown(end)}, long "
                    f"before the newest row, so the latest rows look inactive. {remedy}".strip()
                )

    @cached_property
    def _leads(self) -> np.ndarray:
        return self.derivation.leads(self.members)


def derived_frame(derivation: Derivation, frame: pl.DataFrame, warn: Warn) -> pl.DataFrame:
    """Return, for each row of a frame, the row that a version's models are given."""
    rows = DerivedRows.replayed(derivation, Source.of(frame, "the input"), warn)
    rows.check_logs(warn, "Load a version that was updated since.")
    return rows.one_per_member().read()
