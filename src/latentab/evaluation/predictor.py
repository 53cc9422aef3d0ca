"""A fitted candidate, with everything that it needs to turn raw rows into predictions."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from latentab import formats
from latentab.config import Learning
from latentab.data.rows import Rows
from latentab.data.target import Target, class_probabilities
from latentab.encoders.inputs import Inputs
from latentab.evaluation.candidates import BAGGED, BLEND, FROM_SCORES, Candidate
from latentab.evaluation.decision import Decision, Spread
from latentab.learned.folds import NO_FOLD
from latentab.learned.model import FeatureModel, Features
from latentab.learned.tuned import TunedNetwork
from latentab.models import FINE_TUNED
from latentab.models.base import Boosting, Model, Sample
from latentab.models.links import to_margins
from latentab.models.metrics import Metric
from latentab.models.threads import limited_threads
from latentab.models.tuning import TreeSettings, fit_best

_DESCRIPTION, _MODEL = "predictor.json", "model.gz"
Given = tuple[Rows, Features]


@dataclass(frozen=True)
class Predictor:
    candidate: Candidate
    feature_model: FeatureModel
    """Without the network or the scorer, if the candidate does not need them."""
    model: Model | TunedNetwork | None
    tilt: list[float] | None
    """Added to the logits, for ``balance_classes``."""
    tree_settings: TreeSettings = field(default_factory=dict)
    """The size and regularisation that validation rows chose, where they are not the default."""
    decision: Decision = field(default_factory=Decision)

    @classmethod
    def of(
        cls,
        candidate: Candidate,
        features: FeatureModel,
        model: Model | TunedNetwork | None,
        tilt: list[float] | None,
        tree_settings: TreeSettings | None = None,
    ) -> Self:
        scorer = features.scorer if candidate.needs_trees else None
        needed = replace(
            features, network=None if candidate.is_raw else features.network, scorer=scorer
        )
        return cls(candidate, needed, model, tilt, tree_settings or {})

    @classmethod
    @limited_threads()
    def fit(
        cls,
        candidate: Candidate,
        features: FeatureModel,
        train: Given,
        guide: "Given | Predictor",
        config: Learning,
        boosting: Boosting,
        fixed: TreeSettings | None = None,
    ) -> Self:
        """``guide`` is the validation rows, or an earlier predictor whose choices are repeated.

        With ``fixed`` settings for the trees, no others are tried.
        """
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
        boosting = candidate.boosting(boosting, config)
        settings = guide.tree_settings if isinstance(guide, Predictor) else {}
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
            model = earlier.refit(sample(*train), target, replace(boosting, **settings))
        elif kind := candidate.kind:
            held_out = validation and sample(*validation)
            boosting = boosting if fixed is None else replace(boosting, n_settings=1, **fixed)
            model, settings = fit_best(kind, sample(*train), held_out, target, boosting)
            settings = fixed or settings
        tilt = _tilt(train[0], target, config.balance_classes)
        fitted = cls.of(candidate, features, model, tilt, settings)
        if isinstance(guide, Predictor):
            return replace(fitted, decision=guide.decision)
        decision = Decision.fit(fitted.margins(guide[1]), guide[0], tilt, train[0], config)
        return replace(fitted, decision=decision)

    @property
    def target(self) -> Target:
        assert self.feature_model.target is not None
        return self.feature_model.target

    def predictions(self, features: Features) -> np.ndarray:
        """Return ``[rows, n_outputs]`` probabilities, or values in the target's units."""
        return self.decision.predictions(self.margins(features), self.tilt, self.target)

    def as_scored(self, features: Features, metric: Metric) -> np.ndarray:
        return self.decision.as_scored(self.predictions(features), metric)

    @limited_threads()
    def margins(self, features: Features) -> np.ndarray:
        """Return the model's own logits or transformed values, before ``decision`` and ``tilt``."""
        target, scorer = self.target, self.feature_model.scorer
        margins = np.zeros((len(features.typed), target.n_outputs))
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
        return margins

    def outputs(self, features: Features, interval: float | None = None) -> dict[str, np.ndarray]:
        """Return ``prediction`` in the target's own labels or units, with any ``proba_<label>``.

        With ``interval``, a share such as 0.9, a numeric prediction comes with its bounds.
        """
        target, decision, margins = self.target, self.decision, self.margins(features)
        predictions = decision.predictions(margins, self.tilt, target)
        if target.classes:
            names = (f"proba_{name}" for name in target.class_names)
            shares = zip(names, class_probabilities(predictions).T, strict=True)
            return {"prediction": target.labels[decision.classes(predictions)], **dict(shares)}
        columns = {"prediction": predictions[:, 0]}
        if interval is not None:
            low, high = decision.bounds(margins, interval, target).T
            columns |= {"prediction_low": low, "prediction_high": high}
        return columns

    def predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(self.outputs(self.feature_model.features(frame)))

    def save(self, folder: Path) -> None:
        """Save all but the feature model, which many predictors share."""
        folder.mkdir(parents=True, exist_ok=True)
        if self.model:
            self.model.save(folder / _MODEL if isinstance(self.model, Model) else folder)
        description = {
            **vars(self.candidate),
            "tilt": self.tilt,
            "tree_settings": self.tree_settings,
            "decision": asdict(self.decision),
        }
        formats.write("predictor", folder / _DESCRIPTION, **description)

    @staticmethod
    def candidate_in(folder: Path) -> Candidate:
        """Return what kind of predictor a folder holds, without loading it."""
        stored = formats.read("predictor", folder / _DESCRIPTION)
        return Candidate(stored["model"], stored["features"])

    @classmethod
    def load(cls, folder: Path, features: FeatureModel) -> Self:
        stored = formats.read("predictor", folder / _DESCRIPTION)
        candidate = Candidate(stored["model"], stored["features"])
        model: Model | TunedNetwork | None = None
        if kind := candidate.kind:
            model = kind.load(folder / _MODEL)
        elif candidate.model == FINE_TUNED:
            assert features.network is not None
            model = TunedNetwork.load(folder, features.network)
        loaded = cls.of(candidate, features, model, stored["tilt"], stored["tree_settings"])
        spread = (decision := stored["decision"]).pop("spread", None)
        return replace(loaded, decision=Decision(**decision, spread=spread and Spread(**spread)))


def _tilt(train: Rows, target: Target, strength: float) -> list[float] | None:
    """Return offsets to the logits that divide each probability by its class's share.

    At full ``strength``, the result is what training on classes of equal size would give.
    """
    if not strength:
        return None
    labels, weights = train.labels[train.labelled].astype(int), train.weights[train.labelled]
    sizes = np.bincount(labels, weights, len(target.classes))
    tilt = -strength * np.log(np.where(sizes > 0, sizes, sizes.max()) / sizes.max())
    return (tilt[1:] - tilt[0] if target.task == "binary" else tilt).tolist()
