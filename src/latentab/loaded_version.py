"""A version's fitted parts in memory. Everything that applies a version to rows goes through it."""

from functools import cached_property
from pathlib import Path
from typing import Self

from latentab.derived.base import Warn
from latentab.derived.derivation import Derivation
from latentab.derived.rows import DerivedRows
from latentab.evaluation.predictor import Predictor
from latentab.feature_store.files import files_in
from latentab.feature_store.layout import VersionFolder
from latentab.learned.model import FeatureModel
from latentab.learned.network import NETWORK_FILES
from latentab.learned.scorer import SCORER_FILES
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
        """Open the files that ``artifact_files`` lists."""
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

    @cached_property
    def needs(self) -> dict[str, str]:
        """The source columns that rows must have, with the types that they had in training."""
        return self.derivation.needed_for(self.model.preprocessor.columns.types)

    def require_columns(self, given: Source, label: str) -> None:
        """Refuse rows that lack a needed column. ``label`` names this version in the message."""
        for name in self.needs:
            given.require(name, f"which {label} needs")

    def derive(self, given: Source, warn: Warn) -> DerivedRows:
        return DerivedRows.replayed(self.derivation, given, warn)

    def artifact_files(self, predictor: Path | None) -> dict[str, Path]:
        """Return, by name, the files of an MLflow model: the encoder, or else that predictor."""
        files = files_in(self._encoder)
        if predictor:
            candidate = Predictor.candidate_in(predictor)
            unused = NETWORK_FILES * candidate.is_raw + SCORER_FILES * (not candidate.needs_trees)
            files = {name: path for name, path in files.items() if not name.startswith(unused)}
            files |= {f"{_PREDICTOR}/{name}": path for name, path in files_in(predictor).items()}
        return files | {f"{_DERIVED}/{n}": path for n, path in files_in(self._derived).items()}
