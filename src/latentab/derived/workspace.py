"""The columns that derive steps read and add to."""

from collections.abc import Iterator, Mapping

import polars as pl

from latentab.data.kinds import as_datetime
from latentab.derived.base import Step, Warn
from latentab.derived.missing import Missing, cleaned_name
from latentab.errors import InputError, did_you_mean
from latentab.readers.source import Source


class Workspace(Mapping[str, pl.Series]):
    """The columns that steps see: the source's, read on demand, and those made so far."""

    def __init__(self, source: Source, warn: Warn, types: Mapping[str, str] | None = None) -> None:
        self.source, self.warn, self._types = source, warn, types or {}
        self.made: dict[str, pl.Series] = {}
        self._held: dict[str, pl.Series] = {}

    def __getitem__(self, name: str) -> pl.Series:
        if name not in self._held:
            if name not in self.source.schema:
                raise KeyError(name)
            values, first_type = self.source.read([name]).to_series(), self._types.get(name, "")
            # pandas has no plain date, and a CSV of midnights reads as one; but they are not alike.
            if first_type.startswith("Date"):
                values = as_datetime(values).cast(
                    pl.Date if first_type == "Date" else pl.Datetime("us")
                )
            self._held[name] = values
        return self._held[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self.source.schema, **self.made})

    def __len__(self) -> int:
        return len(list(iter(self)))

    @property
    def frame(self) -> pl.DataFrame:
        return pl.DataFrame(self.made)

    def run(self, step: Step, position: int, references: dict[int, pl.DataFrame]) -> list[str]:
        for name in step.reads:
            if name not in self:
                raise InputError(
                    f"{self.source.label} has no column {name!r}. {did_you_mean(name, self)}"
                )
        if (reference := step.reference(self, references.get(position))) is not None:
            references[position] = reference
        made = step.apply(self, references.get(position, pl.DataFrame()), self.warn)
        cleaned = {cleaned_name(name): name for name in step.reads if isinstance(step, Missing)}
        for name, values in made.items():
            if name in self.made and name not in cleaned:
                raise InputError(
                    f"an earlier step makes {name!r} too. Give one of them another name."
                )
            self.made[name] = self._held[name] = values.alias(name)
            if name in cleaned:  # later steps see a cleaned column under its own name too
                self._held[cleaned[name]] = values.alias(cleaned[name])
        return list(made)
