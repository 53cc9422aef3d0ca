"""The columns that derive steps read and add to."""

from collections.abc import Iterator, Mapping

import polars as pl

from latentab.base.errors import InputError, Warn, did_you_mean
from latentab.derived.base import Step
from latentab.derived.missing import Missing, cleaned_name
from latentab.inputs.pinned import PinnedInput
from latentab.readers.source import Source


class Workspace(Mapping[str, pl.Series]):
    """A mapping of the columns that steps can read: the source's, and those derived so far.

    A source column is read when it is first needed, and is then cached.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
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

    def require(self, step: Step) -> None:
        for name in step.reads:
            if name not in self:
                raise InputError(
                    f"{self.source.label} has no column {name!r}. {did_you_mean(name, self)}"
                )

    def run(self, step: Step, pinned: PinnedInput, warn: Warn) -> list[str]:
        """Apply a step, add its columns to the workspace, and return their names."""
        made = step.apply(self, pinned, warn)
        for name, values in made.items():
            if name in self.made and not isinstance(step, Missing):
                raise InputError(
                    f"an earlier step makes {name!r} too. Give one of them another name."
                )
            self.made[name] = self._cache[name] = values.alias(name)
        self.pass_over(step)
        return list(made)

    def pass_over(self, step: Step) -> None:
        """After a ``missing`` step, later ones get the cleaned values under the original name."""
        for name in step.columns if isinstance(step, Missing) else ():
            self._cache[name] = self[cleaned_name(name)].alias(name)
