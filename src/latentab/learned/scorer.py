"""The scores: the networks' predictions blended with those of cross-fitted trees."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from scipy import special

from latentab.data.target import Target
from latentab.encoders.inputs import Members
from latentab.errors import check_format
from latentab.learned.folds import NO_FOLD
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.lightgbm_model import LightGBM
from latentab.models.metrics import training_loss

FORMAT_VERSION = 1
_DESCRIPTION = "scorer.json"


@dataclass(frozen=True)
class Scorer:
    trees: Sequence[LightGBM | None]
    """One for each member, fitted on the labels that it may see; None where it sees too few."""
    serving: tuple[int, ...]
    n_outputs: int
    network_share: float = 0.5

    @classmethod
    def fit(
        cls,
        train: Sample,
        validation: Sample | None,
        members: Members,
        target: Target,
        boosting: Boosting,
        rounds: Sequence[int] | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> Self:
        """``rounds`` takes the place of early stopping, for a refit."""
        trees: list[LightGBM | None] = []
        for member, sees in enumerate(members.sees):
            n_rounds = rounds[member] if rounds else boosting.max_rounds
            own = replace(boosting, seed=boosting.seed + member, max_rounds=n_rounds)
            enough = sees.sum() >= 2 or member in members.serving
            trees.append(LightGBM.fit(train[sees], validation, target, own) if enough else None)
            on_progress(len(trees) / len(members.sees))
        return cls(trees, members.serving, target.n_outputs)

    def weighed_on(self, validation: Sample, network_margins: np.ndarray, target: Target) -> Self:
        """With the networks' share set from validation rows.

        It is the mean of all shares weighted by their likelihood, not the best one: with few rows
        that stays near a half, and with many it is the best one anyway.
        """
        trees = self.tree_margins(validation.matrix, np.full(len(network_margins), NO_FOLD))
        shares = np.linspace(0, 1, 41)
        blends = (replace(self, network_share=s).blend(network_margins, trees) for s in shares)
        losses = np.array([training_loss(margins, validation, target) for margins in blends])
        # With Gaussian errors, a row's negative log-likelihood is log(RMSE) plus a constant.
        surprise = losses if target.classes else np.log(losses + 1e-300)
        share = special.softmax(-len(trees) * surprise) @ shares
        return replace(self, network_share=round(float(share), 3))

    def tree_margins(self, raw: Matrix, folds: np.ndarray) -> np.ndarray:
        """NaN for the rows of a member without trees."""
        margins = np.full((len(folds), self.n_outputs), np.nan)
        new = folds == NO_FOLD
        margins[new] = 0
        for member, trees in enumerate(self.trees):
            if trees is not None:
                margins[folds == member] = trees.margins(raw[folds == member])
                if member in self.serving:
                    margins[new] += trees.margins(raw[new]) / len(self.serving)
        return margins

    def blend(self, network_margins: np.ndarray, tree_margins: np.ndarray) -> np.ndarray:
        return self.network_share * network_margins + (1 - self.network_share) * tree_margins

    @property
    def rounds(self) -> list[int]:
        return [trees.n_rounds if trees else 1 for trees in self.trees]

    def save(self, folder: Path) -> None:
        files = [trees and f"trees-{member}.txt.gz" for member, trees in enumerate(self.trees)]
        for trees, file in zip(self.trees, files, strict=True):
            if trees:
                trees.save(folder / str(file))
        description = {
            "format_version": FORMAT_VERSION,
            "trees": files,
            "serving": self.serving,
            "n_outputs": self.n_outputs,
            "network_share": self.network_share,
        }
        (folder / _DESCRIPTION).write_text(json.dumps(description))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None where the folder holds no scorer."""
        if not (folder / _DESCRIPTION).exists():
            return None
        stored = json.loads((folder / _DESCRIPTION).read_bytes())
        check_format(folder / _DESCRIPTION, stored["format_version"], FORMAT_VERSION)
        trees = [LightGBM.load(folder / file) if file else None for file in stored["trees"]]
        return cls(trees, tuple(stored["serving"]), stored["n_outputs"], stored["network_share"])
