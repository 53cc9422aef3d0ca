"""``FeatureModel`` turns rows into learned columns, for the store, the commands and MLflow."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from latentab import formats
from latentab.data.target import Target
from latentab.encoders.inputs import Inputs
from latentab.learned.folds import NO_FOLD
from latentab.learned.network import Network
from latentab.learned.scorer import Scorer
from latentab.models.base import Matrix
from latentab.models.links import to_scores
from latentab.preprocessing.preprocessor import Preprocessor

_DESCRIPTION = "model.json"
_SUFFIX = "_latentab"
_WEIGHED_ROWS, _WEIGHED_CELLS = 1000, 1_000_000


@dataclass(frozen=True)
class Features:
    """The inputs that a downstream model can be given for some rows."""

    typed: Inputs
    """The raw columns, as numbers and category codes."""
    embedding: np.ndarray
    scores: np.ndarray
    """Has no columns if the model makes no scores, and NaN for a row that has none."""

    @cached_property
    def raw(self) -> Matrix:
        return Matrix.raw(self.typed)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.typed[rows], self.embedding[rows], self.scores[rows])


@dataclass(frozen=True)
class FeatureModel:
    """The fitted preprocessing, the encoder behind ``emb_*`` and the trees behind ``score_*``."""

    preprocessor: Preprocessor
    target: Target | None
    network: Network | None
    """None only in the copy kept by a predictor that reads raw columns alone."""
    scorer: Scorer | None
    suffix: str = ""
    """Appended to the learned columns' names, if the table already has columns of those names."""

    @property
    def embedding_columns(self) -> list[str]:
        size = self.network.size if self.network else 0
        return [f"emb_{i:0{max(len(str(size - 1)), 3)}}{self.suffix}" for i in range(size)]

    @property
    def score_columns(self) -> list[str]:
        names = self.target.score_columns if self.target and self.scorer and self.network else []
        return [name + self.suffix for name in names]

    def apart_from(self, names: Iterable[str]) -> Self:
        """Return a copy whose column names differ from all of ``names``, even ignoring case."""
        taken, model = {name.casefold() for name in names}, self
        while any(n.casefold() in taken for n in model.embedding_columns + model.score_columns):
            model = replace(model, suffix=model.suffix + _SUFFIX)
        return model

    def input_weights(self, frame: pl.DataFrame) -> dict[str, float] | None:
        """Return the mean size of each source column's input weights, largest first."""
        assert self.network is not None
        shape, columns = self.network.encoder.shape, self.preprocessor.columns
        n_rows = min(len(frame), _WEIGHED_ROWS, _WEIGHED_CELLS // frame.width)
        typed = columns.transform(frame.sample(n_rows, seed=0))
        weights = self.network.encoder.input_weights(self.preprocessor.for_encoder(typed))
        if weights is None:
            return None
        sources = [*shape.sources, *(columns.category_sources if shape.cardinalities else ())]
        sizes = weights[list(self.network.serving)].abs().mean(0).cpu().numpy()
        means = np.bincount(sources, sizes) / np.bincount(sources)
        names = columns.names
        return {names[i]: float(f"{means[i]:.4g}") for i in np.argsort(-means, kind="stable")}

    def features(self, frame: pl.DataFrame, folds: np.ndarray | None = None) -> Features:
        """Compute the features. For training rows, give ``folds`` to get out-of-fold values."""
        return self.features_of(self.preprocessor.columns.transform(frame), folds)

    def features_of(self, typed: Inputs, folds: np.ndarray | None = None) -> Features:
        """As ``features``, for rows that are numbers and category codes already."""
        folds = np.full(len(typed), NO_FOLD) if folds is None else folds
        embedding = scores = np.empty((len(typed), 0), np.float32)
        if self.network:
            embedding, margins = self.network.run(self.preprocessor.for_encoder(typed), folds)
            if self.scorer and self.target:
                blend = self.scorer.blend(
                    margins, self.scorer.tree_margins(Matrix.raw(typed), folds)
                )
                scores = to_scores(blend, self.target)
        return Features(typed, embedding, scores)

    def transform(self, frame: pl.DataFrame, folds: np.ndarray | None = None) -> pl.DataFrame:
        """Return the ``emb_*`` and ``score_*`` columns."""
        return self.as_columns(self.features(frame, folds))

    def as_columns(self, features: Features) -> pl.DataFrame:
        return pl.DataFrame(self.outputs(features), nan_to_null=True)

    def outputs(self, features: Features) -> dict[str, np.ndarray]:
        values = (*features.embedding.T, *self.stored_scores(features).T)
        return dict(zip(self.embedding_columns + self.score_columns, values, strict=True))

    def stored_scores(self, features: Features) -> np.ndarray:
        """Return the scores in the target's units: as float64 if float32 would lose them."""
        if self.target and self.target.is_rescaled and features.scores.shape[1]:
            return self.target.untransformed(features.scores.astype(np.float64))
        return features.scores

    def features_in(self, rows: pl.DataFrame, stored: pl.DataFrame) -> Features:
        """Return the features of rows whose learned columns are ``stored`` already."""
        embedding, scores = (
            stored[names].to_numpy(order="c") if names else np.empty((len(rows), 0), np.float32)
            for names in (self.embedding_columns, self.score_columns)
        )
        if self.target and self.target.is_rescaled:
            scores = self.target.transformed(scores).astype(np.float32)
        return Features(self.preprocessor.columns.transform(rows), embedding, scores)

    def save(self, folder: Path) -> None:
        self.preprocessor.save(folder)
        for part in (self.network, self.scorer):
            if part:
                part.save(folder)
        description = {
            "target": self.target and asdict(self.target),
            **({"suffix": self.suffix} if self.suffix else {}),
        }
        formats.write("model", folder / _DESCRIPTION, **description)

    @classmethod
    def load(cls, folder: Path, device: str = "cpu") -> Self:
        stored = formats.read("model", folder / _DESCRIPTION)
        found = stored["target"]
        target = found and Target(**{**found, "classes": tuple(found["classes"])})
        network, scorer = Network.load(folder, device), Scorer.load(folder)
        return cls(Preprocessor.load(folder), target, network, scorer, stored.get("suffix", ""))
