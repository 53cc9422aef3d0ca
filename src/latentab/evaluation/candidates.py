"""The candidates of a run. Each is a kind of model and the set of columns that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentab.config import Learning
from latentab.learned.model import Features
from latentab.models import FINE_TUNED, MODELS, model_class
from latentab.models.base import Boosting, Matrix, Model
from latentab.models.own_settings import parse_settings

# Models that every run with scores tries, whatever ``--models`` lists: the mean of the trees that
# make the scores, the scores as they are, and LightGBM with the scores as its ``init_score``.
BAGGED = "bagged-lightgbm"
BLEND = "blend"
FROM_SCORES = "lightgbm-from-scores"


@dataclass(frozen=True)
class Candidate:
    model: str
    features: str
    """One or more of ``raw``, ``embedding`` and ``scores``, joined by ``+``."""

    def uses(self, part: str) -> bool:
        return part in self.features.split("+")

    @property
    def is_raw(self) -> bool:
        return self.features == "raw"

    @property
    def is_learned(self) -> bool:
        """Whether it reads the stored columns. A fine-tuned model makes its own instead."""
        return not self.is_raw and self.model != FINE_TUNED

    @property
    def needs_trees(self) -> bool:
        """Whether it needs the trees behind the scores."""
        return self.uses("scores") or self.model == BAGGED

    @property
    def library(self) -> str:
        """The name under which ``models`` and ``model_settings`` know it."""
        return "lightgbm" if self.model == FROM_SCORES else self.model

    @property
    def is_thread_safe(self) -> bool:
        """Whether it can be fitted beside another: it keeps to the threads that it is given."""
        return self.library in ("lightgbm", "xgboost", BAGGED, BLEND)

    @property
    def is_outsider(self) -> bool:
        """Whether it is a booster on learned columns that is not needed for the verdict.

        On the benchmarks, none of these has ever been clearly better than ``FROM_SCORES``.
        """
        is_plain = self.model == "lightgbm" and self.uses("scores")
        return self.model in ("lightgbm", "xgboost") and not (self.is_raw or is_plain)

    def boosting(self, shared: Boosting, config: Learning) -> Boosting:
        """Return the shared settings, with the user's own for this kind of model."""
        return shared.with_own(parse_settings(config.model_settings).get(self.library, {}))

    @property
    def kind(self) -> type[Model] | None:
        """The class to fit, or None if the candidate is not fitted on a matrix of features."""
        return model_class(self.library) if self.library in MODELS else None

    def matrix(self, features: Features) -> Matrix:
        """Return its input columns. A model that starts from the scores does not get them twice."""
        parts = {"raw": features.raw.values, "embedding": features.embedding}
        if self.model != FROM_SCORES:
            parts["scores"] = features.scores
        raw, embedding, *_ = blocks = [
            block if self.uses(part) else block[:, :0] for part, block in parts.items()
        ]
        n_categories = features.raw.n_categories if self.uses("raw") else 0
        return Matrix(
            np.hstack(blocks), n_categories, range(raw.shape[1], raw.shape[1] + embedding.shape[1])
        )


def list_candidates(
    models: Sequence[str], has_scores: bool, has_trees: bool = True
) -> list[Candidate]:
    """Return each of ``models`` on each set of columns, with the raw candidates first.

    If only ``fine-tuned`` is asked for, LightGBM is added, since the verdict needs a model that
    reads the stored columns.
    """
    names = [name for name in dict.fromkeys(models) if name != FINE_TUNED] or ["lightgbm"]
    found = [Candidate(name, "raw") for name in names]
    found += [Candidate(BAGGED, "raw")] if has_scores and has_trees else []
    found += [Candidate(name, parts) for parts in ("embedding", "raw+embedding") for name in names]
    if has_scores:
        found.append(Candidate(BLEND, "scores"))
        found += [Candidate(name, "raw+embedding+scores") for name in names]
        found.append(Candidate(FROM_SCORES, "raw+embedding+scores"))
    return found + ([Candidate(FINE_TUNED, "embedding")] if FINE_TUNED in models else [])


def plain_candidates(has_scores: bool) -> tuple[Candidate, Candidate]:
    """Return the pair that ``stored_lift`` compares: LightGBM without and with stored columns."""
    stored = "raw+embedding+scores" if has_scores else "raw+embedding"
    return Candidate("lightgbm", "raw"), Candidate("lightgbm", stored)
