"""The candidates: a model, and the columns that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentab.learned.model import Features
from latentab.models import FINE_TUNED, MODELS, model_class
from latentab.models.base import Matrix, Model

# Models that are not in the registry.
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
    def is_learned(self) -> bool:
        """Whether it reads learned columns as the store holds them; fine-tuning changes them."""
        return not self.is_raw and self.model != FINE_TUNED

    @property
    def kind(self) -> type[Model] | None:
        name = "lightgbm" if self.model == FROM_SCORES else self.model
        return model_class(name) if name in MODELS else None

    def matrix(self, features: Features) -> Matrix:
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


def list_candidates(models: Sequence[str], has_scores: bool) -> list[Candidate]:
    """Raw ones first, then by what they need. A verdict needs a model of the stored columns."""
    names = [name for name in dict.fromkeys(models) if name != FINE_TUNED] or ["lightgbm"]
    found = [Candidate(name, "raw") for name in names]
    found += [Candidate(BAGGED, "raw")] if has_scores else []
    found += [Candidate(name, parts) for parts in ("embedding", "raw+embedding") for name in names]
    if has_scores:
        found.append(Candidate(BLEND, "scores"))
        found += [Candidate(name, "raw+embedding+scores") for name in names]
        found.append(Candidate(FROM_SCORES, "raw+embedding+scores"))
    return found + ([Candidate(FINE_TUNED, "embedding")] if FINE_TUNED in models else [])
