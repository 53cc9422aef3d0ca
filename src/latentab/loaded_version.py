"""A version's fitted parts in memory. Everything that applies a version to rows goes through it."""

from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl

from latentab.derived.base import Warn
from latentab.derived.derivation import Derivation
from latentab.derived.rows import DerivedRows, derived_frame
from latentab.evaluation.predictor import Predictor
from latentab.feature_store.layout import VersionFolder
from latentab.learned.model import FeatureModel
from latentab.readers.source import Source

# An MLflow model's files are the feature model's, with these two folders among them.
_DERIVED, _PREDICTOR = "derived", "predictor"


class LoadedVersion:
    """The derivation, the feature model and the champion. Each is read when it is first used."""

    def __init__(self, derived: Path, encoder: Path, champion: Path, device: str = "cpu") -> None:
        self._derived, self._encoder, self._champion = derived, encoder, champion
        self._device = device

    @classmethod
    def of(cls, version: VersionFolder, device: str = "cpu") -> Self:
        return cls(version.derived, version.encoder, version.champion, device)

    @classmethod
    def from_artifact(cls, folder: Path) -> Self:
        """Open what ``save_artifact`` wrote."""
        return cls(folder / _DERIVED, folder, folder / _PREDICTOR)

    @cached_property
    def derivation(self) -> Derivation:
        return Derivation.load(self._derived)

    @cached_property
    def model(self) -> FeatureModel:
        return FeatureModel.load(self._encoder, self._device)

    @cached_property
    def champion(self) -> Predictor | None:
        """None for a version that was made without a target."""
        return Predictor.load(self._champion, self.model) if self._champion.exists() else None

    @property
    def needs(self) -> dict[str, str]:
        """The source columns that rows must have, with the types that they had in training."""
        return self.derivation.needed_for(self.model.preprocessor.columns.types)

    def require_columns(self, given: Source, label: str) -> None:
        """Refuse rows that lack a needed column. ``label`` names this version in the message."""
        for name in self.needs:
            given.require(name, f"which {label} needs")

    def derive(self, given: Source, warn: Warn) -> DerivedRows:
        return DerivedRows.replayed(self.derivation, given, warn)

    def apply(self, frame: pl.DataFrame, warn: Warn) -> pl.DataFrame:
        """Return for each source row its prediction or, without a champion, its learned columns."""
        if self.derivation:
            frame = derived_frame(self.derivation, frame, warn)
        return self.champion.predict(frame) if self.champion else self.model.transform(frame)


def save_artifact(folder: Path, model: FeatureModel | Predictor, derivation: Derivation) -> None:
    """Write the files of an MLflow model."""
    (model.feature_model if isinstance(model, Predictor) else model).save(folder)
    derivation.save(folder / _DERIVED)
    if isinstance(model, Predictor):
        model.save(folder / _PREDICTOR)
