"""What ``embed`` and ``predict`` make of one batch of rows, in a thread or on a Dask worker."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from latentab.data.limits import check_cells
from latentab.errors import InputError
from latentab.evaluation.predictor import Predictor
from latentab.explanation.reasons import MAX_BACKGROUND, MAX_REASONS, Reasons
from latentab.explanation.sources import source_columns
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import pick, scan_some
from latentab.learned.model import FeatureModel
from latentab.loaded_version import LoadedVersion
from latentab.preprocessing.doubts import Doubts
from latentab.readers.source import Source


@dataclass(frozen=True)
class Wanted:
    """The learned columns, unless ``predict`` is set. The others are options of ``predict``."""

    predict: bool = False
    reasons: int | None = None
    interval: float | None = None


@dataclass(frozen=True)
class Applied:
    columns: pl.DataFrame
    n_training_rows: int
    doubts: Doubts


@dataclass(frozen=True)
class Applier:
    model: FeatureModel
    champion: Predictor | None
    wanted: Wanted
    training_hashes: np.ndarray
    reasons: Reasons | None

    @classmethod
    def of(cls, version: Version, loaded: LoadedVersion, wanted: Wanted) -> Self:
        champion, reasons = loaded.champion if wanted.predict else None, None
        if champion and wanted.interval is not None:
            _check_interval(champion, wanted.interval, version.manifest.label)
        if champion and wanted.reasons is not None:
            reasons = _reasons(version, loaded, champion, wanted.reasons)
        model = champion.feature_model if champion else loaded.model
        return cls(model, champion, wanted, np.load(version.training_hashes), reasons)

    def __call__(self, rows: pl.DataFrame, n_before: int) -> Applied:
        check_cells(rows, n_before)
        features, columns = self.model.features(rows), self.model.preprocessor.columns
        if self.champion:
            values = self.champion.outputs(features, self.wanted.interval)
            if self.reasons and self.wanted.reasons:
                values |= self.reasons.columns(features.typed, self.wanted.reasons)
            made = pl.DataFrame(values)
        else:
            made = self.model.as_columns(features)
        hashes, known = columns.hashes(rows), self.training_hashes
        n_seen = int((known.searchsorted(hashes, "right") - known.searchsorted(hashes)).sum())
        return Applied(made, n_seen, Doubts.of(columns, rows, features.typed))


def _check_interval(champion: Predictor, level: float, label: str) -> None:
    if champion.target.classes:
        raise InputError(f"--interval is for a numeric target, and {label} predicts classes.")
    if champion.decision.spread is None:
        raise InputError(f"{label} was trained by an earlier latentab. --interval needs a retrain.")
    champion.decision.spread.reach(np.zeros(0), level)


def _reasons(version: Version, loaded: LoadedVersion, champion: Predictor, count: int) -> Reasons:
    """The background is the training rows with the smallest keys, which is a random sample."""
    columns, label = loaded.model.preprocessor.columns, version.manifest.label
    with version.explaining_damage():
        rows = scan_some(version).bottom_k(MAX_BACKGROUND, by=[pl.col("_split") != "train", "_key"])
        sample = pick(rows.sort("_key"), [*columns.names, *loaded.needs], label).collect()
    sources = source_columns(columns, loaded.derivation, Source.of(sample, label))
    if not 1 <= count <= (most := min(len(sources), MAX_REASONS)):
        raise InputError(f"--reasons must be from 1 to {most} for {label}, got {count}.")
    return Reasons(champion, sources, columns.transform(sample))
