"""The candidates: a model, and the columns that it is given."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from latentab.data.rows import Rows
from latentab.downstream import MODELS, model_class
from latentab.downstream.base import Boosting, Matrix, Model, Sample
from latentab.downstream.links import to_margins, to_predictions
from latentab.errors import check_format
from latentab.features.folds import NO_FOLD
from latentab.features.model import FeatureModel, Features

FORMAT_VERSION = 1
_DESCRIPTION, _BOOSTER = "predictor.json", "booster.gz"

# Models that are not plain boosters.
BAGGED = "bagged-lightgbm"
BLEND = "blend"
FROM_SCORES = "lightgbm-from-scores"


@dataclass(frozen=True)
class Candidate:
    model: str
    features: str
    """``raw``, ``embedding`` and ``scores``, joined by ``+``."""

    def uses(self, part: str) -> bool:
        return part in self.features.split("+")

    @property
    def is_raw(self) -> bool:
        return self.features == "raw"

    @property
    def booster(self) -> type[Model] | None:
        name = "lightgbm" if self.model == FROM_SCORES else self.model
        return model_class(name) if name in MODELS else None

    def matrix(self, features: Features) -> Matrix:
        parts = {"raw": features.raw.values, "embedding": features.embedding}
        if self.model != FROM_SCORES:
            parts["scores"] = features.scores
        values = np.hstack([block for part, block in parts.items() if self.uses(part)])
        return Matrix(values, features.raw.n_categories if self.uses("raw") else 0)


def list_candidates(models: Sequence[str], has_scores: bool) -> list[Candidate]:
    """Raw ones first, then by what they need."""
    names = list(dict.fromkeys(models))
    found = [Candidate(name, "raw") for name in names]
    found += [Candidate(BAGGED, "raw")] if has_scores else []
    found += [Candidate(name, parts) for parts in ("embedding", "raw+embedding") for name in names]
    if has_scores:
        found.append(Candidate(BLEND, "scores"))
        found += [Candidate(name, "raw+embedding+scores") for name in names]
        found.append(Candidate(FROM_SCORES, "raw+embedding+scores"))
    return found


@dataclass(frozen=True)
class Predictor:
    """A fitted candidate, from raw rows to predictions."""

    candidate: Candidate
    feature_model: FeatureModel
    """Cut down to the parts that the candidate needs."""
    booster: Model | None

    @classmethod
    def of(cls, candidate: Candidate, model: FeatureModel, booster: Model | None) -> Self:
        scorer = model.scorer if candidate.uses("scores") or candidate.model == BAGGED else None
        needed = replace(model, network=None if candidate.is_raw else model.network, scorer=scorer)
        return cls(candidate, needed, booster)

    @classmethod
    def fit(
        cls,
        candidate: Candidate,
        model: FeatureModel,
        train: tuple[Rows, Features],
        validation: tuple[Rows, Features] | None,
        boosting: Boosting,
    ) -> Self:
        target = model.target
        assert target is not None

        def sample(rows: Rows, features: Features) -> Sample:
            start = to_margins(features.scores, target) if candidate.model == FROM_SCORES else None
            usable = rows.labelled & (True if start is None else ~np.isnan(start[:, 0]))
            return Sample(candidate.matrix(features), rows.labels, rows.weights, start)[usable]

        booster, kind = None, candidate.booster
        if kind is not None:
            booster = kind.fit(sample(*train), validation and sample(*validation), target, boosting)
        return cls.of(candidate, model, booster)

    def predictions(self, features: Features) -> np.ndarray:
        target, scorer = self.feature_model.target, self.feature_model.scorer
        assert target is not None
        if self.candidate.model == BLEND:
            return features.scores.astype(np.float64)
        if self.booster is None:
            assert scorer is not None
            margins = scorer.tree_margins(features.raw, np.full(len(features.scores), NO_FOLD))
        else:
            margins = self.booster.margins(self.candidate.matrix(features))
        if self.candidate.model == FROM_SCORES:
            margins = margins + to_margins(features.scores, target)
        return to_predictions(margins, target)

    def predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        assert self.feature_model.target is not None
        return self.feature_model.target.decode(
            self.predictions(self.feature_model.features(frame))
        )

    def save(self, folder: Path) -> None:
        """Without the feature model, which many predictors share."""
        folder.mkdir(parents=True, exist_ok=True)
        if self.booster:
            self.booster.save(folder / _BOOSTER)
        description = {"format_version": FORMAT_VERSION, **vars(self.candidate)}
        (folder / _DESCRIPTION).write_text(json.dumps(description))

    @classmethod
    def load(cls, folder: Path, model: FeatureModel) -> Self:
        stored = json.loads((folder / _DESCRIPTION).read_bytes())
        check_format(folder / _DESCRIPTION, stored["format_version"], FORMAT_VERSION)
        candidate = Candidate(stored["model"], stored["features"])
        kind = candidate.booster
        return cls.of(candidate, model, kind.load(folder / _BOOSTER) if kind else None)
