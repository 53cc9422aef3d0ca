"""The ``score_*`` columns: the networks' predictions blended with those of cross-fitted trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.numpy
from scipy import special

from latentab import formats
from latentab.data.target import Target
from latentab.learned.folds import NO_FOLD, FoldPlan, for_each_member
from latentab.learned.target_statistics import TargetStatistics
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.lightgbm_model import LightGBM
from latentab.models.metrics import training_loss
from latentab.models.threads import side_by_side
from latentab.models.tuning import TreeSettings, fit_best, validation_loss
from latentab.runtime.budget import allowing, share, time_left

_DESCRIPTION, _STATISTICS = "scorer.json", "statistics.safetensors"
SCORER_FILES = (_DESCRIPTION, _STATISTICS, "trees-")
"""How the names of its files begin."""
# With many classes the trees are most of the cost, so they go if the networks' share is this high.
_TREELESS_SHARE = 0.85
# The same holds on a large table. Their mean is also a strong raw model, so there it takes more.
_LARGE_CELLS, _LARGE_TREELESS_SHARE = 5_000_000, 0.97

Categories = Literal["codes", "both", "statistics"]


@dataclass(frozen=True)
class Scorer:
    """The trees behind the scores, and the weight that the networks get beside them."""

    trees: Sequence[LightGBM | None]
    """One for each member, fitted on the labels that it may see; None if those are too few."""
    serving: tuple[int, ...]
    """The members whose mean scores a row that is in no fold."""
    n_outputs: int
    network_share: float = 0.5
    categories: Categories = "codes"
    """How the trees get columns with many levels: as they are, as target statistics, or both."""
    statistics: TargetStatistics | None = None
    tree_settings: TreeSettings = field(default_factory=dict)
    untaught: tuple[int, ...] = ()
    """If there are no trees at all, the members that see too few labels to give a score."""

    @property
    def has_trees(self) -> bool:
        return any(self.trees)

    @classmethod
    def fit(
        cls,
        train: Sample,
        guide: "Sample | Scorer | None",
        plan: FoldPlan,
        target: Target,
        boosting: Boosting,
        on_progress: Callable[[float], None] = lambda share: None,
        network_margins: np.ndarray | None = None,
    ) -> "Scorer":
        """Fit each member's trees.

        ``guide`` is the validation rows, which choose the trees' inputs, settings and rounds; or
        an earlier scorer, whose choices are repeated; or None, for the defaults. Given the
        ``network_margins`` of the validation rows, it also sets ``network_share``.
        """
        validation = guide if isinstance(guide, Sample) else None
        earlier = guide if isinstance(guide, Scorer) else None
        wants_statistics = validation or (earlier and earlier.statistics)
        statistics = TargetStatistics.fit(train, plan, target) if wants_statistics else None
        fitting = _Fitting(train, validation, plan, target, boosting, statistics)
        # One member makes the choices for all, which costs a fifth of a search by each.
        first, fitted = plan.members.serving[0], dict[int, LightGBM]()
        categories: Categories = earlier.categories if earlier and statistics else "codes"
        settings = earlier.tree_settings if earlier else {}
        rounds = for_each_member(earlier.rounds, plan) if earlier else None
        serving, n_members = plan.members.serving, len(plan.members.sees)
        taught = [m for m, sees in enumerate(plan.members.sees) if sees.sum() >= 2 or m in serving]
        untaught = tuple(member for member in range(n_members) if member not in taught)
        treeless = cls([None] * n_members, serving, target.n_outputs, 1.0, untaught=untaught)

        def assembled(serving: tuple[int, ...]) -> Scorer:
            scorer = cls(
                [fitted.get(member) for member in range(n_members)],
                serving,
                target.n_outputs,
                earlier.network_share if earlier else cls.network_share,
                categories,
                None if categories == "codes" else statistics,
                settings,
            )
            if validation is None or network_margins is None:
                return scorer
            return scorer.weighed_on(validation, network_margins, target)

        if earlier and not earlier.has_trees:
            return treeless
        if validation:
            with share(2 / (len(taught) + 1)):
                categories, fitted[first], settings = fitting.choose(first)
            has_many, is_large = (
                target.task == "multiclass",
                train.matrix.values.size > _LARGE_CELLS,
            )
            limit = _TREELESS_SHARE if has_many else _LARGE_TREELESS_SHARE
            if (has_many or is_large) and assembled((first,)).network_share >= limit:
                return treeless
        others = [member for member in taught if member not in fitted]

        def trees_of(member: int) -> LightGBM:
            own = replace(fitting.boosting_of(member), **settings)
            own = replace(own, max_rounds=rounds[member]) if rounds else own
            with share(1 / len(others[others.index(member) :])):
                return LightGBM.fit(*fitting.samples(member, categories), target, own)

        each = side_by_side(trees_of, others, train.matrix.values.size)
        for member, trees in zip(others, each, strict=True):
            fitted[member] = trees
            on_progress(len(fitted) / len(taught))
        return assembled(serving)

    def weighed_on(self, validation: Sample, network_margins: np.ndarray, target: Target) -> Self:
        """Return a copy whose ``network_share`` is set from validation rows.

        It is the mean of all possible shares, weighted by their likelihood. With few rows that
        stays near a half, where the best share would follow the noise. With many it is the best.
        """
        trees = self.tree_margins(validation.matrix, np.full(len(network_margins), NO_FOLD))
        shares = np.linspace(0, 1, 41)
        blends = (replace(self, network_share=s).blend(network_margins, trees) for s in shares)
        losses = np.array([training_loss(margins, validation, target) for margins in blends])
        # With Gaussian errors, a row's negative log-likelihood is log(RMSE) plus a constant.
        surprise = losses if target.classes else np.log(losses + 1e-300)
        mean = special.softmax(-len(trees) * surprise) @ shares
        return replace(self, network_share=round(float(mean), 3))

    def tree_margins(self, raw: Matrix, folds: np.ndarray) -> np.ndarray:
        """Return the trees' logits or values: out of fold for a row in a fold, else the mean.

        The rows of a member that has no trees get NaN.
        """
        margins = np.full((len(folds), self.n_outputs), np.nan)
        if not self.has_trees:
            margins[~np.isin(folds, self.untaught)] = 0
            return margins
        new = folds == NO_FOLD
        margins[new], is_all_new = 0, new.all()
        places = self.statistics.locate(raw) if self.statistics else None

        def predict(trees: LightGBM, member: int, rows: np.ndarray | slice) -> np.ndarray:
            if self.statistics is None or places is None:
                return trees.margins(raw[rows])
            values = self.statistics.values(places[:, rows], member)
            return trees.margins(_joined(raw[rows], values, self.statistics, self.categories))

        for member, trees in enumerate(self.trees):
            if trees is not None and not is_all_new and (own := folds == member).any():
                margins[own] = predict(trees, member, own)
            if trees is not None and member in self.serving:
                rows = slice(None) if is_all_new else new
                margins[rows] += predict(trees, member, rows) / len(self.serving)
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
        if self.statistics:
            (folder / _STATISTICS).write_bytes(safetensors.numpy.save(self.statistics.arrays()))
        description = {
            "trees": files,
            "serving": self.serving,
            "n_outputs": self.n_outputs,
            "network_share": self.network_share,
            "categories": self.categories,
            "tree_settings": self.tree_settings,
            "untaught": self.untaught,
        }
        formats.write("scorer", folder / _DESCRIPTION, **description)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Return None if the folder holds no scorer."""
        if not (folder / _DESCRIPTION).exists():
            return None
        stored = formats.read("scorer", folder / _DESCRIPTION)
        categories, statistics = stored["categories"], None
        if categories != "codes":
            arrays = safetensors.numpy.load((folder / _STATISTICS).read_bytes())
            statistics = TargetStatistics.from_arrays(arrays)
        return cls(
            [LightGBM.load(folder / file) if file else None for file in stored["trees"]],
            tuple(stored["serving"]),
            stored["n_outputs"],
            stored["network_share"],
            categories,
            statistics,
            stored["tree_settings"],
            tuple(stored["untaught"]),
        )


@dataclass(frozen=True)
class _Fitting:
    """What every member's trees are fitted from."""

    train: Sample
    validation: Sample | None
    plan: FoldPlan
    target: Target
    boosting: Boosting
    statistics: TargetStatistics | None

    def boosting_of(self, member: int) -> Boosting:
        return replace(self.boosting, seed=self.boosting.seed + member)

    def samples(self, member: int, categories: Categories) -> tuple[Sample, Sample | None]:
        """Return the member's training and validation rows, with its statistics if it gets any."""
        train, validation = self.train[self.plan.members.sees[member]], self.validation
        if categories == "codes" or (statistics := self.statistics) is None:
            return train, validation

        def joined(sample: Sample, values: np.ndarray) -> Sample:
            return replace(sample, matrix=_joined(sample.matrix, values, statistics, categories))

        own = statistics.training_values(self.train, self.plan, self.target, member)
        if validation:
            held_out = statistics.values(statistics.locate(validation.matrix), member)
            validation = joined(validation, held_out)
        return joined(train, own), validation

    def choose(self, member: int) -> tuple[Categories, LightGBM, TreeSettings]:
        """Choose the inputs, then the settings. Return both, with the member's trees."""
        options: list[Categories] = ["codes", "both", "statistics"]
        boosting, tried = self.boosting_of(member), list[Any]()
        for categories in options if self.statistics else options[:1]:
            if tried and not time_left():
                break
            train, validation = given = self.samples(member, categories)
            assert validation is not None
            with allowing(None, optional=bool(tried)):
                trees = LightGBM.fit(train, validation, self.target, boosting)
            tried.append(
                (validation_loss(trees, validation, self.target), categories, trees, given)
            )
            tried = [min(tried, key=lambda each: each[0])]
        _, categories, trees, (train, validation) = tried[0]
        return categories, *fit_best(LightGBM, train, validation, self.target, boosting, trees)


def _joined(
    raw: Matrix, values: np.ndarray, statistics: TargetStatistics, categories: Categories
) -> Matrix:
    """Return the raw columns and the statistics, less any codes that the statistics replace."""
    replaced: list[int] = statistics.columns.tolist() if categories == "statistics" else []
    kept = np.delete(raw.values, replaced, axis=1)
    return Matrix(np.hstack([kept, values]), raw.n_categories - len(replaced))
