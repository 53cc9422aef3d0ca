"""The fitted preparation as one object: the typed view, and the view that the encoder reads."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from latentab.config import RunConfig
from latentab.encoders import encoder_class
from latentab.encoders.inputs import Inputs
from latentab.errors import check_format
from latentab.preparation.columns import Columns
from latentab.preparation.scaled import ScaledView

FORMAT_VERSION = 1
_FILE = "preparation.json"


@dataclass(frozen=True)
class Preparation:
    columns: Columns
    scaled: ScaledView | None

    @classmethod
    def fit(cls, train: pl.DataFrame, config: RunConfig) -> Self:
        columns = Columns.fit(train, config)
        if encoder_class(config.encoder).view == "typed":
            return cls(columns, None)
        levels = config.preparation.max_levels
        return cls(columns, ScaledView.fit(columns.transform(train), columns, levels))

    def for_encoder(self, typed: Inputs) -> Inputs:
        return self.scaled.transform(typed) if self.scaled else typed

    def save(self, folder: Path) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "columns": self.columns.to_json(),
            "scaled": self.scaled and self.scaled.to_json(),
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _FILE).write_text(json.dumps(stored))

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = json.loads((folder / _FILE).read_bytes())
        check_format(folder / _FILE, stored["format_version"], FORMAT_VERSION)
        scaled = stored["scaled"] and ScaledView.from_json(stored["scaled"])
        return cls(Columns.from_json(stored["columns"]), scaled)
