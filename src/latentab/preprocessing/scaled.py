"""The scaled view of a table, which ReConTab and VIME take as input.

Missing values are imputed with the mean or the mode, categories are backward-difference coded, and
every column is min-max scaled to [0, 1].
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from latentab.encoders.inputs import FIRST_LEVEL, MISSING, UNSEEN, Inputs
from latentab.preprocessing.columns import Columns


@dataclass(frozen=True)
class ScaledView:
    """The fitted conversion from the typed view to the scaled view."""

    means: np.ndarray
    lows: np.ndarray
    spans: np.ndarray
    contrasts: list[np.ndarray]
    """For each categorical column, its coding matrix, of shape ``[levels + 1, levels - 1]``.

    The last row is used for categories that were not seen in training.
    """
    sources: tuple[int, ...]
    """For each output column, the position of the table column that it comes from."""

    @classmethod
    def fit(cls, train: Inputs, columns: Columns, max_levels: int) -> Self:
        lows = np.nanmin(train.numbers, axis=0)
        spans = np.nanmax(train.numbers, axis=0) - lows
        contrasts = [_contrasts(codes, max_levels) for codes in train.codes.T]
        coded = zip(columns.category_sources, contrasts, strict=True)
        return cls(
            means=np.asarray(np.nanmean(train.numbers, axis=0, dtype=np.float64), np.float32),
            lows=lows,
            spans=np.where(spans > 0, spans, np.float32(1)),
            contrasts=contrasts,
            sources=(*train.sources, *(source for source, table in coded for _ in table.T)),
        )

    def transform(self, typed: Inputs) -> Inputs:
        imputed = np.where(np.isnan(typed.numbers), self.means, typed.numbers)
        # New values may lie somewhat outside [0, 1], but an outlier must not dominate its row.
        blocks = [np.clip((imputed - self.lows) / self.spans, -1, 2)]
        for codes, lookup in zip(typed.codes.T, self._lookups, strict=True):
            blocks.append(lookup[np.minimum(codes, len(lookup) - 1)])
        return Inputs(np.hstack(blocks), typed.codes[:, :0], (), self.sources)

    @cached_property
    def _lookups(self) -> list[np.ndarray]:
        """The coding matrices, reordered so that a category code indexes them directly.

        A missing value gets the row of level 0, which is the mode.
        """
        special = {UNSEEN: -1, MISSING: 0}
        first = [special[code] for code in range(FIRST_LEVEL)]
        return [table[[*first, *range(len(table) - 1)]] for table in self.contrasts]

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name).tolist() for name in ("means", "lows", "spans")},
            "contrasts": [table.tolist() for table in self.contrasts],
            "sources": self.sources,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            **{name: np.array(stored[name], np.float32) for name in ("means", "lows", "spans")},
            contrasts=[np.array(table, np.float32) for table in stored["contrasts"]],
            sources=tuple(stored["sources"]),
        )


def _contrasts(codes: np.ndarray, max_levels: int) -> np.ndarray:
    """Return the scaled backward-difference coding matrix for one column.

    The rarest levels share the last level if there are more than ``max_levels``. An extra row, for
    unseen categories, is the mean over the training rows.
    """
    from category_encoders import BackwardDifferenceEncoder

    levels = np.clip(codes[codes != UNSEEN] - FIRST_LEVEL, 0, max_levels - 1)
    n_levels = int(levels.max()) + 1
    if n_levels == 1:
        return np.zeros((2, 1), np.float32)
    # The encoder orders levels by first appearance, so it is fitted on each level once, in order.
    ordered = np.arange(n_levels)[:, None]
    coded = BackwardDifferenceEncoder(cols=[0], return_df=False).fit_transform(ordered)
    scaled = (coded - coded.min(axis=0)) / np.ptp(coded, axis=0)
    mean = np.bincount(levels, minlength=n_levels) @ scaled / len(levels)
    return np.vstack([scaled, mean]).astype(np.float32)
