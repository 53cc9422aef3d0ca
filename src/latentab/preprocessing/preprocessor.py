"""``Preprocessor``, which fits, saves and loads all the preprocessing for one encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl
import safetensors.numpy

from latentab import formats
from latentab.config import Learning
from latentab.encoders import encoder_class
from latentab.encoders.inputs import Inputs
from latentab.preprocessing.columns import Columns
from latentab.preprocessing.scaled import ScaledView
from latentab.preprocessing.text import cleaned
from latentab.preprocessing.treatment import sample_of

_FILE, _ARRAYS = "preparation.json", "preparation.safetensors"


@dataclass(frozen=True)
class Preprocessor:
    """The conversion to the typed view and, if the encoder takes it, to the scaled view."""

    columns: Columns
    scaled: ScaledView | None

    @classmethod
    def fit(
        cls, train: pl.DataFrame, config: Learning, barred: Mapping[str, str] | None = None
    ) -> Self:
        columns = Columns.fit(train, config, barred)
        if encoder_class(config.encoder).view == "typed":
            return cls(columns, None)
        typed = columns.transform(_with_few_texts(train, columns, config))
        return cls(columns, ScaledView.fit(typed, columns, config.preparation.max_levels))

    def for_encoder(self, typed: Inputs) -> Inputs:
        """Convert rows in the typed view to the view that the encoder takes."""
        return self.scaled.transform(typed) if self.scaled else typed

    def save(self, folder: Path) -> None:
        arrays = self.columns.arrays()
        scaled = self.scaled and self.scaled.to_json()
        formats.write("preparation", folder / _FILE, columns=self.columns.to_json(), scaled=scaled)
        if arrays:
            (folder / _ARRAYS).write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = formats.read("preparation", folder / _FILE)
        scaled = stored["scaled"] and ScaledView.from_json(stored["scaled"])
        has_text = any("text" in column for column in stored["columns"]["columns"])
        arrays = safetensors.numpy.load((folder / _ARRAYS).read_bytes()) if has_text else {}
        return cls(Columns.from_json(stored["columns"], arrays), scaled)


def _with_few_texts(train: pl.DataFrame, columns: Columns, config: Learning) -> pl.DataFrame:
    """Return the rows with each text column set to null outside a random sample.

    Encoding text is slow, and a sample is enough to estimate the ranges for scaling.
    """
    thinned = []
    for column in columns.texts:
        values = cleaned(train.get_column(column.name), config.text.max_characters)
        kept = sample_of(values.is_not_null().arg_true(), config.text.sample_rows, config.seed)
        thinned.append(values.clear(len(values)).scatter(kept, values.gather(kept)))
    return train.with_columns(thinned)
