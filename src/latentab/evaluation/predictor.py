"""A fitted candidate, from raw rows to predictions."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.rows import Rows
from latentab.data.target import Target
from latentab.encoders.inputs import Inputs
from latentab.errors import check_format
from latentab.evaluation.candidates import BAGGED, BLEND, FROM_SCORES, Candidate
from latentab.learned.folds import NO_FOLD
from latentab.learned.model import FeatureModel, Features
from latentab.learned.tuned import TunedNetwork
from latentab.models import FINE_TUNED
from latentab.models.base import Boosting, Model, Sample
from latentab.models.links import to_margins, to_predictions
from latentab.models.threads import limited_threads

FORMAT_VERSION = 1
_DESCRIPTION, _MODEL = "predictor.json", "model.gz"
Given = tuple[Rows, Features]


@dataclass(frozen=True)
class Predictor:
    candidate: Candidate
    feature_model: FeatureModel
    """Cut down to the parts that the candidate needs."""
    model: Model | TunedNetwork | None
    tilt: list[float] | None
    """Added to the margins, to balance the classes."""

    @classmethod
    def of(
        cls,
        candidate: Candidate,
        features: FeatureModel,
        model: Model | TunedNetwork | None,
        tilt: list[float] | None,
    ) -> Self:
        scorer = features.scorer if candidate.uses("scores") or candidate.model == BAGGED else None
        needed = replace(
            features, network=None if candidate.is_raw else features.network, scorer=scorer
        )
        return cls(candidate, needed, model, tilt)

    @classmethod
    @limited_threads()
    def fit(
        cls,
        candidate: Candidate,
        features: FeatureModel,
        train: Given,
        guide: "Given | Predictor",
        config: RunConfig,
        boosting: Boosting,
    ) -> Self:
        """``guide`` is the validation rows, or the predictor whose choices a refit repeats."""
        target = features.target
        assert target is not None
        validation, earlier = (None, guide.model) if isinstance(guide, Predictor) else (guide, None)

        def sample(rows: Rows, given: Features) -> Sample:
            start = to_margins(given.scores, target) if candidate.model == FROM_SCORES else None
            usable = rows.labelled & (True if start is None else ~np.isnan(start[:, 0]))
            return Sample(candidate.matrix(given), rows.fit_labels, rows.weights, start)[usable]

        def encoded(rows: Rows, given: Features) -> tuple[Rows, Inputs]:
            return rows.where(rows.labelled), features.preprocessor.for_encoder(
                given.typed[rows.labelled]
            )

        model: Model | TunedNetwork | None = None
        if candidate.model == FINE_TUNED:
            assert features.network is not None
            stop_at = earlier.kept_checks if isinstance(earlier, TunedNetwork) else None
            model = TunedNetwork.fit(
                features.network,
                encoded(*train),
                validation and encoded(*validation),
                config,
                stop_at,
            )
        elif isinstance(earlier, Model):
            model = earlier.refit(sample(*train), target, boosting)
        elif kind := candidate.kind:
            model = kind.fit(sample(*train), validation and sample(*validation), target, boosting)
        return cls.of(candidate, features, model, _tilt(train[0], target, config.balance_classes))

    @limited_threads()
    def predictions(self, features: Features) -> np.ndarray:
        target, scorer = self.feature_model.target, self.feature_model.scorer
        assert target is not None
        margins = np.zeros((len(features.typed), target.n_outputs)) + (self.tilt or 0)
        if self.candidate.model in (BLEND, FROM_SCORES):
            margins += to_margins(features.scores, target)
        if isinstance(self.model, TunedNetwork):
            margins += self.model.margins(
                self.feature_model.preprocessor.for_encoder(features.typed)
            )
        elif self.model:
            margins += self.model.margins(self.candidate.matrix(features))
        elif self.candidate.model == BAGGED:
            assert scorer is not None
            margins += scorer.tree_margins(features.raw, np.full(len(margins), NO_FOLD))
        return to_predictions(margins, target)

    def predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        assert self.feature_model.target is not None
        return self.feature_model.target.decode(
            self.predictions(self.feature_model.features(frame))
        )

    def save(self, folder: Path) -> None:
        """Without the feature model, which many predictors share."""
        folder.mkdir(parents=True, exist_ok=True)
        if self.model:
            self.model.save(folder / _MODEL if isinstance(self.model, Model) else folder)
        description = {"format_version": FORMAT_VERSION, **vars(self.candidate), "tilt": self.tilt}
        (folder / _DESCRIPTION).write_text(json.dumps(description))

    @classmethod
    def load(cls, folder: Path, features: FeatureModel) -> Self:
        stored = json.loads((folder / _DESCRIPTION).read_bytes())
        check_format(folder / _DESCRIPTION, stored["format_version"], FORMAT_VERSION)
        candidate = Candidate(stored["model"], stored["features"])
        model: Model | TunedNetwork | None = None
        if kind := candidate.kind:
            model = kind.load(folder / _MODEL)
        elif candidate.model == FINE_TUNED:
            assert features.network is not None
            model = TunedNetwork.load(folder, features.network)
        return cls.of(candidate, features, model, stored["tilt"])


def _tilt(train: Rows, target: Target, strength: float) -> list[float] | None:
    """Dividing each probability by its class's share is what equal classes would have taught."""
    if not strength:
        return None
    labels, weights = train.labels[train.labelled].astype(int), train.weights[train.labelled]
    sizes = np.bincount(labels, weights, len(target.classes))
    tilt = -strength * np.log(np.where(sizes > 0, sizes, sizes.max()) / sizes.max())
    return (tilt[1:] - tilt[0] if target.task == "binary" else tilt).tolist()
