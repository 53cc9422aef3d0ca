"""Which of a model's inputs come from each source column."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from latentab.derived.derivation import Derivation
from latentab.encoders.inputs import Inputs
from latentab.preprocessing.columns import Columns
from latentab.readers.source import Source


@dataclass(frozen=True)
class SourceColumn:
    """A column of the table, a side table or a log, with every input that is made from it."""

    name: str
    numbers: list[int]
    codes: list[int]

    def overwrite(self, typed: Inputs, donors: Inputs, rows: np.ndarray) -> None:
        """Give those ``rows`` the values of ``donors``, which has one row or one for each."""
        typed.numbers[rows[:, None], self.numbers] = donors.numbers[:, self.numbers]
        typed.codes[rows[:, None], self.codes] = donors.codes[:, self.codes]

    def replaced(self, typed: Inputs, donors: Inputs) -> Inputs:
        self.overwrite(changed := copy_of(typed), donors, np.arange(len(typed)))
        return changed


def source_columns(columns: Columns, derivation: Derivation, rows: Source) -> list[SourceColumn]:
    """``rows`` must have the source columns that the derivation needs."""
    origins, names = derivation.origins(rows), columns.names
    found = defaultdict[str, tuple[list[int], list[int]]](lambda: ([], []))
    for kind, sources in enumerate((columns.number_sources, columns.category_sources)):
        for position, source in enumerate(sources):
            for origin in origins.get(names[source], [names[source]]):
                found[origin][kind].append(position)
    return [SourceColumn(name, *places) for name, places in found.items()]


def whole_logs(sources: list[SourceColumn], derivation: Derivation) -> list[SourceColumn]:
    """Return each log as one column. Its own columns can stand in for each other, so each alone
    may seem to matter little."""
    logs = []
    for name in dict.fromkeys(h.name for h in derivation.histories if not h.is_own_past):
        if len(own := [source for source in sources if source.name.startswith(f"{name}.")]) > 1:
            numbers = [place for source in own for place in source.numbers]
            codes = [place for source in own for place in source.codes]
            logs.append(SourceColumn(f"{name}.*", numbers, codes))
    return logs


def copy_of(typed: Inputs) -> Inputs:
    return replace(typed, numbers=typed.numbers.copy(), codes=typed.codes.copy())


def stacked(parts: list[Inputs]) -> Inputs:
    numbers, codes = zip(*((part.numbers, part.codes) for part in parts), strict=True)
    return replace(parts[0], numbers=np.vstack(numbers), codes=np.vstack(codes))
