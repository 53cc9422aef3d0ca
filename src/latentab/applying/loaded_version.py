"""A version's fitted parts in memory."""

from functools import cached_property
from pathlib import Path
from typing import Self

from latentab.derived.derivation import Derivation
from latentab.evaluation.predictor import Predictor
from latentab.feature_store.files import files_in
from latentab.feature_store.layout import Version, VersionFolder
from latentab.inputs.collection import PinnedInputs
from latentab.learned.folds import NO_FOLD
from latentab.learned.model import FeatureModel
from latentab.learned.network import NETWORK_FILES
from latentab.learned.scorer import SCORER_FILES
from latentab.learned.training_folds import FOLDS_FILE, TrainingFolds
from latentab.readers.source import Source, open_source

# An MLflow model's files are the feature model's, with this folder and the derivation among them.
_PREDICTOR = "predictor"


class LoadedVersion:
    """The derivation, its inputs, the feature model and the champion, each read when first used."""

    def __init__(
        self, files: VersionFolder, encoder: Path, champion: Path, device: str = "cpu"
    ) -> None:
        self._files, self._encoder, self._champion, self._device = files, encoder, champion, device

    @classmethod
    def of(cls, version: VersionFolder, device: str = "cpu") -> Self:
        return cls(version, version.encoder, version.champion, device)

    @classmethod
    def from_artifact(cls, folder: Path) -> Self:
        return cls(VersionFolder(folder), folder, folder / _PREDICTOR)

    @cached_property
    def derivation(self) -> Derivation:
        return Derivation.load(self._files)

    @cached_property
    def inputs(self) -> PinnedInputs:
        return PinnedInputs.load(self._files)

    @cached_property
    def model(self) -> FeatureModel:
        return FeatureModel.load(self._encoder, self._device)

    @cached_property
    def champion(self) -> Predictor | None:
        """None for a version that was made without a target."""
        return Predictor.load(self._champion, self.model) if self._champion.exists() else None

    @cached_property
    def training_folds(self) -> TrainingFolds:
        """A version that has no record of them has its rows to tell."""
        version = self._files
        if (self._encoder / FOLDS_FILE).exists() or not isinstance(version, Version):
            return TrainingFolds.load(self._encoder)
        if not version.manifest.encoder.cross_fitted:
            return TrainingFolds()
        version.check("data")
        rows = open_source(version.data)
        folds = rows.read(["_fold"]).to_series().fill_null(NO_FOLD).to_numpy()
        return TrainingFolds.of_table(self.model, rows, folds, version.manifest.settings)

    @cached_property
    def needs(self) -> dict[str, str]:
        """The source columns that rows must have, with the types that they had in training."""
        return self.derivation.needed_for(self.model.preprocessor.columns.types)

    def require_columns(self, given: Source, label: str) -> None:
        """Refuse rows that lack a needed column. ``label`` names this version in the message."""
        for name in self.needs:
            given.require(name, f"which {label} needs")

    def artifact_files(self, predictor: Path | None) -> dict[str, Path]:
        """Return, by name, the fitted files of an MLflow model of the encoder or a predictor."""
        files = files_in(self._encoder)
        if predictor:
            candidate = Predictor.candidate_in(predictor)
            unused = NETWORK_FILES * candidate.is_raw + SCORER_FILES * (not candidate.needs_trees)
            unused += (FOLDS_FILE,)
            files = {name: path for name, path in files.items() if not name.startswith(unused)}
            files |= {f"{_PREDICTOR}/{name}": path for name, path in files_in(predictor).items()}
        return files
