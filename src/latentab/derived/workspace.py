"""The columns that derive steps read and add to."""

from collections.abc import Iterator, Mapping

import polars as pl

from latentab.derived.base import Step, Warn
from latentab.derived.missing import Missing, cleaned_name
from latentab.errors import InputError, did_you_mean
from latentab.readers.source import Source


class Workspace(Mapping[str, pl.Series]):
    """A mapping of the columns that steps can read: the source's, and those derived so far.

    A source column is read when it is first needed, and is then cached.
    """

    def __init__(self, source: Source, warn: Warn) -> None:
        self.source, self.warn = source, warn
        self.made: dict[str, pl.Series] = {}
        self._cache: dict[str, pl.Series] = {}

    def __getitem__(self, name: str) -> pl.Series:
        if name not in self._cache:
            if name not in self.source.schema:
                raise KeyError(name)
            self._cache[name] = self.source.read([name]).to_series()
        return self._cache[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self.source.schema, **self.made})

    def __len__(self) -> int:
        return len(list(iter(self)))

    @property
    def frame(self) -> pl.DataFrame:
        return pl.DataFrame(self.made)

    def run(self, step: Step, position: int, references: dict[int, pl.DataFrame]) -> list[str]:
        """Apply a step, add its columns to the workspace, and return their names.

        If the step has a calendar or side table, it is put in ``references`` under ``position``.
        """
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
            self.made[name] = self._cache[name] = values.alias(name)
            # Later steps that read the original name get the cleaned values too.
            if name in cleaned:
                self._cache[cleaned[name]] = values.alias(cleaned[name])
        return list(made)
